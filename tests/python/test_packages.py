"""Each package is installed outside the checkout and used with the checkout's environment off every path."""

import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from support import ENVIRONMENTS, ROOT, mlp, saved, scaled, with_weight, write

pytestmark = pytest.mark.slow

PLAIN = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "CXX", "TWINRUN_ENV")}
PLAIN["PATH"] = os.pathsep.join(
    directory
    for directory in PLAIN["PATH"].split(os.pathsep)
    if not directory.startswith((str(ROOT), str(ENVIRONMENTS)))
)


def plainly(*command, status=0):
    result = subprocess.run([*map(str, command)], env=PLAIN, capture_output=True, text=True)
    assert result.returncode == status, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def links_only_its_own(binary):
    libraries = plainly("ldd", binary)
    return str(ROOT) not in libraries and str(ENVIRONMENTS) not in libraries and "not found" not in libraries


def use_installed(requirement):
    plainly("python3", "-m", "venv", "venv")
    plainly("venv/bin/pip", "install", requirement, "onnxruntime", "pytest")
    files = saved(mlp(), "a.onnx"), saved(with_weight(mlp(), "w1", scaled(1.001)), "b.onnx")
    assert str(Path("venv").resolve()) in plainly("venv/bin/twinrun", "check", "a.onnx", "--json", "-")
    assert 'Gemm "gemm1"' in plainly("venv/bin/twinrun", "check", *files, "--reproducer", "out", status=1)
    assert Path("out/reproduce.py").exists()
    assert all(map(links_only_its_own, ["venv/bin/twinrun", *Path("venv").rglob("twinrun/_core*.so")]))
    write(
        "test_it.py",
        "import numpy\ndef test_it(twin):\n    twin.assert_same('a.onnx')\n"
        "    twin.assert_same(numpy.abs, numpy.fabs, numpy.ones(3))",
    )
    assert "1 passed" in plainly("venv/bin/pytest", "test_it.py")
    write("f.py", "import numpy\nmodel = lambda: numpy.tanh\nexample = lambda: (numpy.ones(3),)")
    plainly("venv/bin/twinrun", "check", "f.py", "f.py")


def test_wheel():
    plainly("python3", "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", ROOT)
    (wheel,) = Path("dist").iterdir()
    assert {"twinrun/_core.pyi", "twinrun/py.typed", "twinrun/pytest_plugin.py"} <= set(
        zipfile.ZipFile(wheel).namelist()
    )
    use_installed(f"{wheel}[onnx]")


def test_from_a_git_url():
    use_installed(f"git+file://{ROOT}")


def test_cmake_package():
    """With the system's GCC 16, CMake and GoogleTest."""
    subprocess.run(["cmake", "--install", ROOT / "build/release", "--prefix", "built"], check=True, capture_output=True)
    prefix = Path(shutil.move("built", "moved")).resolve()
    shutil.copytree(ROOT / "examples/cmake", "project")
    plainly("cmake", "-S", "project", "-B", "project/build", f"-DCMAKE_PREFIX_PATH={prefix}")
    plainly("cmake", "--build", "project/build")
    assert "2 tests" in plainly("project/build/runner_test")
    assert links_only_its_own("project/build/runner_test")
    assert links_only_its_own(prefix / "bin/twinrun")
    plainly("python3", "-m", "venv", "venv")
    plainly("venv/bin/pip", "install", "onnxruntime")
    python = Path("venv/bin/python").absolute()
    plainly(
        prefix / "bin/twinrun",
        "check",
        saved(mlp(), "a.onnx"),
        "--reference-python",
        python,
        "--candidate-python",
        python,
    )
