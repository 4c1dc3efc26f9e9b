"""K-fold cross-validation of Keras models on scikit-learn's splitters."""

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from kerasml import _private, arguments
from kerasml.diagnose.diagnosis import Diagnosis

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Builder = Callable[[], keras.Model]
_UNSTABLE = 0.25  # The standard deviation over the folds, as a share of the mean.
_REMEDIES = {
    "stable": (),
    "unstable": (
        "Do not trust a single validation split here. Look at the examples of the worst fold.",
        "Get more examples, or constrain the model.",
    ),
    "clear winner": (
        "Train it on all the data, and measure it on a test set: its score here is optimistic.",
    ),
    "too close to call": ("Take the simplest of the close ones, or repeat the folds with `RepeatedKFold`.",),
    "diverged": ("Lower the learning rate, and check the data for NaN.",),
}


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Diagnosis):
    """`scores[candidate][metric]` has one value for each fold. `best` has the best mean of `monitor`."""

    best: str
    monitor: str
    scores: dict[str, dict[str, np.ndarray]]

    def _draw(self, figure: "Figure") -> None:
        axes = figure.subplots()
        table = np.array([scores[self.monitor] for scores in self.scores.values()])
        positions = np.arange(len(table))
        folds = axes.plot(positions, table, "o-", color="C0", alpha=0.4)
        means = axes.plot(positions, table.mean(axis=1), "_", color="C1", markersize=40, markeredgewidth=3)
        axes.set_xticks(positions, list(self.scores))
        axes.set(xlim=(-0.5, len(table) - 0.5), ylabel=f"held-out {self.monitor}")
        axes.legend([folds[0], means[0]], ["one fold", "mean"], handlelength=4)


def cross_validate(
    build_model: Builder | Mapping[str, Builder],
    x: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    cv: Any = 5,
    groups: Any = None,
    monitor: str = "loss",
    mode: str = "auto",
    seed: int = 0,
    **fit_arguments: Any,
) -> CrossValidation:
    """Train a new model on each split, score it on the fold held out, and compare candidates.

    Folds share training data, so the variance of their mean is taken as `s^2 (1 / folds + held_out / train)`
    (Nadeau and Bengio, "Inference for the Generalization Error", 2003). A winner is clear if the 95% interval
    of its paired difference from every other candidate excludes 0.

    Args:
        build_model: A function that returns a new compiled model, or a dict of such candidates by name.
        x, y, sample_weight: Arrays, or lists or dicts of them.
        cv: A scikit-learn splitter, an iterable of `(train, held_out)` indices, or a number of shuffled
            folds. Those keep `groups` together, and the classes of integer or one-hot labels in proportion.
        groups: For each example its source, such as a person, that must not be on both sides of a split.
        monitor, mode: The metric to judge by, and whether its "min" or its "max" is best.
        seed: Seeds the folds, when `cv` is a number.
        **fit_arguments: For `fit`. It never sees the fold held out: stop early with `validation_split`.

    Example:
        >>> def linear():
        ...     model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        ...     model.compile(keras.optimizers.SGD(0.5), "mse")
        ...     return model
        >>> x = np.linspace(-1, 1, 30)[:, None]
        >>> cross_validate(linear, x, 2 * x, cv=2, epochs=20).scores["model"]["loss"].round(2)
        array([0., 0.])
    """
    candidates = dict(build_model) if isinstance(build_model, Mapping) else {"model": build_model}
    if not candidates or any(not callable(b) or isinstance(b, keras.Layer) for b in candidates.values()):
        raise arguments.invalid(
            "build_model", "a function that returns a new model, or a dict of them", build_model
        )
    arguments.one_of("mode", mode, ("auto", "min", "max"))
    data = keras.tree.map_structure(np.asarray, (x, y, sample_weight), none_is_leaf=False)
    counts = {array.shape[:1] for array in keras.tree.flatten(data) if array is not None}
    if len(counts) != 1 or counts == {()}:
        raise ValueError(f"Expected arrays with one row for each example. Received lengths {sorted(counts)}")
    splits = _splits(cv, counts.pop()[0], data[1], groups, seed)

    def rows(indices: np.ndarray) -> dict[str, Any]:
        taken = keras.tree.map_structure(lambda array: array[indices], data, none_is_leaf=False)
        return dict(zip(("x", "y", "sample_weight"), taken, strict=True))

    scores = {}
    previous: list[keras.Variable] = []
    for name, build in candidates.items():
        folds = []
        for train, held_out in splits:
            model = arguments.instance("build_model()", build(), keras.Model)
            if {id(weight) for weight in model.trainable_weights} & {id(weight) for weight in previous}:
                raise ValueError(f"Expected new weights for each fold. {name!r} reuses trained ones.")
            model.fit(**rows(train), **{"verbose": 0, **fit_arguments})
            previous = model.trainable_weights
            batch_size = fit_arguments.get("batch_size")
            folds.append(model.evaluate(**rows(held_out), batch_size=batch_size, verbose=0, return_dict=True))
            arguments.one_of("monitor", monitor, list(folds[-1]))
            mode = _private.best_mode(model, monitor) if mode == "auto" else mode
        scores[name] = {metric: np.array([fold[metric] for fold in folds]) for metric in folds[0]}
    overlap = float(np.mean([len(held_out) / len(train) for train, held_out in splits]))
    return _judge(scores, monitor, 1 if mode == "min" else -1, overlap)


