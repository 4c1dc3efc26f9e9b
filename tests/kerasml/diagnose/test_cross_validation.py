import keras
import numpy as np
import pytest
from scipy import stats
from sklearn import linear_model, model_selection

import kerasml
from kerasml import diagnose

X = np.random.default_rng(0).normal(size=(90, 2))
Y = X @ [1.0, -2.0] + np.random.default_rng(1).choice([-1, 1], 90)


def linear(rate=0.4, **kwargs):
    trainer = kerasml.Trainer(keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, **kwargs)]))
    trainer.compile(keras.optimizers.SGD(rate), "mse", metrics=["r2_score"], jit_compile=False)
    return trainer


def validate(build, y=Y, **kwargs):
    return diagnose.cross_validate(
        build, X, y[:, None], **{"cv": 3, "epochs": 15, "batch_size": 90, **kwargs}
    )


def test_scores_equal_scikit_learn_s():
    splitter = model_selection.KFold(3)
    result = validate(linear, cv=splitter)
    regression = linear_model.LinearRegression()
    expected = -model_selection.cross_val_score(
        regression, X, Y, cv=splitter, scoring="neg_mean_squared_error"
    )
    np.testing.assert_allclose(result.scores["model"]["loss"], expected, rtol=1e-3)
    margin = stats.t.ppf(0.975, 2) * expected.std(ddof=1) * np.sqrt(1 / 3 + 1 / 2)
    assert result.verdict == "stable" and f"+- {margin:.2g}" in result.evidence[0]


def test_an_outlier_makes_the_score_unstable():
    assert validate(linear, y=Y + 30 * (np.arange(90) == 0)).verdict == "unstable"


def test_a_clear_winner_and_a_tie(tmp_path):
    result = validate(
        {"crippled": lambda: linear(activation="sigmoid"), "linear": linear}, monitor="r2_score"
    )
    assert (result.verdict, result.best) == ("clear winner", "linear")
    labels = result.plot(tmp_path / "folds.png").axes[0].get_xticklabels()
    assert [label.get_text() for label in labels] == ["crippled", "linear"]
    assert validate({"bias": linear, "none": lambda: linear(use_bias=False)}).verdict == "too close to call"


class Spy(keras.Model):
    """Notes the rows that it is given, and trains nothing."""

    def __init__(self, notes, loss=1.0):
        super().__init__()
        self.note, self.score = notes.append, loss

    def fit(self, x, y, sample_weight, verbose):
        self.note(x["row"])

    def evaluate(self, x, y, sample_weight, **kwargs):
        np.testing.assert_array_equal(sample_weight, x["row"])
        self.note(x["row"])
        return {"loss": self.score}


def folds(y, **kwargs):
    notes, rows = [], np.arange(len(y))
    diagnose.cross_validate(lambda: Spy(notes), {"row": rows}, y, rows, **kwargs)
    pairs = list(zip(notes[::2], notes[1::2], strict=True))
    assert all(sorted([*train, *held_out]) == rows.tolist() for train, held_out in pairs)
    assert sorted(np.concatenate(notes[1::2])) == rows.tolist()
    return pairs


@pytest.mark.parametrize("one_hot", [False, True])
def test_sorted_classes_are_spread_over_the_folds(one_hot):
    y = np.repeat([0, 1], [45, 5])
    for train, held_out in folds(np.eye(2)[y] if one_hot else y):
        assert y[held_out].sum() == 1 and (np.diff(train) < 0).any()


@pytest.mark.parametrize("y", [np.arange(60) % 2, np.arange(60), np.linspace(0, 1, 60)])
def test_groups_stay_together(y):
    groups = np.arange(60) // 6
    assert all(not set(groups[train]) & set(groups[held_out]) for train, held_out in folds(y, groups=groups))


def test_divergence():
    result = diagnose.cross_validate({"bad": lambda: Spy([], np.nan)}, {"row": Y}, Y, Y)
    assert result.verdict == "diverged"


@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_mistakes_are_named():
    model = linear()
    for kwargs, message in [
        ({"build": model}, "a function that returns a new model"),
        ({"build": lambda: model}, "reuses trained"),
        ({"build": lambda: model, "monitor": "accuracy"}, "monitor='accuracy'"),
        ({"build": linear, "cv": 1}, "cv=1"),
        ({"build": linear, "y": Y[:5]}, "one row for each"),
        ({"build": linear, "cv": model_selection.KFold(3), "groups": np.arange(90) % 2}, "keeps each group"),
    ]:
        with pytest.raises(ValueError, match=message):
            validate(**kwargs)
