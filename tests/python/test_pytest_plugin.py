import subprocess
import sys

import pytest

ACROSS = """
    import pytest, torch

    class Branch(torch.nn.Module):
        def forward(self, x):
            return x if bool(x.max() < 30) else -x

    @pytest.mark.twinrun("script", "trace", "data-parallel-trace")
    def test_branch(twin):
        twin.assert_same(Branch().eval(), args=torch.randn(4), device="cuda:99" if "parallel" in twin.target else None)
"""

GOLDEN = """
    import numpy as np, pytest

    @pytest.mark.parametrize("name", ["a/b", "a b"])
    def test_model(twin, name):
        twin.assert_golden(lambda x: np.tanh(x) * {factor}, np.linspace(-1, 1, 8, dtype="float32"), trials=5)
"""


@pytest.mark.parametrize("options", [(), ("-n", "2")], ids=["plain", "xdist"])
def test_across_targets(pytester, options):
    pytester.makepyfile(ACROSS)
    result = pytester.runpytest_subprocess(*options)
    result.assert_outcomes(passed=1, failed=1, skipped=1)
    result.stdout.fnmatch_lines(
        [
            "differs: Branch against trace*",
            "*where*",
            "*twinrun not run*",
            "*test_branch?data-parallel-trace?: *no device cuda:99*",
        ]
    )


def test_targets_from_the_command_line(pytester):
    pytester.makepyfile(ACROSS)
    pytester.runpytest_subprocess("--twinrun-targets", "script").assert_outcomes(passed=1)


def test_golden_recordings(pytester):
    pytester.makepyfile(test_golden=GOLDEN.format(factor=1))
    missing = pytester.runpytest_subprocess()
    missing.assert_outcomes(failed=2)
    missing.stdout.fnmatch_lines(["*--twinrun-update*"])
    pytester.runpytest_subprocess("--twinrun-update", "-n", "2").assert_outcomes(passed=2)
    assert len(list(pytester.path.glob("golden/test_golden/*.safetensors"))) == 2
    pytester.runpytest_subprocess().assert_outcomes(passed=2)
    pytester.makepyfile(test_golden=GOLDEN.format(factor=1.001))
    pytester.runpytest_subprocess().assert_outcomes(failed=2)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [("-1, 1", "-1, 2", 'input "x" of sample 1 has changed'), ("trials=5", "inputs=[np.ones(8, 'f')]", "2 samples")],
)
def test_golden_recording_of_other_arguments_fails(pytester, old, new, words):
    pytester.makepyfile(test_golden=GOLDEN.format(factor=1))
    pytester.runpytest_inprocess("--twinrun-update").assert_outcomes(passed=2)
    pytester.makepyfile(test_golden=GOLDEN.format(factor=1).replace(old, new))
    result = pytester.runpytest_inprocess()
    result.assert_outcomes(failed=2)
    assert words in result.stdout.str()


def test_plugin_imports_without_the_names_of_recent_pytest():
    code = "import pytest; del pytest.TerminalReporter; import twinrun.pytest_plugin"
    subprocess.run([sys.executable, "-c", code], check=True)
