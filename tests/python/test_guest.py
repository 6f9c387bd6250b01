"""The package in a process that is not its own."""

import copy
import gc
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import PROGRAM, Lambda
from torch import nn


@pytest.fixture
def file(package):
    package.quantize(nn.Linear(4, 3), [torch.randn(8, 4)]).save("m.qatc")
    return Path("m.qatc")


@pytest.mark.parametrize("from_bytes", [False, True])
def test_a_model_is_copied_and_pickled_and_outlives_its_file(package, file, from_bytes):
    x = np.ones((2, 4), "f4")
    model = package.load(file.read_bytes() if from_bytes else file, threads=1)
    expected = model(x)
    file.unlink()
    twins = [copy.copy(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    del model
    gc.collect()
    assert all(np.array_equal(twin(x), expected) for twin in twins)


def test_a_file_that_was_changed_in_place_is_not_pickled(package, file):
    model = package.load(file)
    file.write_bytes(b"something else")
    with pytest.raises(package.Error, match="has changed"):
        pickle.dumps(model)


def test_an_integer_that_the_input_cannot_hold_is_refused(package):
    pixels = torch.randint(256, (8, 4), dtype=torch.uint8)
    model = Lambda(lambda m, x: m.a(x.float()), a=nn.Linear(4, 3))
    package.quantize(model, [pixels]).save("m.qatc")
    with pytest.raises(package.Error, match="300, which uint8"):
        package.load("m.qatc")(np.full((1, 4), 300, np.uint16))


def test_a_failure_is_seen_where_sigchld_is_ignored(package, file):
    int8, before = (
        package.QuantizedModule(file.read_bytes()),
        signal.signal(signal.SIGCHLD, signal.SIG_IGN),
    )
    try:
        int8.save("a.onnx")
        with pytest.raises(package.Error, match="nowhere"):
            int8.save("nowhere/a.onnx")
    finally:
        signal.signal(signal.SIGCHLD, before)


def test_the_compiler_ends_with_its_caller(package):
    """It waits on a pipe that stays open, so nothing else would end it."""
    script = (
        "import subprocess, sys; "
        "child = subprocess.Popen([sys.argv[1], '--json-lines', 'opt', '-', '--passes=fuse']); "
        "print(child.pid, flush=True); child.wait()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, PROGRAM], **pipes) as caller:
        status = Path(f"/proc/{int(caller.stdout.readline())}/status")

        def handles_sigterm():
            caught = status.read_text().split("SigCgt:")[1].split()[0]
            return int(caught, 16) >> (signal.SIGTERM - 1) & 1

        while not handles_sigterm():
            time.sleep(0.01)
        os.kill(caller.pid, signal.SIGKILL)
        assert caller.stdout.read() == b""  # Ends when the compiler does.


def test_sigterm_leaves_no_folder_and_still_ends_the_process(package, tmp_path):
    script = (
        "import signal, sys; from qatc import _compiler\n"
        "with _compiler.scratch(): pass\n"
        "assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL\n"
        "with _compiler.scratch() as outer, _compiler.scratch() as inner:\n"
        "    (inner / 'draft').touch(); print(outer, inner, flush=True); sys.stdin.read()"
    )
    home = {"PYTHONPATH": str(Path(package.__file__).parents[1]), "TMPDIR": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], env=os.environ | home, **pipes) as caller:
        folders = list(map(Path, caller.stdout.readline().split()))
        assert [folder.exists() for folder in folders] == [True, True]
        caller.terminate()
        assert caller.wait() == -signal.SIGTERM
    assert not any(folder.exists() for folder in folders)
