import runpy
import sys
from pathlib import Path

import edge

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, output, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, "--quick", "--output", str(output)])
    return runpy.run_path(str(EXAMPLES / name))


def test_compress_a_classifier(tmp_path, monkeypatch):
    names = run("compress_a_classifier.py", tmp_path, monkeypatch)
    assert edge.evaluate(tmp_path / "model.tflite", names["test"])["scores"][0]["value"] > 88


def test_prune_and_fit(tmp_path, monkeypatch):
    names = run("prune_and_fit.py", tmp_path / "model.tflite", monkeypatch)
    assert edge.inspect(tmp_path / "model.tflite")["parameters"] < names["model"].count_params() / 5
    assert names["error"] < 0.85 * names["test"][1].std()
