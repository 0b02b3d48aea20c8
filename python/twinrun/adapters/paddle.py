"""Runs and converts Paddle models."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy
import paddle

from .._core import Tensor, UsageError, cotangent
from .._example import Example
from .._trees import tensors_in
from .._values import to_numpy
from .base import Call, Model, RefusedError, Setting, UnavailableError, quiet, require
from .layers import LayeredModel, LayerGraph, ObservedGraph


def adapt(subject: Any, setting: Setting) -> Model:
    is_layer = isinstance(getattr(subject, "__self__", subject), paddle.nn.Layer)
    model = PaddleModel(copy.deepcopy(subject) if is_layer and not _is_static(subject) else subject, setting)
    if model.function is subject:
        setting.cleanup.callback(model.reset)
    return model


def load(path: Path, setting: Setting) -> tuple[Model, None]:
    return Predictor(path, setting, None, optimize=True), None


def _is_static(layer: Any) -> bool:
    return isinstance(layer, paddle.jit.TranslatedLayer) or hasattr(
        getattr(layer, "forward", layer), "concrete_program_specify_input_spec"
    )


class PaddleModel(LayeredModel):
    framework = "paddle"
    package = paddle
    layer_type = paddle.nn.Layer

    def __init__(self, function: Any, setting: Setting, example: Example | None = None) -> None:
        super().__init__(function, setting, example)
        # Paddle keeps a batch norm's statistics among the parameters, as ones that are not trained.
        state = (
            t for root in self.roots for t in (*root.buffers(), *(p for p in root.parameters() if p.stop_gradient))
        )
        self._state = [(tensor, tensor.clone()) for tensor in state]

    def named_layers(self, root: Any) -> Iterator[tuple[str, Any]]:
        yield from root.named_sublayers(include_self=True)

    def own_weights(self, layer: Any) -> dict[str, Any]:
        return dict(layer.state_dict(include_sublayers=False))

    def add_hooks(self, layer: Any, before: Callable[..., None], after: Callable[..., None]) -> Sequence[Any]:
        return (
            layer.register_forward_pre_hook(lambda own, args: before(own, args, {})),
            layer.register_forward_post_hook(lambda own, args, result: after(own, args, {}, result)),
        )

    def native(self, tensor: Tensor, like: Any = None) -> Any:
        place = next((p.place for root in self.roots for p in root.parameters()[:1]), None)
        array = to_numpy(tensor)
        return paddle.to_tensor(array.view("uint16") if tensor.dtype == "bfloat16" else array, place=place)

    def detached(self, leaf: Any) -> Any:
        return leaf.detach().cpu().clone() if isinstance(leaf, paddle.Tensor) else super().detached(leaf)

    def reset(self) -> None:
        for tensor, content in self._state:
            paddle.assign(content, tensor)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with super().running(), paddle.set_grad_enabled(self.setting.gradients or self.setting.through is not None):
            yield

    def move_to(self, device: str) -> None:
        try:
            for root in self.roots:
                root.to(device=device.lower())
        except (ValueError, RuntimeError, AssertionError) as error:
            raise UnavailableError(f"Paddle has no device {device} here: {error}") from None

    def with_gradients(self, tensors: Sequence[Any]) -> Any:
        leaves = {k: tensor for k, tensor in enumerate(tensors) if tensor.is_floating_point()}
        for tensor in leaves.values():
            tensor.stop_gradient = False
        named = {name: p for root in self.roots for name, p in root.named_parameters() if not p.stop_gradient}
        outputs = self.call(tensors)
        ends = [tensor for tensor in tensors_in(outputs) if not tensor.stop_gradient]
        weights = [self.native(cotangent(end.shape, k)).astype(end.dtype) for k, end in enumerate(ends)]
        paddle.autograd.backward(ends, weights)
        gradients = {name: p.grad.clone() for name, p in named.items() if p.grad is not None}
        for parameter in named.values():
            parameter.clear_gradient(False)
        inputs = {k: paddle.zeros_like(tensor) if tensor.grad is None else tensor.grad for k, tensor in leaves.items()}
        return self.gradient_tree(outputs, inputs, gradients)

    def create_float64_model(self) -> Model | None:
        if not isinstance(self.function, paddle.nn.Layer) or _is_static(self.function):
            return None
        self.reset()
        return _Wide(copy.deepcopy(self.function).to(dtype="float64"), self.setting, self._example)

    def record(self, call: Call, fine: bool) -> LayerGraph | None:
        return None if _is_static(self.function) else super().record(call, fine)

    def convert(self, target: str, example: Sequence[Tensor] | None, device: str) -> Model:
        given = self.example_for(example)
        self.reset()
        subject = copy.deepcopy(self.function)  # to_static changes a layer in place.
        if device:
            PaddleModel(subject, self.setting).move_to(device)
        with quiet():
            if target == "paddlefx":
                require("paddlefx")
                import paddlefx

                traced = paddlefx.symbolic_trace(subject)
                traced.training = self.describe()["training"]
                return PaddleModel(traced, self.setting, given)
            specs = [
                paddle.static.InputSpec(
                    [None if k in axes else size for k, size in enumerate(tensor.shape)], tensor.dtype, f"x{number}"
                )
                for number, (tensor, axes) in enumerate(zip(given.tensors, given.axis_names(), strict=True))
            ]
            spec = None if given.kwargs else list(given.fill(specs)[0])
            static = paddle.jit.to_static(subject, input_spec=spec, full_graph=True, backend=None)
            converted = PaddleModel(static, self.setting, given)
            converted.roots = converted.roots or self.roots
            with converted.running():
                static(*given.args, **given.kwargs)  # It converts on its first call.
            converted.reset()
            if target == "paddle-static":
                return converted
            if self.describe()["training"]:
                raise RuntimeError("Paddle Inference runs a model in eval mode. Call eval() on it first")
            path = self.setting.directory() / "model"
            paddle.jit.save(static, str(path))
        saved = next(file for file in (path.with_suffix(".json"), path.with_suffix(".pdmodel")) if file.exists())
        return Predictor(
            saved, self.setting, Example(given.tensors), optimize=target == "paddle-inference", device=device
        )


class _Wide(PaddleModel):
    def native(self, tensor: Tensor, like: Any = None) -> Any:
        result = super().native(tensor, like)
        return result.astype("float64") if result.is_floating_point() else result


class Predictor(Model):
    """A saved program, run by Paddle Inference."""

    framework = "paddle program"

    def __init__(self, path: Path, setting: Setting, example: Example | None, optimize: bool, device: str = "") -> None:
        super().__init__(None, setting, example)
        self.path, self.optimize = path, optimize
        self.parameters = path.with_suffix(".pdiparams")
        try:
            self.program = paddle.jit.load(str(path.with_suffix(""))).program()
        except Exception as error:
            raise UsageError(f"cannot read {path} as a program saved by paddle.jit.save: {error}") from None
        self.move_to(device or "cpu")

    def move_to(self, device: str) -> None:
        config = paddle.inference.Config(str(self.path), str(self.parameters) if self.parameters.exists() else "")
        config.disable_glog_info()
        config.switch_ir_optim(self.optimize)
        if not self.optimize:
            config.disable_onednn()
        if device.lower() == "gpu" and paddle.device.cuda.device_count():
            config.enable_use_gpu(256, 0)
        elif device.lower() != "cpu":
            raise UnavailableError(f"Paddle has no device {device} here")
        self.predictor = paddle.inference.create_predictor(config)

    @functools.cached_property
    def _operators(self) -> list[Any]:
        return list(self.program.global_block().ops) if self.path.suffix == ".json" else []

    @functools.cached_property
    def _declared(self) -> list[dict[str, Any]]:
        names = self.predictor.get_input_names()
        found = {op.attrs()["name"]: op.result(0) for op in self._operators if op.name() == "pd_op.data"}
        return [
            {
                "name": name,
                "dtype": found[name].dtype.name.lower(),
                "axes": [{"size": size} for size in found[name].shape],
            }
            for name in names
            if name in found
        ]

    def describe(self) -> dict[str, Any]:
        return super().describe() | {
            "runtime": "paddle inference",
            "version": paddle.__version__,
            "location": str(Path(paddle.__file__).parent),
            "flat_outputs": True,
            "shares_random_state": False,
            "inputs": self._declared,
        }

    def weights(self) -> Any:
        return [file.read_bytes() for file in (self.path, self.parameters) if file.exists()]

    def create_float64_model(self) -> None:
        return None

    def call(self, tensors: Sequence[Any]) -> Any:
        if self.setting.through:
            raise UnavailableError("a saved program cannot be called through a function")
        for array, declared in zip(tensors, self._declared, strict=False):
            axes = [axis["size"] for axis in declared["axes"]]
            if len(axes) != array.ndim or any(
                size not in (-1, given) for size, given in zip(axes, array.shape, strict=True)
            ):
                raise RefusedError(
                    f'its input "{declared["name"]}" is declared as {["?" if size < 0 else size for size in axes]}'
                )
        results = self.predictor.run([paddle.to_tensor(array) for array in tensors])
        return {str(k): numpy.array(result) for k, result in enumerate(results)}

    def record(self, call: Call, fine: bool) -> "_ProgramGraph | None":
        return _ProgramGraph(self, self.natives(call["inputs"])) if self._operators and not self._example else None


class _ProgramGraph(ObservedGraph):
    """The operators of a saved program, with the value of each from one run without its passes."""

    def __init__(self, model: Predictor, arrays: list[Any]) -> None:
        with paddle.pir_utils.IrGuard(), paddle.static.scope_guard(paddle.static.Scope()), quiet():
            executor = paddle.static.Executor(paddle.CPUPlace())
            program, names, results = paddle.static.load_inference_model(str(model.path.with_suffix("")), executor)
            for op in [op for op in program.global_block().ops if op.name() == "pd_op.fetch"]:
                program.global_block().remove_op(op)  # Their numbers would clash with those of the fetches below.
            numbers = paddle.autograd.backward_utils.ValueDict()
            self.value_infos = []
            self.nodes = []
            self._fetched: list[int] = []
            inputs = {}
            fetches: list[Any] = []
            for op in program.global_block().ops:
                if not op.num_results():
                    continue
                value = op.result(0)
                sources = [numbers[source] for source in op.operands_source() if source in numbers]
                if op.name() != "pd_op.data" and not sources:
                    continue  # A weight, or computed from weights alone.
                numbers[value] = number = len(self.value_infos)
                self.value_infos.append({"name": ""})
                if op.name() == "pd_op.data":
                    inputs[op.attrs()["name"]] = number
                    continue
                settings = {key: item for key, item in op.attrs().items() if type(item) is float}
                scope = op.attrs().get("struct_name", "").strip("/")
                name = op.name().partition(".")[2].rstrip("_")
                self.nodes.append(
                    {
                        "op": name,
                        "name": f"{name}_{len(self.nodes)}",
                        "call": "",
                        "module": scope,
                        "source": "",
                        "attributes": settings,
                        "inputs": sources,
                        "outputs": [number],
                    }
                )
                self._fetched.append(len(fetches) if value.is_dense_tensor_type() else -1)
                fetches += [value] if value.is_dense_tensor_type() else []
            self.inputs = [inputs[name] for name in names]
            self.outputs = {str(k): numbers[result] for k, result in enumerate(results)}
            self._values = executor.run(program, feed=dict(zip(names, arrays, strict=True)), fetch_list=fetches)

    def replay(self, node: int, inputs: Any) -> list[Any]:
        return [self._values[self._fetched[node]] if self._fetched[node] >= 0 else None]
