"""Two logical CPUs, and two processes on loopback, against one device."""

import contextlib
import functools
import json
import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.kerasml.trainer import replicated


def free_addresses(count):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]


def run(strategy, root):
    """Each worker's results."""
    environments = [{}]
    if strategy == "workers":
        cluster = {"worker": free_addresses(2)}
        tasks = [{"cluster": cluster, "task": {"type": "worker", "index": index}} for index in range(2)]
        environments = [{"TF_CONFIG": json.dumps(task), "no_proxy": "127.0.0.1"} for task in tasks]
    folders, processes = [root / str(index) for index in range(len(environments))], []
    try:
        for folder, environment in zip(folders, environments, strict=True):
            folder.mkdir()
            command = [sys.executable, "-m", replicated.__name__, folder, strategy]
            processes.append(
                subprocess.Popen(command, cwd=Path(__file__).parents[3], env=os.environ | environment)
            )
        assert [process.wait(timeout=1200) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()
    return [pickle.loads((folder / "results.pickle").read_bytes()) for folder in folders]


@functools.cache
def on_one_device(case):
    return case(contextlib.nullcontext, None)


# One test for each strategy, as parallel test runners would start the processes again for each test.
@pytest.mark.parametrize("strategy", ["mirrored", "workers"])
def test_replicas_give_the_single_device_result(strategy, tmp_path):
    for results in run(strategy, tmp_path):
        for case in replicated.COMPARED:
            for kind, expected in on_one_device(case).items():
                for a, b in zip(results[case.__name__][kind], expected, strict=True):
                    name = f"{case.__name__} {kind}"
                    np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5, equal_nan=False, err_msg=name)
        assert results["overflow"]["scale"] == [8]

        whole, resumed = results["resumed"]
        for a, b in zip(whole["weights"], resumed["weights"], strict=True):
            np.testing.assert_array_equal(a, b)
        assert [values[1:] for values in whole["logs"]] == resumed["logs"]

        variance, steps = results["noise"]
        assert variance > 1e-3 and steps == 1
        assert "same `strategy.scope()`" in results["outside_scope"]
