import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import edge
from edge.files import staged
from edge.units import format_size, format_time, parse_size, parse_time


def test_units():
    assert [parse_size(text, "size") for text in ("64KB", "1.5 mb", "2KiB", "300", 300)] == [
        65536,
        1572864,
        2048,
        300,
        300,
    ]
    assert [parse_time(text, "time") for text in ("5ms", "5m", "1h", "250us", 90)] == pytest.approx(
        [0.005, 300, 3600, 250e-6, 90]
    )
    for text in ("", "-5s", "0", "5 weeks", "1e999", "1,5s"):
        with pytest.raises(edge.InputError, match="such as 5ms"):
            parse_time(text, "time")


@given(st.integers(1, 10**9))
def test_what_is_printed_can_be_typed_back(amount):
    assert parse_size(format_size(amount).replace(",", ""), "size") == pytest.approx(amount, rel=0.05)
    assert parse_time(format_time(amount / 1e6).replace(",", ""), "time") == pytest.approx(
        amount / 1e6, rel=0.05
    )


def test_a_failed_write_leaves_the_folder_as_it_was(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(edge.InputError, match="No space"), staged(tmp_path) as scratch:
        (scratch / "a").write_text("new")
        raise OSError(28, "No space left on device")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old"}


def test_standard_error_works_after_a_quiet_call():
    script = """
import logging
from edge.quiet import all_logs_off
with all_logs_off():
    logging.basicConfig()
    logging.error("hidden")
logging.error("shown")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stderr == "ERROR:root:shown\n"


def test_every_public_name_loads():
    assert all(callable(getattr(edge, name)) for name in edge.__all__)


def test_imports_go_one_way_and_change_no_global_state():
    script = """
import os, sys
import keras, numpy as np

def state():
    return dict(os.environ), keras.config.dtype_policy().name, np.random.get_state()[1].tolist()

before = state()
import kerasml
assert "edge" not in sys.modules
import edge
edge.compress, edge.convert, edge.prune_channels
assert state() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)
