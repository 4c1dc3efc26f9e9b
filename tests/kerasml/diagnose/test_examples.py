"""The examples: in docstrings, and the script."""

import doctest
import runpy
from pathlib import Path

import keras
import numpy as np
import pytest

import kerasml
from kerasml import callbacks, diagnose

NAMES = {
    "keras": keras,
    "np": np,
    "kerasml": kerasml,
    **vars(callbacks),
    **vars(diagnose),
    "Trainer": kerasml.Trainer,
}
DOCUMENTED = ["Trainer", *callbacks.__all__, *(name for name in diagnose.__all__ if name.islower())]


@pytest.mark.parametrize("name", DOCUMENTED)
def test_the_docstring_example_runs(name):
    example = doctest.DocTestParser().get_doctest(NAMES[name].__doc__, dict(NAMES), name, None, None)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted and not result.failed


def test_the_example_script(tmp_path, monkeypatch, capsys):
    script = Path(__file__).parents[3] / "examples" / "diagnose_training.py"
    monkeypatch.setattr("sys.argv", [script.name, "--quick", "--output", str(tmp_path)])
    runpy.run_path(str(script), run_name="__main__")
    printed = capsys.readouterr().out
    assert "Verdict: vanishing gradients" in printed
    assert printed.count("Verdict:") == len(list(tmp_path.glob("*.png"))) == 4
