"""Every example in the docs and in examples/ runs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from support import MINDSPORE_PYTHON, ROOT, randn, run, saved, scaled, with_weight, write
from torch_support import NET_FILE, exported

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
DEVICE = """
    import pathlib, sys, numpy, onnxruntime

    for trial in pathlib.Path(sys.argv[1]).iterdir():
        (y,) = onnxruntime.InferenceSession("net.onnx").run(None, {"input": numpy.load(trial / "input_0.npy")})
        y.tofile(trial / "output.raw")
"""


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def lay_out_files():
    """The files that the pages speak of."""
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
    names = {}
    exec(Path(write("net.py", NET_FILE)).read_text(), names)
    torch.manual_seed(0)
    sound = exported(names["model"](), (torch.randn(2, 8),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    saved(sound, "net.onnx")
    saved(with_weight(sound, "2.weight", scaled(1.001)), "faulty.onnx")
    write("run_on_device.py", DEVICE)
    logits = randn(2, 4)
    np.savez("expected.npz", logits=logits)
    save_file({"logits": logits}, "actual.safetensors")
    np.save("logits.npy", logits)
    logits.tofile("logits.bin")
    os.mkdir("envs")
    os.symlink(sys.prefix, "envs/old")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(language != "text" for language, _ in blocks(page))],
    ids=lambda page: page.name,
)
def test_page(page):
    lay_out_files()
    for language, code in blocks(page):
        assert language in ("python", "sh", "toml", "cpp", "text")
        if language == "python":
            subprocess.run([sys.executable, write("test_page.py", code)], check=True)
        if language == "toml":
            write("twinrun.toml", code)
        if language == "cpp":  # The examples are built and run with the C++ tests.
            assert any("".join(code.split()) in "".join(file.read_text().split()) for file in Path().rglob("*.cpp"))
        for line in code.splitlines() if language == "sh" else ():
            result = subprocess.run(
                line,
                shell=True,
                capture_output=True,
                text=True,
                env=os.environ | {"MINDSPORE_PYTHON": str(MINDSPORE_PYTHON)},
            )
            assert result.returncode == ("# exit 1" in line), f"{line}\n{result.stdout}{result.stderr}"


def test_links_lead_somewhere():
    for page in PAGES:
        for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!https:)(.*?)\)", page.read_text())):
            target = page.parent / path
            assert target.exists(), (page, path)
            assert not anchor or anchor in [
                title.lower().replace(" ", "-") for title in re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
            ]


def test_report_in_the_readme_is_what_the_command_prints():
    command, shown = blocks(ROOT / "README.md")[0][1].split("\n", 1)
    printed = run(*command.split()[2:], cwd=ROOT, status=1).stdout
    assert re.sub(r"\d[\d.e+]*", "N", printed) == re.sub(r"\d[\d.e+]*", "N", shown)


@pytest.mark.parametrize(
    "name", ["demo", "attributions", "paddle_static", "openvino_conversion", "port", "mindspore_graph"]
)
def test_example(name):
    subprocess.run(
        [MINDSPORE_PYTHON if "mindspore" in name else sys.executable, ROOT / f"examples/{name}.py"],
        check=True,
        timeout=900,
    )


def test_example_suite():
    assert "1 same, 1 known" in run("suite", ROOT / "examples/twinrun.toml", status=0).stdout
