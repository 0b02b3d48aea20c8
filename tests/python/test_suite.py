import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import psutil
import pytest

from support import (
    MINDSPORE_PYTHON,
    conv_then_norm,
    graph,
    mlp,
    node,
    refusal,
    report,
    run,
    saved,
    scaled,
    unary,
    wait_until,
    with_weight,
    write,
)

ZOO = """
    [options]
    seed = 3

    [[model]]
    reference = "modèles 1/mlp.onnx"
    targets = ["onnxruntime", "modèles 1/bent.onnx"]

    [[model]]
    name = "norm"
    reference = "modèles 1/norm.onnx"
    known = [{ target = "onnxruntime", reason = "ConvBNFusion", op = "Conv" }]
    options.exact = true
"""
STATUSES = {"mlp/onnxruntime": "same", "mlp/modèles 1/bent.onnx": "differs", "norm/onnxruntime": "known"}


@pytest.fixture
def zoo():
    os.makedirs("zoo/modèles 1")
    for name, model in {"mlp": mlp(), "bent": with_weight(mlp(), "w1", scaled(1.01)), "norm": conv_then_norm()}.items():
        saved(model, f"zoo/modèles 1/{name}.onnx")
    return write("zoo/twinrun.toml", ZOO)


def statuses(result):
    return {cell["name"]: cell["status"] for cell in result["cells"]}


def python_model(name, body="pass", loading="pass"):
    return write(
        name,
        f"""
        import os, time
        import numpy as np

        {loading}

        def model():
            def function(x):
                {body}
                return x * 2
            return function

        def example():
            return (np.linspace(0.5, 1, 8, dtype=np.float32),)
        """,
    )


@pytest.mark.sanitize
def test_table_progress_and_reports(zoo):
    result = run("suite", "--jobs", 2, "--junit", "../out.xml", "--markdown", "../out.md", cwd="zoo", status=1)
    assert [line.split() for line in result.stdout.splitlines()[-4:-2]] == [
        ["mlp", "same", "differs"],
        ["norm", "known", "-"],
    ]
    assert 'Gemm "gemm1"' in result.stdout
    assert "[3/3]" in result.stderr
    suite = ElementTree.parse("out.xml").getroot()[0]
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert "| `mlp` | same | **differs** |" in Path("out.md").read_text()
    assert sorted(os.listdir("zoo")) == ["modèles 1", "twinrun.toml"]


def test_file_as_windows_saves_it(zoo):
    Path(zoo).write_bytes(b"\xef\xbb\xbf" + Path(zoo).read_bytes().replace(b"\n", b"\r\n"))
    assert statuses(report("suite", zoo, status=1)) == STATUSES


def test_printed_names_are_filters(zoo):
    for name, status in STATUSES.items():
        assert statuses(report("suite", zoo, name)) == {name: status}
    assert len(report("suite", zoo, "*/onnxruntime", status=0)["cells"]) == 2
    assert "no case matches" in refusal("suite", zoo, "nothing")


def test_known_difference_that_is_gone_or_is_another_is_flagged(zoo):
    write(zoo, ZOO.replace('op = "Conv"', 'op = "Pad"'))
    assert statuses(report("suite", zoo, "norm", status=1)) == {"norm/onnxruntime": "differs"}
    saved(unary("Relu"), "zoo/modèles 1/norm.onnx")
    assert "no longer shows" in run("suite", zoo, "norm", status=1).stdout


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("seed", "sead", 'line 3: there is no option "sead". Did you mean "seed"?'),
        ("seed = 3", 'seed = "three"', "line 3: cannot read"),
        ('name = "norm"', 'nmae = "norm"', 'line 10: there is no key "nmae" here. Did you mean "name"?'),
        ('name = "norm"', "trials = 3", "belongs under options"),
        ('name = "norm"', 'name = "mlp"', "listed twice"),
        ('["onnxruntime",', '["onnxruntim",', 'line 7: there is no target "onnxruntim"'),
        ('["onnxruntime",', '["onnxruntime@old",', 'no environment "old"'),
        ('reason = "ConvBNFusion", ', "", "line 12: this entry needs a reason"),
        ("[options]", "[options", "line 2:"),
        pytest.param("seed", "a." * 100_000 + "b", "line 3: a key has over 16 dotted parts", id="deep key"),
        pytest.param("[options]", "[" + '"a,=".' * 100_000 + "b]", "line 2: a key has over", id="deep quoted key"),
    ],
)
@pytest.mark.sanitize
def test_mistake_names_its_line(zoo, old, new, words):
    assert words in refusal("suite", write(zoo, ZOO.replace(old, new)))


