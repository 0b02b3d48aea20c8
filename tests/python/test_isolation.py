"""The two sides of a check share nothing, and the caller's process comes back unchanged."""

import logging
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import twinrun
from support import run, saved, unary, wait_until, write

MODEL_FILE = """
import numpy as np
from layers import activate
def model(): return activate
def example(): return {"x": np.linspace(-2, 2, 8, dtype="float32"), "scale": 2}
"""


def write_project(directory, expression="np.tanh(x)", prelude="", source=MODEL_FILE):
    write(
        f"{directory}/layers.py",
        f"import numpy as np\n{prelude}\ndef activate(*, x, scale): return {expression} * scale",
    )
    return write(f"{directory}/model.py", source)


@pytest.mark.parametrize(
    "change", [{"expression": "np.sin(x)"}, {"prelude": "np.tanh = np.sin"}], ids=["module", "patch"]
)
def test_each_file_has_its_own_modules(change):
    paths = write_project("old"), write_project("new", **change)
    run("check", *paths, status=1)
    (finding, *_) = twinrun.check(*paths).findings
    assert (finding.inputs, finding.kwargs["scale"]) == ((), 2)
    assert "layers" not in sys.modules


def test_side_without_an_example_is_called_like_the_other():
    reference = write_project("old")
    bare = write_project("new", source=MODEL_FILE.partition("def example")[0])
    run("check", reference, bare, status=0)
    twinrun.assert_same(reference, lambda *, x, scale: np.tanh(x) * scale, trials=3)
    twinrun.assert_same(lambda x, scale: np.tanh(x) * 3, bare, kwargs={"x": np.ones(3), "scale": 3}, trials=3)


def test_file_imports_from_the_callers_path(monkeypatch):
    write_project("library")
    monkeypatch.syspath_prepend(Path("library").resolve())
    twinrun.assert_same(write("MODEL.PY", MODEL_FILE), "MODEL.PY", trials=2)


def test_crash_of_a_file_does_not_end_the_caller():
    crashing = write_project("new", "ctypes.string_at(0)", "import ctypes")
    assert twinrun.check(write_project("old"), crashing, trials=1).findings[0].kind == "crash"


def test_file_that_runs_in_process_leaves_no_module():
    path, options = write_project("old"), {"through": lambda model, **kwargs: model(**kwargs), "trials": 2}
    twinrun.assert_same(path, lambda x, scale: np.tanh(x) * scale, **options)
    assert not [name for name in sys.modules if name == "layers" or name.startswith("twinrun_model")]
    with pytest.raises(twinrun.UsageError, match="share one interpreter"):
        twinrun.check(path, write_project("new"), **options)


def test_checks_in_threads_leave_the_process_unchanged():
    def get_state():
        streams = sys.stdout, sys.stderr
        loggers = logging.root.manager.disable, logging.root.level, list(logging.root.handlers)
        return streams, loggers, list(warnings.filters), torch.get_rng_state().tolist()

    model, x = torch.nn.Linear(8, 8).eval(), torch.randn(4, 8)
    before = get_state()
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: twinrun.check(model, "trace", x, trials=5), range(12)))
    assert get_state() == before


def test_worker_ends_with_its_parent_though_a_fork_of_that_lives():
    saved(unary("Tanh"), "a.onnx")
    code = """
        import os, time, numpy, psutil, twinrun

        def reference(x):
            worker = psutil.Process().children()[0].pid
            fork = os.fork() or time.sleep(100)
            print(worker, fork, flush=True)
            os._exit(0)

        twinrun.check(reference, "a.onnx", numpy.ones(4, "f"))
    """
    with subprocess.Popen([sys.executable, write("host.py", code)], stdout=subprocess.PIPE) as host:
        worker_id, fork_id = map(int, host.stdout.readline().split())

    def has_ended():
        return not any(
            each.pid == worker_id and each.info["status"] != "zombie" for each in psutil.process_iter(["status"])
        )

    try:
        wait_until(has_ended, 10)
    finally:
        psutil.Process(fork_id).kill()