def _splits(cv: Any, count: int, y: Any, groups: Any, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    from sklearn import model_selection

    classes = _classes(y)
    if isinstance(cv, numbers.Number):
        folds = arguments.integer("cv", cv, at_least=2)
        # Integers that are rarely repeated are counts or measurements, and not classes.
        stratify = classes is not None and np.unique(classes, return_counts=True)[1].max() >= folds
        kind = f"{'Stratified' if stratify else ''}{'' if groups is None else 'Group'}KFold"
        splitter = getattr(model_selection, kind)(folds, shuffle=True, random_state=seed)
        # Shuffled, since `validation_split` takes the last rows, which may all be of one class.
        order = np.random.default_rng(seed)
        return [(order.permutation(a), b) for a, b in splitter.split(np.zeros(count), classes, groups)]
    splits = list(model_selection.check_cv(cv).split(np.zeros(count), classes, groups))
    if len(splits) < 2:
        raise arguments.invalid("cv", "a splitter with at least two splits", cv)
    for train, held_out in splits if groups is not None else []:
        if len(shared := np.intersect1d(np.asarray(groups)[train], np.asarray(groups)[held_out])):
            raise arguments.invalid(
                "cv", f"a splitter that keeps each group, such as {shared[0]}, together", cv
            )
    return splits


def _classes(y: Any) -> np.ndarray | None:
    """One class for each example, if `y` holds whole numbers or is one-hot."""
    if not isinstance(y, np.ndarray):
        return None
    if y.ndim == 2 and y.shape[1] > 1:
        return y.argmax(axis=1) if np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all() else None
    return y.ravel().astype(int) if y.size == len(y) and (y % 1 == 0).all() else None


def _judge(
    scores: dict[str, dict[str, np.ndarray]], monitor: str, sign: int, overlap: float
) -> CrossValidation:
    from scipy import stats

    def margin(values: np.ndarray) -> float:
        return stats.t.ppf(0.975, len(values) - 1) * values.std(ddof=1) * np.sqrt(1 / len(values) + overlap)

    every = {name: metrics[monitor] for name, metrics in scores.items()}
    finite = {name: values for name, values in every.items() if np.isfinite(values).all()}
    evidence = [f"{name}: {monitor} is not finite on some folds." for name in every if name not in finite]
    ranked = sorted(finite, key=lambda name: sign * finite[name].mean())
    for name in ranked:
        values = finite[name]
        evidence.append(
            f"{name}: {monitor} {values.mean():.4g} +- {margin(values):.2g} (95%), "
            f"from {values.min():.4g} to {values.max():.4g} over {len(values)} folds."
        )
    best = (ranked or list(every))[0]
    if not ranked:
        verdict = "diverged"
    elif len(every) == 1:
        verdict = "unstable" if finite[best].std(ddof=1) > _UNSTABLE * abs(finite[best].mean()) else "stable"
    else:
        leads = {name: sign * (finite[name] - finite[best]) for name in ranked[1:]}
        evidence += [
            f"{best} leads {name} by {d.mean():.3g} +- {margin(d):.2g}." for name, d in leads.items()
        ]
        verdict = "clear winner" if all(d.mean() > margin(d) for d in leads.values()) else "too close to call"
    return CrossValidation(verdict, tuple(evidence), _REMEDIES[verdict], best, monitor, scores)
