"""What twinrun writes never costs or exposes the user's data."""

import os
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import twinrun
from support import faults, graph, mlp, node, randn, refusal, run, saved, unary, write


@pytest.mark.parametrize(
    "arguments",
    [
        "check a.onnx --json net.xml",
        "check a.onnx --html weights",
        "check a.onnx external.onnx --json letters",
        "check a.onnx --json config.json",
        "suite --junit letters",
        "diff a.npy a.npy --markdown link",
    ],
)
@pytest.mark.sanitize
def test_report_replaces_no_model_or_data(arguments):
    saved(unary("Tanh"), "a.onnx")
    # External data that reads as text.
    model = graph([node("Mul", ["x", "w"], ["y"])], {"x": [4]}, constants={"w": np.frombuffer(b"abcd" * 4, "f")})
    onnx.save(model, "external.onnx", save_as_external_data=True, location="letters", size_threshold=0)
    write("net.xml", '<?xml version="1.0"?>\n<net name="model"></net>')
    write("config.json", '{"hidden_size": 8}')
    write("twinrun.toml", 'model = [{ reference = "a.onnx", targets = ["external.onnx"] }]')
    randn(64).tofile("weights")
    np.save("a.npy", randn(4))
    os.symlink("a.npy", "link")
    destination = Path(arguments.split()[-1])
    content = destination.read_bytes()
    assert f"not written to {destination}" in refusal(*arguments.split())
    assert destination.read_bytes() == content


def test_report_from_python_replaces_no_model():
    path = saved(unary("Tanh"), "a.onnx")
    with pytest.raises(twinrun.UsageError, match="is an input"):
        twinrun.check(path, json=path)
    with pytest.raises(twinrun.UsageError, match="is an input"):
        twinrun.check(path).save(path, "html")


def test_report_replaces_an_earlier_report_but_not_one_of_the_same_run():
    path = saved(unary("Tanh"), "a.onnx")
    for _ in range(2):
        run("check", path, "--json", "r.json", "--junit", "r.xml", "--html", "r.html", "--markdown", "r.md", status=0)
    assert "only one report" in refusal("check", path, "--json", "r.txt", "--html", "./r.txt")


@pytest.mark.parametrize(
    "redirection", ["/dev/stdout >> log", "/dev/stderr 2>> log", "/dev/fd/5 5>> log", "log >> log"]
)
def test_report_to_a_stream_is_appended_to_its_log(redirection):
    write("log", "earlier\n")
    subprocess.run(f"twinrun check {saved(mlp(), 'a.onnx')} --json {redirection}", shell=True, check=True)
    assert Path("log").read_text().startswith("earlier\n")
    assert '"verdict": "same"' in Path("log").read_text()


def test_plain_check_writes_no_telemetry(tmp_path):
    path = saved(mlp(), "a.onnx")
    variables = {name: os.environ[name] for name in ("PATH", "PYTHONPATH")}
    run("check", path, env=variables | dict.fromkeys(["HOME", "TMPDIR", "XDG_CACHE_HOME"], str(tmp_path)), status=0)
    assert os.listdir() == [path]


@pytest.mark.sanitize
def test_control_characters_are_escaped_and_the_replay_command_still_runs():
    model = unary("Erf")
    model.graph.node[0].name = "a\x9b\u202e\uffff"
    paths = saved(unary("Tanh"), "a.onnx"), saved(model, "b\t%s.onnx")
    printed = run("check", *paths, "--junit", "out.xml", status=1).stdout
    assert r"a\u009b\u202e\uffff" in printed
    assert r"a\u009b\u202e\uffff" in ElementTree.parse("out.xml").find(".//failure").text
    assert subprocess.run(printed.partition("again ")[2].splitlines()[0], shell=True).returncode == 1


def get_reproducer_note(reference, candidate):
    return faults(twinrun.check(reference, candidate, reproducer="out"))[0].reproducer_note


def test_reproducer_holds_int8_weights_only_if_it_says_so():
    weights = np.random.default_rng(0).integers(-127, 127, (3, 16), dtype=np.int8)

    def make_model(values):
        nodes = [node("MatMulInteger", ["x", "w"], ["y"])]
        return graph(nodes, {"x": ("uint8", [2, 3])}, constants={"w": values})

    assert "part of your weights" in get_reproducer_note(make_model(weights), make_model(weights[::-1]))


def test_reproducer_declares_coefficients_in_attributes():
    def make_model(transform):
        attributes = {"coefficients": randn(8).tolist(), "intercepts": [0.1, 0.2], "classlabels_ints": [0, 1]}
        classifier = node(
            "LinearClassifier", ["x"], ["label", "y"], domain="ai.onnx.ml", post_transform=transform, **attributes
        )
        model = graph([classifier], {"x": [2, 4]})
        model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 3))
        return model

    assert "weights of yours inside those operators" in get_reproducer_note(make_model("NONE"), make_model("LOGISTIC"))
