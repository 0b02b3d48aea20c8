"""Each conversion, as its documentation has users write it. Reproducers hold a copy: it needs only torch."""

import io
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch

# torch 2.16 no longer exports these from torch.jit, though it still has the modules that define them.
from torch.jit._freeze import freeze, optimize_for_inference
from torch.jit._script import script
from torch.jit._serialization import save
from torch.jit._trace import trace

Tensors = tuple[torch.Tensor, ...]
Axes = list[dict[int, str]]


def convert(
    target: str, model: Any, args: tuple[Any, ...], names: list[str], axes: Axes, directory: Path | None = None
) -> Any:
    """A callable, or a saved model as bytes or a path. `names` and `axes` are those of the tensors in `args`."""
    name, _, variant = target.partition(":")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if name == "script":
            return script(model)
        if name == "freeze":
            frozen = freeze(script(model))
            return frozen if variant else optimize_for_inference(frozen)
        if name == "trace":
            return trace(model, args, check_trace=False, strict=False)
        if name == "static-runtime":
            return _script_file(model)
        if name == "openvino":
            return _export_openvino(model, args, names, axes, Path(directory or ".") / "model.xml")
        if name == "fx":
            return torch.fx.symbolic_trace(model)
        if name == "compile":
            return _compile(model, variant or "inductor", any(axes))
        if name == "onnx-legacy":
            return _export_legacy(model, args, names, axes, directory)
        if name == "onnx":
            return _export_onnx(model, args, names, axes, directory)
        exported = torch.export.export(model, args, dynamic_shapes=_shapes(model, args, axes))
        return exported if name == "export" else _package(exported)


def _shapes(model: Any, args: Tensors, axes: Axes) -> Any:
    if not any(axes):
        return None
    shapes = torch.export.ShapesCollection()
    for tensor, named in zip(args, axes, strict=True):
        # An axis of size 0 or 1 is always specialised, and DYNAMIC would make that an error.
        shapes[tensor] = {k: torch.export.Dim.DYNAMIC if tensor.shape[k] > 1 else torch.export.Dim.AUTO for k in named}
    return shapes.dynamic_shapes(model, args)


def _compile(model: Any, backend: str, dynamic: bool) -> Any:
    # With this option, the compiled code draws the random numbers that eager does.
    options = {"fallback_random": True} if backend == "inductor" else None
    return torch.compile(model, backend=backend, dynamic=dynamic, options=options)  # type: ignore[arg-type]


def _script_file(model: Any) -> bytes:
    file = io.BytesIO()
    save(script(model), file)
    return file.getvalue()


def _export_openvino(model: Any, args: Tensors, names: list[str], axes: Axes, path: Path) -> Path:
    # Unless this package is out of its reach, OpenVINO reports each import and conversion over the network.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    shapes = [
        [-1 if k in named else size for k, size in enumerate(t.shape)] for t, named in zip(args, axes, strict=True)
    ]
    # Its own tracing has a self-check, which PyTorch's attention layers fail.
    traced = trace(model, args, check_trace=False, strict=False)
    converted = openvino.convert_model(traced, example_input=args, input=[openvino.PartialShape(s) for s in shapes])
    for port, name in zip(converted.inputs, names, strict=False):
        port.get_tensor().set_names({name})
    openvino.save_model(converted, path, compress_to_fp16=False)
    return path


def _package(exported: Any) -> Any:
    import torch._inductor

    with tempfile.TemporaryDirectory() as directory:
        path = torch._inductor.aoti_compile_and_package(exported, package_path=f"{directory}/model.pt2")
        return torch._inductor.aoti_load_package(path)


def _export_onnx(model: Any, args: Tensors, names: list[str], axes: Axes, directory: Path | None) -> bytes:
    program = torch.onnx.export(
        model, args, dynamo=True, verbose=False, input_names=names, dynamic_shapes=_shapes(model, args, axes)
    )
    assert program is not None
    if directory is None:
        return bytes(program.model_proto.SerializeToString())
    program.save(directory / "model.onnx", external_data=True)
    return (directory / "model.onnx").read_bytes()


def _export_legacy(model: Any, args: Tensors, names: list[str], axes: Axes, directory: Path | None) -> bytes:
    dynamic = {
        name: {k: label or f"{name}_{k}" for k, label in named.items()}
        for name, named in zip(names, axes, strict=True)
        if named
    }
    file: Any = io.BytesIO() if directory is None else str(directory / "model.onnx")
    torch.onnx.export(model, args, file, dynamo=False, input_names=names, dynamic_axes=dynamic or None)
    return bytes(file.getvalue()) if directory is None else Path(file).read_bytes()
