"""Training a pruned graph to match the original's stored outputs."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import kerasml
from edge.distill.loss import Objective
from edge.distill.optimizer import RelativeAdam
from edge.graph import Graph, build_model
from edge.graph.activations import output_activations, to_logits
from edge.graph.build import traceable
from edge.graph.ports import call_flat
from edge.load.examples import Examples
from edge.measure.tasks import Task
from edge.passes.strides import split_strides

TEMPERATURE = 3.0
# The share of a weight's typical size by which Adam may move it in one step.
LEARNING_RATE = 0.02
_WEIGHT_DECAY = 0.01
_WARMUP = 0.05
_CHUNK_BYTES = _BATCH_VALUES = 2**23


class Distiller(kerasml.Trainer):
    """Trains a student whose outputs are logits on batches of `(inputs, targets of each output)`."""

    def __init__(self, model: keras.Model, objectives: Sequence[Objective], **kwargs: Any) -> None:
        super().__init__(model, **kwargs)
        self.objectives = tuple(objectives)

    def compute_losses(self, x: Any, y: Any, sample_weight: Any, training: bool) -> Any:
        outputs = zip(self.objectives, y, call_flat(self.model, x, training), strict=True)
        return [
            objective(targets, output) for objective, targets, output in outputs if output.dtype.is_floating
        ]


class _Anneal(keras.callbacks.Callback):
    """Warms the rate up and lowers it to 0, by the last step or the deadline, whichever is first."""

    every_batch = False

    def __init__(self, peak: float, steps: int, deadline: float) -> None:
        super().__init__()
        self.peak, self.steps, self.deadline = peak, steps, deadline
        self.started: float | None = None

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        now = time.monotonic()
        self.started = self.started or now  # The first step includes tracing.
        done = max((batch + 1) / self.steps, (now - self.started) / max(self.deadline - self.started, 1e-9))
        self.model.stop_training = done >= 1 or now >= self.deadline
        self.model.optimizer.learning_rate = self.peak * max(
            0, min(done / _WARMUP, (1 - done) / (1 - _WARMUP))
        )


def batch_size_for(graph: Graph, examples: Examples) -> int:
    """Large enough to use the cores, and small enough for the memory and for several steps an epoch."""
    activations = sum(value.size for node in graph.nodes for value in node.outputs)
    return int(np.clip(min(_BATCH_VALUES // activations, len(examples) // 16), 16, 128))


def recover(
    graph: Graph,
    examples: Examples,
    tasks: Sequence[Task],
    rng: np.random.Generator,
    *,
    epochs: float,
    seconds: float = math.inf,
    temperature: float = TEMPERATURE,
) -> Graph:
    """Return `graph` with weights trained on `examples`, which hold the teacher's outputs."""
    deadline = time.monotonic() + seconds
    student = build_model(split_strides(to_logits(graph)))
    student.trainable = True
    variances = [float(np.var(outputs)) or 1.0 for outputs in examples.head(1000).load().teacher]
    objectives = [
        Objective(task, activation, temperature, variance)
        for task, activation, variance in zip(tasks, output_activations(graph), variances, strict=True)
    ]
    batch_size = batch_size_for(graph, examples)
    steps = math.ceil(epochs * len(examples) / batch_size)
    distiller = Distiller(student, objectives)
    distiller.compile(RelativeAdam(0.0, weight_decay=_WEIGHT_DECAY))
    anneal = _Anneal(LEARNING_RATE, steps, deadline)
    distiller.fit(
        _feed(examples, objectives, batch_size, rng), steps_per_epoch=steps, callbacks=[anneal], verbose=0
    )

    trained = {layer.name: layer.get_weights() for layer in student.layers}
    if not all(np.isfinite(weight).all() for weights in trained.values() for weight in weights):
        return graph
    return graph.with_operators(
        {
            operator: replace(
                operator, weights=dict(zip(operator.weights, trained[traceable(operator.name)], strict=True))
            )
            for operator in graph.operators
            if traceable(operator.name) in trained
        }
    )


def _feed(
    examples: Examples, objectives: Sequence[Objective], batch_size: int, rng: np.random.Generator
) -> tf.data.Dataset:
    """Endless shuffled batches. Python hands over large chunks, so that it is seldom in the way."""

    def chunks(rng: np.random.Generator) -> Iterator[tuple]:
        size = max(
            batch_size, _CHUNK_BYTES // sum(column.width for column in (*examples.x, *examples.teacher))
        )
        while True:
            for batch in examples[rng.permutation(len(examples))].batches(size):
                targets = zip(objectives, batch.y, batch.teacher, strict=True)
                yield (
                    tuple(batch.x),
                    tuple(objective.targets(y, teacher) for objective, y, teacher in targets),
                )

    own = rng.spawn(1)[0]  # The generator runs ahead, in another thread.
    specs = tf.nest.map_structure(lambda a: tf.TensorSpec((None, *a.shape[1:]), a.dtype), next(chunks(own)))
    dataset = tf.data.Dataset.from_generator(lambda: chunks(own), output_signature=specs)
    # There is nothing to tune, and ending the tuner's thread can block for as long as training took.
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.prefetch(1).rebatch(batch_size, drop_remainder=True).with_options(options)
