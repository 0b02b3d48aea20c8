"""Things that go wrong while a check runs. Each ends in a right verdict or a clear error, and leaves nothing behind."""

import os
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest

import twinrun
from support import (
    conv_then_norm,
    faults,
    graph,
    node,
    randn,
    refusal,
    report,
    run,
    saved,
    unary,
    wait_until,
    write,
)


def model_file(name, body="pass"):
    return write(
        name,
        f"""
        import os, resource, signal, time
        import numpy as np

        def function(x):
            {body}
            return x * 2

        def model():
            return function

        def example():
            return (np.linspace(0.5, 1, 8, dtype=np.float32),)
        """,
    )


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("if x.min() < 0: os.kill(os.getpid(), signal.SIGSEGV)", "Segmentation fault"),
        ("if x.min() < 0: os.kill(os.getpid(), signal.SIGKILL)", "memory runs out"),
        ("if x.min() < 0: os._exit(0)", "exited with status 0"),
        ("if x.min() < 0: time.sleep(1000)", "hangs"),
    ],
)
@pytest.mark.sanitize
def test_candidate_that_dies_or_hangs_is_a_finding(body, words):
    finding = report("check", model_file("a.py"), model_file("b.py", body), "--timeout", 3, status=1)["findings"][0]
    assert finding["kind"] == "crash"
    assert words in finding["message"]
    assert sorted(os.listdir()) == ["a.py", "b.py"]


def test_candidate_out_of_memory_is_inconclusive():
    body = "resource.setrlimit(resource.RLIMIT_AS, (8 << 30, -1)); np.ones(1 << 32)"
    result = report("check", model_file("a.py"), model_file("b.py", body), status=3)
    assert "allocate" in result["not_run"][0]["why"]


def test_reference_that_dies_is_an_error_and_no_finding():
    assert "Aborted" in refusal("check", model_file("a.py", "os.abort()"), model_file("b.py"))


def test_live_candidate_that_loops_is_stopped():
    def candidate(x):
        while x.min() < 0:
            pass
        return x

    assert faults(twinrun.check(lambda x: x, candidate, np.abs(randn(4)), timeout=1))[0].kind == "crash"


def test_native_crash_does_not_take_python_down():
    """The least integer divided by -1 raises SIGFPE."""
    inputs, constants = {"x": ("int64", [4])}, {"minus_one": np.array(-1)}
    models = (graph([node(op, ["x", "minus_one"], ["y"])], inputs, constants=constants) for op in ("Mul", "Div"))
    finding = faults(twinrun.check(*models, np.array([-(2**63), 1, 2, 3])))[0]
    assert (finding.kind, [culprit.op for culprit in finding.culprits]) == ("crash", ["Div"])


def test_prints_stay_out_of_the_report():
    result = run(
        "check", model_file("a.py", "print('noise'); os.write(1, b'more')"), model_file("b.py"), "--json", "-", status=0
    )
    assert result.stdout.startswith("{")
    assert "noise\nmore" in result.stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.sanitize
def test_nothing_outlives_the_command(ending):
    body = (
        "import subprocess; child = subprocess.Popen(['sleep', '1000']); open('started', 'w').close(); time.sleep(1000)"
    )
    shared = set(os.listdir("/dev/shm"))
    process = subprocess.Popen(
        ["twinrun", "check", model_file("a.py"), model_file("b.py", body), "--json", "out.json"],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until(Path("started").exists)
    family = psutil.Process(process.pid).children(recursive=True)
    assert len(family) >= 2
    assert not {name for name in os.listdir("/dev/shm") if "twinrun" in name} - shared
    process.send_signal(ending)
    assert process.wait() == -ending
    wait_until(lambda: not any(member.is_running() and member.status() != "zombie" for member in family), 10)
    assert sorted(os.listdir()) == ["a.py", "b.py", "started"]


def test_temporary_files_go_when_the_command_ends(tmp_path):
    (tmp_path / "tmp").mkdir()
    code = "import torch\nmodel = lambda: torch.nn.Linear(4, 4).eval()\nexample = lambda: (torch.randn(2, 4),)"
    run(
        "check", write("net.py", code), "--as", "openvino", env=os.environ | {"TMPDIR": str(tmp_path / "tmp")}, status=0
    )
    assert not list((tmp_path / "tmp").glob("twinrun*"))


def test_tensors_do_not_go_through_dev_shm():
    """So its size, which is 64 MB in a container, does not matter."""
    body = "maps = open('/proc/self/maps').read(); assert 'memfd:twinrun' in maps and '/dev/shm' not in maps"
    run("check", model_file("a.py", body), model_file("b.py"), "--shape", "x=20000000", "--trials", 1, status=0)


def test_full_disk_is_an_error_and_keeps_the_old_file():
    path = saved(conv_then_norm(), "a.onnx")
    assert "No space left" in run("check", path, "--json", "/dev/full", status=2).stderr
    np.save("a.npy", randn(64, 64))
    np.save("b.npy", randn(64, 64, seed=1))
    Path("old.html").write_text("old")
    result = run(
        "diff",
        "a.npy",
        "b.npy",
        "--html",
        "old.html",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        status=2,
    )
    assert "cannot write old.html" in result.stderr
    assert Path("old.html").read_text() == "old"
    assert sorted(os.listdir()) == ["a.npy", "a.onnx", "b.npy", "old.html"]


@pytest.mark.sanitize
def test_checks_at_once_share_a_reproducer_directory():
    reference = saved(unary("Tanh"), "good.onnx")
    paths = saved(unary("Erf"), "bad.onnx"), "bad.onnx", reference
    processes = [
        subprocess.Popen(["twinrun", "check", reference, path, "--reproducer", "out"], stdout=subprocess.DEVNULL)
        for path in paths
    ]
    assert [process.wait() for process in processes] == [1, 1, 0]
    assert len(list(Path("out").rglob("reproduce.py"))) == 2
