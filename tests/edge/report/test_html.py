import html
import os
import re
import shutil
import subprocess

import keras
import numpy as np
import pytest

import edge
from edge.report import terminal

NAME = "<img src=x onerror=alert(1)> [bold] \"$é$'"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, classifier, digits):
    inputs = keras.Input((8, 8, 1), name=NAME + "in")
    hidden = keras.Sequential(classifier.layers[:-1])(inputs)
    head = keras.layers.Dense(10, activation="softmax", name=NAME)
    model = keras.Model(inputs, head(hidden), name=NAME + "model")
    head.set_weights(classifier.layers[-1].get_weights())
    x, y = digits["train"]
    result = edge.compress(model, (x * 16, y), scale=1 / 16, max_drop=5, time_budget=0.001, verbose=False)
    folder = tmp_path_factory.mktemp("report")
    result.save(folder)
    return folder


def test_the_page_stands_alone_and_names_stay_text(folder):
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "<img" not in page and "<script" not in page
    assert html.unescape(page).count(NAME) >= 5
    assert not re.search(r'(src|href)="(?!#|data:)|url\((?!#)', page)
    for heading in (
        "Before and after",
        "Accuracy against cost",
        "Recall of each class",
        "Width of each layer",
    ):
        assert heading in page


def test_the_snippet_on_the_page_feeds_the_file_rightly(folder, classifier, digits, monkeypatch):
    (snippet,) = re.findall(
        r'<pre id="snippet">(.*?)</pre>', (folder / "report.html").read_text(encoding="utf-8"), re.S
    )
    x = digits["test"][0][:1]
    monkeypatch.chdir(folder)
    exec(html.unescape(snippet), names := {"x0": x[0] * 16})
    np.testing.assert_allclose(names["y0"], classifier(x)[0], atol=0.05)


def test_names_stay_text_in_the_terminal(folder, capsys):
    terminal.show_inspection(edge.inspect(folder / "model.keras"))
    assert NAME in capsys.readouterr().out


def test_a_browser_builds_the_page(folder, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path}", (folder / "report.html").as_uri()]
    document = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert document.count("<svg") == 1 and document.count("<table") == 5 and "<img" not in document
