"""The optimizer and regularization examples, in their short form."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def run(name):
        picture = tmp_path / "picture.png"
        monkeypatch.setattr("sys.argv", [name, "--quick", "--output", str(picture)])
        runpy.run_path(str(Path(__file__).parents[2] / "examples" / name), run_name="__main__")
        plt.close("all")
        assert plt.imread(picture).std() > 0
        return capsys.readouterr().out

    return run


def test_every_optimizer_and_schedule_learns_the_digits(run):
    accuracies = [float(text) for text in re.findall(r"accuracy ([\d.]+)", run("compare_optimizers.py"))]
    assert len(accuracies) == 13
    assert min(accuracies) > 0.2
    assert max(accuracies) > 0.9


def test_the_regularizers_show_their_marks(run):
    printed = run("regularization.py")

    def figure(pattern):
        return float(re.search(pattern + r" +([\d.]+)", printed, re.MULTILINE)[1])

    assert figure("^L1.*0.001:") > 10 * figure("^none.*0.001:")
    assert figure("^L2.*norm") < figure("^none.*norm") / 2
    assert figure("^ensemble of 128:") < figure("^one thinned network:") - 5
    assert figure("answer on") > 95