def test_each_known_entry_of_a_target_counts():
    def save_model(path, first, second):
        nodes = [node(first, ["x"], ["y"]), node(second, ["x"], ["z"])]
        saved(graph(nodes, {"x": [8]}, ["y", "z"]), path)

    save_model("a.onnx", "Tanh", "Sin")
    save_model("b.onnx", "Erf", "Cos")
    entries = [f'{{ target = "b.onnx", op = "{op}", reason = "uses {op}" }}' for op in ("Erf", "Cos")]
    write("twinrun.toml", f'[[model]]\nreference = "a.onnx"\ntargets = ["b.onnx"]\nknown = [{", ".join(entries)}]')
    assert report("suite", status=0)["cells"][0]["reason"] == "uses Erf; uses Cos"
    save_model("b.onnx", "Tanh", "Cos")
    (cell,) = report("suite", status=1)["cells"]
    assert (cell["status"], cell["reason"]) == ("fixed", "uses Erf")


def test_dots_in_strings_and_comments_are_no_key(zoo):
    write(zoo, ZOO.replace('"ConvBNFusion"', '"""a"' + "." * 99 + '""""') + "# " + "." * 99)
    run("suite", zoo, "norm", status=0)


def test_replay_command_runs_where_the_suite_was_started(zoo):
    (cell,) = report("suite", zoo, "*/bent.onnx", status=1)["cells"]
    assert subprocess.run(cell["report"]["findings"][0]["replay"], shell=True).returncode == 1


def test_environments():
    python_model("a.py")
    python_model("b.py", "assert np.__version__.startswith('1.')")
    suite = write(
        "twinrun.toml",
        f'''
        environments.old = "{MINDSPORE_PYTHON}"
        model = [{{ name = "new", reference = "a.py", targets = ["b.py"] }},
                 {{ name = "old", reference = "a.py", targets = ["b.py@old"] }}]
    ''',
    )
    assert statuses(report("suite", suite)) == {"new/b.py": "differs", "old/b.py@old": "same"}


@pytest.mark.sanitize
def test_crash_time_out_and_missing_file_cost_one_cell_each():
    python_model("a.py")
    python_model("kills.py", loading="os.kill(os.getppid(), 9)")
    python_model("sleeps.py", loading="time.sleep(1000)")
    result = report(
        "suite",
        write(
            "s.toml",
            "cell_timeout = 5\n"
            'model = [{ reference = "a.py", targets = ["kills.py", "sleeps.py", "gone.py", "a.py"] }]',
        ),
        status=3,
    )
    assert [cell["status"] for cell in result["cells"]] == ["error", "error", "error", "same"]
    assert "no answer within 5 s" in result["cells"][1]["reason"]


