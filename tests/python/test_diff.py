import base64
import io
import itertools
import json
import os
import resource
import struct
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from safetensors.numpy import save_file

import twinrun
from support import peak_mib, randn, refusal, report, run


def npy_bytes(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def as_polygraphy(tensors, path):
    def lazy(array):
        return {
            "values": {"array": base64.b64encode(npy_bytes(array)).decode(), "polygraphy_class": "ndarray"},
            "polygraphy_class": "LazyArray",
        }

    iteration = {"outputs": {name: lazy(array) for name, array in tensors.items()}, "runtime": 0.1, "runner_name": path}
    Path(path).write_text(json.dumps({"lst": [[path, [iteration]]], "polygraphy_class": "RunResults"}, indent=4))


def as_shards(tensors, path):
    os.mkdir(path)
    shards = {name: f"model-{k:05}-of-{len(tensors):05}.safetensors" for k, name in enumerate(tensors)}
    for name, shard in shards.items():
        save_file({name: tensors[name]}, f"{path}/{shard}")
    Path(path, "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    Path(path, "config.json").write_text("{}")


def as_files(save):
    def write(tensors, path):
        os.mkdir(path)
        for k, (name, array) in enumerate(tensors.items()):
            save(path, k, name, array)

    return write


FORMATS = {
    ".npz": lambda tensors, path: np.savez(path, **tensors),
    ".zip.npz": lambda tensors, path: np.savez_compressed(path, **tensors),
    ".safetensors": save_file,
    ".json": as_polygraphy,
    ".pt": lambda tensors, path: torch.save({name: torch.from_numpy(array) for name, array in tensors.items()}, path),
    "_shards": as_shards,
    "_npy": as_files(lambda path, k, name, array: np.save(f"{path}/{name}.npy", array)),
    "_data_set": as_files(
        lambda path, k, name, array: onnx.save_tensor(
            onnx.numpy_helper.from_array(array, name), f"{path}/output_{k}.pb"
        )
    ),
}


def test_every_pairing_of_formats():
    tensors = {
        "logits": randn(3, 5),
        "ids": np.arange(6).reshape(2, 3),
        "scalar": np.array(2.5, np.float16),
        "none": randn(0, 4),
    }
    wrong = tensors | {"ids": tensors["ids"] + np.eye(2, 3, 1, dtype=int)}
    for suffix, save in FORMATS.items():
        save(tensors, "right" + suffix)
        save(wrong, "wrong" + suffix)
    for first, second in itertools.product(FORMATS, repeat=2):
        assert twinrun.diff("right" + first, "right" + second).verdict == "same", (first, second)
        (finding,) = twinrun.diff("right" + first, "wrong" + second).findings
        assert [(output.name, output.mismatches) for output in finding.outputs] == [("ids", 2)]
    run("diff", "right.pt", "wrong.npz", status=1)


def test_directory_of_polygraphy_iterations_pairs_with_a_single_file():
    os.mkdir("outputs")
    for index in range(11):
        as_polygraphy({"y": randn(4, seed=index)}, f"outputs/{index:010}.json")
    iterations = [json.loads(path.read_text())["lst"][0][1][0] for path in sorted(Path("outputs").iterdir())]
    Path("outputs.json").write_text(json.dumps({"lst": [["runner", iterations]], "polygraphy_class": "RunResults"}))
    run("diff", "outputs.json", "outputs", status=0)
    as_polygraphy({"y": randn(4)}, f"outputs/{10:010}.json")
    assert [output.name for output in twinrun.diff("outputs.json", "outputs").findings[0].outputs] == ["10/y"]


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f2", "f4", "f8", "c8", "c16"])
@pytest.mark.parametrize(
    "stored",
    [np.asfortranarray, lambda array: array.astype(array.dtype.newbyteorder(">"))],
    ids=["fortran", "big-endian"],
)
@pytest.mark.sanitize
def test_order_of_axes_and_bytes(dtype, stored):
    array = (np.arange(24).reshape(2, 3, 4) % 5).astype(dtype)
    np.save("a.npy", array)
    np.save("b.npy", stored(array))
    run("diff", "a.npy", "b.npy", status=0)
    array[1, 2, 0] = 1
    np.save("b.npy", stored(array))
    assert report("diff", "a.npy", "b.npy", status=1)["findings"][0]["outputs"][0]["worst"][0]["index"] == [1, 2, 0]


@pytest.mark.sanitize
def test_raw_files():
    x = torch.randn(4, 6).bfloat16()
    safetensors.torch.save_file({"x": x}, "a.safetensors")
    x.float().numpy().astype(ml_dtypes.bfloat16).tofile("b.bin")
    run("diff", "a.safetensors", "b.bin", "--dtype", "bfloat16", status=0)
    assert (
        report("diff", "a.safetensors", "b.bin", "--dtype", "bfloat16", "--shape", "24", status=1)["findings"][0][
            "kind"
        ]
        == "shape"
    )
    assert "--dtype" in refusal("diff", "a.safetensors", "b.bin")
    assert "holds 48 bytes" in refusal("diff", "a.safetensors", "b.bin", "--dtype", "float32")


def test_tensor_on_one_side_is_a_difference():
    np.savez("a.npz", x=randn(4), y=randn(5))
    np.savez("b.npz", x=randn(4))
    for files in (("a.npz", "b.npz"), ("b.npz", "a.npz")):
        assert '"y" is only in a.npz' in run("diff", *files, "--by-value", status=1).stdout


@pytest.mark.sanitize
def test_other_names_and_layouts_are_offered_and_not_assumed():
    first, second = randn(1, 3, 4, 5), randn(1, 3, 4, 5, seed=1)
    np.savez("a.npz", first=first, second=second)
    np.savez("b.npz", out0=second.transpose(0, 2, 3, 1), out1=first)
    assert 'by value it is the other side\'s "out1"' in run("diff", "a.npz", "b.npz", status=1).stdout
    assert "(0, 2, 3, 1)" in run("diff", "a.npz", "b.npz", "--by-value", status=0).stdout
    np.savez("b.npz", out0=second.transpose(0, 2, 3, 1) * np.float32(1.001), out1=first)
    assert [output.name for output in twinrun.diff("a.npz", "b.npz", by_value=True).findings[0].outputs] == ["second"]


def test_transposed_square_is_recognised():
    np.save("a.npy", randn(8, 8))
    np.save("b.npy", randn(8, 8).T.copy())
    assert "axes in the order (1, 0)" in run("diff", "a.npy", "b.npy", status=1).stdout


def test_layer_dump_shows_where_the_error_first_jumps():
    layers = {f"layer{k}": randn(64, seed=k) for k in range(12)}
    save_file(layers, "a.safetensors")
    save_file(
        {name: array * np.float32(1 + (2e-7 if k < 9 else 1e-3 * k)) for k, (name, array) in enumerate(layers.items())},
        "b.safetensors",
    )
    (finding,) = twinrun.diff("a.safetensors", "b.safetensors").findings
    assert [culprit.node for culprit in finding.culprits] == ["layer9"]
    assert len(finding.outputs) == 3


@pytest.mark.sanitize
def test_options_and_inconclusive_results():
    np.savez("a.npz", x=np.array([1, np.nan], "f4"))
    np.savez("b.npz", x=np.array([1.01, np.nan], "f8"))
    assert twinrun.diff("a.npz", "b.npz").findings[0].kind == "dtype"
    run("diff", "a.npz", "b.npz", "--ignore-dtype", "--rtol", "x=0.02", status=1)
    run("diff", "a.npz", "b.npz", "--ignore-dtype", "--rtol", "x=0.02", "--equal-nan", status=0)
    np.save("tiny.npy", randn(8) * np.float32(1e-9))
    np.save("zero.npy", np.zeros(8, "f4"))
    run("diff", "tiny.npy", "zero.npy", status=3)
    os.mkdir("empty")
    run("diff", "empty", "empty", status=3)


def test_memory_does_not_grow_with_the_files():
    save_file(
        {"big": np.ones(96 << 20, np.float32), **{f"small{k}": np.ones(1 << 14, np.float32) for k in range(2000)}},
        "a.safetensors",
    )
    assert peak_mib("diff", "a.safetensors", "a.safetensors") < 100


def test_memory_does_not_grow_with_a_polygraphy_file():
    as_polygraphy({f"y{index}": np.ones(1 << 16, np.float32) for index in range(500)}, "a.json")
    assert peak_mib("diff", "a.json", "a.json") < 100


def safetensors_bytes(entries, size):
    header = json.dumps(entries).encode()
    return struct.pack("<Q", len(header)) + header + bytes(size)


def entry(shape, start, end):
    return {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}


def bomb():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive, archive.open("x.npy", "w") as member:
        for _ in range(48):
            member.write(bytes(1 << 24))
    return file.getvalue()


class Payload:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def pickled():
    file = io.BytesIO()
    torch.save({"x": Payload()}, file)
    return file.getvalue()


BAD_FILES = {
    "cut.npy": (lambda: npy_bytes(randn(100))[:-8], "but it holds 392"),
    "lying.npy": (
        lambda: npy_bytes(randn(100)).replace(b"(100,), }" + b" " * 12, b"(100000000000000,), }"),
        "but it holds 400",
    ),
    "objects.npy": (lambda: npy_bytes(np.array([Payload()])), "never loaded"),
    "cut.npz": (lambda: bomb()[:1000], "not a whole zip"),
    "bomb.npz": (bomb, "expands to over"),
    "overlap.safetensors": (lambda: safetensors_bytes({"a": entry([2], 0, 8), "b": entry([2], 4, 12)}, 12), "overlap"),
    "lying.safetensors": (lambda: safetensors_bytes({"a": entry([1 << 40], 0, 8)}, 8), "holds 8 bytes"),
    "overflow.safetensors": (lambda: safetensors_bytes({"a": entry([1 << 62, 4], 0, 0)}, 0), "no tensor can have"),
    "cut.safetensors": (lambda: safetensors_bytes({"a": entry([4], 0, 16)}, 8), "truncated"),
    "header.safetensors": (lambda: struct.pack("<Q", 1 << 60) + b"{}", "header's length"),
    "typed.safetensors": (lambda: safetensors_bytes({"a": entry("wide", 0, 0)}, 0), "wrong type"),
    "deep.json": (lambda: b"[" * 1_000_000 + b"]" * 1_000_000, "nested over"),
    "other.json": (lambda: b'{"a": 1}', "neither Polygraphy"),
    "escape.safetensors.index.json": (
        lambda: b'{"weight_map": {"a": "../a.safetensors"}}',
        "not a safetensors file in its directory",
    ),
    "text.pb": (lambda: b"hello, world", "cannot read"),
    "code.pt": (pickled, "never unpickled"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_bad_file_is_refused_under_a_memory_cap(name):
    content, words = BAD_FILES[name]
    Path(name).write_bytes(content())
    cap = 4 << 30 if name.endswith(".pt") else 256 << 20  # PyTorch itself needs more.
    message = refusal("diff", name, name, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap)))
    assert name in message
    assert words in message
    assert not Path("unpickled").exists()
