import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

import edge
from edge.load.data import Batch
from edge.measure.scores import Score
from edge.measure.tasks import Task, infer_tasks
from edge.signature import Port
from tests.edge.helpers import signature

RNG = np.random.default_rng(0)


def scored(kind, metric, outputs, labels, activation=None):
    result = Score(Task(Port("out", outputs.shape[1:], activation=activation), kind, metric))
    for start in range(0, len(outputs), 70):
        result.add(outputs[start : start + 70], result.task.targets(labels[start : start + 70]))
    return result


def test_metrics_match_scikit_learn():
    labels = RNG.choice(4, 1000, p=[0.7, 0.2, 0.08, 0.02])
    logits = RNG.normal(size=(1000, 4)) + np.eye(4)[labels] * [2, 1, 1, 0]
    result, answers = scored("classes", "balanced_accuracy", logits, labels), logits.argmax(1)
    assert result.value == pytest.approx(100 * metrics.balanced_accuracy_score(labels, answers))
    assert result.describe()["accuracy"] == pytest.approx(100 * metrics.accuracy_score(labels, answers))
    recalls = [row["recall"] for row in result.describe()["classes"]]
    assert recalls == pytest.approx(100 * metrics.recall_score(labels, answers, average=None))

    truth = np.eye(4)[labels]
    each = [metrics.balanced_accuracy_score(truth[:, c], logits[:, c] > 0) for c in range(4)]
    assert scored("binary", "balanced_accuracy", logits, truth).value == pytest.approx(100 * np.mean(each))
    assert scored("values", "rmse", logits, truth).value == pytest.approx(
        metrics.mean_squared_error(truth, logits) ** 0.5
    )
    assert scored("values", "mae", logits, truth).value == pytest.approx(
        metrics.mean_absolute_error(truth, logits)
    )


@pytest.mark.parametrize(("count", "slack"), [(200, 1e-6), (5000, 0.1)])
def test_the_drop_has_the_standard_error_of_a_paired_test(count, slack):
    before = RNG.random(count) < 0.9
    after = np.where(RNG.random(count) < 0.9, before, RNG.random(count) < 0.5)
    first, second = (
        scored("classes", "accuracy", np.eye(2)[right * 1], np.ones(count)) for right in (before, after)
    )
    drop, differences = second.drop_from(first), 100 * (before * 1.0 - after)
    assert drop.value == pytest.approx(differences.mean())
    assert drop.standard_error == pytest.approx(stats.sem(differences), rel=slack)


def test_the_drop_of_an_error_is_in_percent():
    targets, noise = RNG.normal(size=(2, 100, 1))
    first, second = (scored("values", "rmse", targets + noise * size, targets) for size in (1, 1.05))
    assert second.drop_from(first).value == pytest.approx(5)


@pytest.mark.parametrize("hits", [200, 170])
def test_the_interval_is_wilsons(hits):
    result = scored("classes", "accuracy", np.eye(2)[(np.arange(200) < hits) * 1], np.ones(200))
    expected = stats.binomtest(hits, 200).proportion_ci(method="wilson")
    assert result.interval == pytest.approx((100 * expected.low, 100 * expected.high), abs=0.05)


def infer(shape, activation, labels, metric=None):
    labels = None if labels is None else np.array(labels, "float32")
    sample = Batch([], [labels], [RNG.normal(size=(2, *shape))])
    (task,) = infer_tasks(signature(output_shape=shape, activation=activation), sample, metric)
    return task.kind, task.metric


@pytest.mark.parametrize(
    ("shape", "activation", "labels", "expected"),
    [
        ((3,), "softmax", [0, 2], ("classes", "balanced_accuracy")),
        ((3,), "softmax", [[0.1, 0.1, 0.8], [0, 1, 0]], ("classes", "balanced_accuracy")),
        ((3,), None, [[0], [2]], ("classes", "balanced_accuracy")),
        ((3,), None, [[0, 0, 1], [1, 0, 0]], ("classes", "balanced_accuracy")),
        ((2, 3), "softmax", [[0, 1], [2, 2]], ("classes", "balanced_accuracy")),
        ((1,), "sigmoid", [0, 1], ("binary", "balanced_accuracy")),
        ((1,), None, [0, 1], ("binary", "balanced_accuracy")),
        ((3,), "sigmoid", [[0, 1, 1], [0, 0, 0]], ("binary", "balanced_accuracy")),
        ((1,), None, [3, 7], ("values", "rmse")),
        ((2,), "sigmoid", [[0.2, 1], [0, 0.5]], ("values", "rmse")),
        ((3,), "softmax", None, ("classes", "agreement")),
        ((3,), None, None, ("values", "agreement")),
    ],
)
def test_the_task_follows_from_the_head_and_the_labels(shape, activation, labels, expected):
    assert infer(shape, activation, labels) == expected


def test_a_metric_settles_what_is_ambiguous():
    assert infer((1,), None, [0, 1], "rmse") == ("values", "rmse")
    assert infer((3,), None, None, "accuracy") == ("classes", "agreement")


@pytest.mark.parametrize(
    ("shape", "activation", "labels", "message"),
    [
        ((3,), "softmax", [1, 3], "a label is 3"),
        ((3,), "softmax", [0.5, 1], "a label is 0.5"),
        ((3,), "softmax", [[0, 1], [1, 0]], r"labels have shape \(2,\)"),
        ((1,), "sigmoid", [-1, 1], "a label is -1"),
        ((1,), "softmax", [0, 1], "always 1"),
    ],
)
def test_wrong_labels(shape, activation, labels, message):
    with pytest.raises(edge.InputError, match=message):
        infer(shape, activation, labels)