def test_interrupted_run_resumes_only_what_has_not_changed(zoo):
    np.save("zoo/weights.npy", 2.0)
    write("zoo/helper.py", "")
    for name, loading in {
        "plain": "pass",
        "weights": "np.load('weights.npy')",
        "imports": "import helper",
        "options": "pass",
    }.items():
        python_model(f"zoo/{name}.py", loading=loading)
    python_model(
        "zoo/last.py", loading="while not os.path.exists('go'): open('waiting', 'w').close(); time.sleep(0.05)"
    )
    entries = [
        f'{{ reference = "{name}.py", targets = ["plain.py"] }}'
        for name in ("plain", "weights", "imports", "options", "last")
    ]
    entries[:0] = [f'{{ reference = "modèles 1/{name}.onnx" }}' for name in ("mlp", "bent")]
    text = f"model = [{', '.join(entries)}]"
    process = subprocess.Popen(["twinrun", "suite", write(zoo, text)])
    wait_until(Path("zoo/waiting").exists)
    family = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    wait_until(lambda: not any(member.is_running() and member.status() != "zombie" for member in family), 10)

    Path("zoo/go").touch()
    np.save("zoo/weights.npy", 3.0)
    write("zoo/helper.py", "changed = True")
    saved(mlp(3), "zoo/modèles 1/bent.onnx")
    write(zoo, text.replace('"options.py",', '"options.py", options.seed = 1,'))
    assert [cell["model"] for cell in report("suite", zoo, status=0)["cells"] if cell["resumed"]] == ["mlp", "plain"]
    assert not any(cell["resumed"] for cell in report("suite", zoo, status=0)["cells"])


@contextlib.contextmanager
def started(*arguments):
    process = subprocess.Popen(
        [
            sys.executable,
            "-m",
            *arguments,
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ],
        stderr=subprocess.DEVNULL,
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def test_cluster_without_workers_is_an_error_after_the_timeout(zoo):
    import distributed

    with (
        started("distributed.cli.dask_scheduler", "--port", "0", "--scheduler-file", "scheduler.json"),
        distributed.Client(scheduler_file="scheduler.json", timeout=60) as client,
    ):
        message = refusal("suite", zoo, "--scheduler", client.scheduler.address, "--worker-timeout", 2, timeout=120)
    assert "no worker for 2 s" in message


def test_cluster_gives_the_local_results_though_a_worker_is_killed(zoo):
    import distributed

    # The first worker to load this model names itself, and waits to be killed.
    python_model(
        "zoo/victim.py",
        loading="if not os.path.lexists('victim'): os.symlink(str(os.getpid()), 'victim'); time.sleep(1000)",
    )
    write(zoo, ZOO + '\n    [[model]]\n    reference = "victim.py"\n    targets = ["victim.py"]\n')
    with contextlib.ExitStack() as stack:
        stack.enter_context(
            started("distributed.cli.dask_scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        )
        client = stack.enter_context(distributed.Client(scheduler_file="scheduler.json", timeout=60))
        address = client.scheduler.address
        assert address.startswith("tcp://127.0.0.1:")
        workers = [
            stack.enter_context(started("distributed.cli.dask_worker", address, "--nthreads", "1", "--no-nanny"))
            for _ in range(2)
        ]
        client.wait_for_workers(2, timeout=60)
        suite = subprocess.Popen(
            ["twinrun", "suite", zoo, "--scheduler", address, "--json", "cluster.json"], stdout=subprocess.DEVNULL
        )
        stack.callback(suite.kill)
        wait_until(Path("zoo/victim").is_symlink)
        stuck = psutil.Process(int(os.readlink("zoo/victim")))
        (worker,) = (worker for worker in workers if worker.pid in [parent.pid for parent in stuck.parents()])
        worker.send_signal(signal.SIGKILL)
        assert suite.wait(120) == 1
        wait_until(lambda: not stuck.is_running() or stuck.status() == "zombie", 10)
    remote, local = json.loads(Path("cluster.json").read_text()), report("suite", zoo)
    assert statuses(remote) == STATUSES | {"victim/victim.py": "same"}
    for ours, theirs in zip(remote["cells"], local["cells"], strict=True):
        assert ours["report"]["findings"] == theirs["report"]["findings"]
        assert ours["report"]["targets"][0]["trial_results"] == theirs["report"]["targets"][0]["trial_results"]
