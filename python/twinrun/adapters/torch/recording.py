"""Lists the operators of one call, and runs any of them again on other values."""

import collections
import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from ..._core import Tensor
from ..._trees import map_results
from ..base import Model
from ..references import list_numbers
from .device import get_random_state, set_random_state
from .kernel_detector import KernelDetector
from .modes import DispatchMode
from .values import ValueTable, is_plain, list_tensors

_LIBRARY_DIRECTORIES = (str(Path(torch.__file__).parent), str(Path(__file__).parents[2]), "<")
_SCALARS = (bool, int, float, str)


@dataclasses.dataclass
class Operand:
    """Stands for the node's input of this number among an operator's arguments."""

    number: int
    device: torch.device
    is_written: bool = False


@dataclasses.dataclass
class Action:
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    random_state: tuple[torch.Tensor, torch.device] | None = None


def _map(change: Callable[[Any], Any], kind: type, value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_map(change, kind, item) for item in value]
    return change(value) if isinstance(value, kind) else value


def _results(returned: Any, written: list[torch.Tensor]) -> list[torch.Tensor]:
    results = list_tensors(returned)
    return results + [tensor for tensor in written if not any(tensor is result for result in results)]


def _is_setting(value: Any) -> bool:
    return (
        all(isinstance(item, _SCALARS) for item in value)
        if isinstance(value, (list, tuple))
        else isinstance(value, _SCALARS)
    )


class _Calls(TorchFunctionMode):
    """Notes which function the user called. Its presence also turns off the fused paths of attention layers."""

    name = ""
    has_exported_values = False  # To another library, such as NumPy.

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.name = getattr(func, "__name__", "").partition(".")[0].strip("_")
        self.has_exported_values |= self.name in ("numpy", "array", "dlpack")
        try:
            return func(*args, **(kwargs or {}))
        finally:
            self.name = ""


class Recording:
    def __init__(
        self,
        model: Model,
        modules: Sequence[torch.nn.Module],
        named_modules: Iterable[tuple[str, torch.nn.Module]],
        tensors: list[torch.Tensor],
        fine: bool,
    ) -> None:
        """`modules` are the model's outermost ones, and `named_modules` those whose values the other side may share."""
        self.model = model
        self.nodes: list[dict[str, Any]] = []
        self.actions: list[Action] = []
        self.device = tensors[0].device if tensors else torch.device("cpu")
        self.module_values: dict[str, int] = {}
        self._module_call_counts: collections.Counter[str] = collections.Counter()
        self._dequantized: dict[int, torch.Tensor] = {}  # The value table keeps the quantized tensors alive.
        self._kernel_detector = KernelDetector(tensors)
        self._calls = _Calls()
        self._can_replay = True
        self._paths = {id(module): path for root in modules for path, module in root.named_modules()}
        self._codes: dict[CodeType, Any] = {}
        names = {id(t): name for root in modules for name, t in (*root.named_parameters(), *root.named_buffers())}
        self.values = ValueTable(names, self._add_write)
        self.inputs = [self.values.new(tensor) for tensor in tensors]
        with model.running(), contextlib.ExitStack() as modes:
            if fine:
                modes.enter_context(sdpa_kernel(SDPBackend.MATH))
                modes.enter_context(self._calls)
                self._add_module_hooks(named_modules, modes)
            modes.enter_context(DispatchMode(self._observe))
            returned = model.compute(tensors)
        read = self.values.read
        self.outputs = map_results(
            lambda leaf: read(leaf) if isinstance(leaf, torch.Tensor) else self.values.constant(leaf), returned
        )
        self.inputs_after = [read(tensor) for tensor in tensors]
        self.calls_opaque_kernel = self._kernel_detector.conclude() or not self._can_replay

    def _add_module_hooks(
        self, named_modules: Iterable[tuple[str, torch.nn.Module]], cleanup: contextlib.ExitStack
    ) -> None:
        for path, module in named_modules:
            if path and not isinstance(module, torch.jit.ScriptModule):
                add_inputs, add_outputs = (
                    functools.partial(self._add_module_values, f"{path}:{side}") for side in ("input", "output")
                )
                cleanup.enter_context(module.register_forward_pre_hook(add_inputs, prepend=True, with_kwargs=True))
                cleanup.enter_context(module.register_forward_hook(add_outputs))

    def _add_module_values(self, key: str, module: torch.nn.Module, args: Any, other: Any) -> None:
        """`other` is the keyword arguments before a call, and the result after it."""
        call_index = self._module_call_counts[key]
        self._module_call_counts[key] += 1
        groups = dict(other) if isinstance(other, dict) else {"": other}
        if key.endswith(":input"):
            groups[""] = args
        with torch._C.DisableTorchFunction():
            for name, group in groups.items():
                for k, tensor in enumerate(list_tensors(group)):
                    if tensor.is_quantized:
                        if id(tensor) not in self._dequantized:
                            self._dequantized[id(tensor)] = tensor.dequantize()
                        tensor = self._dequantized[id(tensor)]
                    if tensor.is_floating_point():
                        suffix = "".join(f".{part}" for part in (name, k) if part) + (
                            f"#{call_index + 1}" if call_index else ""
                        )
                        self.module_values[key + suffix] = self.values.read(tensor)

    def describe(self) -> dict[str, Any]:
        return {
            "values": self.values.value_infos,
            "nodes": self.nodes,
            "inputs": self.inputs,
            "inputs_after": self.inputs_after,
            "outputs": self.outputs,
            "literals": list_numbers([*self._codes, *self._codes.values()]),
            "module_values": self.module_values,
            "can_replay": self._can_replay,
            "calls_opaque_kernel": self.calls_opaque_kernel,
        }

    def constant(self, value_id: int) -> torch.Tensor | None:
        tensor = self.values.kept.get(value_id)
        return tensor if tensor is not None and is_plain(tensor) else None

    def replay(self, node: int, inputs: list[Tensor | None]) -> list[torch.Tensor | None]:
        action, value_ids = self.actions[node], self.nodes[node]["inputs"]
        written: list[torch.Tensor] = []

        def operand(place: Operand) -> torch.Tensor:
            given = inputs[place.number]
            tensor = self.values.kept[value_ids[place.number]] if given is None else torch.from_dlpack(given.dlpack())
            tensor = tensor.to(place.device)
            if place.is_written:
                written.append(tensor := tensor.clone())
            return tensor

        if action.random_state is not None:
            set_random_state(*action.random_state)
        function = (
            torch.ops.aten.reshape
            if self.nodes[node]["op"] in ("view", "_unsafe_view") and isinstance(action.args[1], list)
            else action.function
        )
        with torch.no_grad():
            returned = function(
                *_map(operand, Operand, action.args), **{k: _map(operand, Operand, v) for k, v in action.kwargs.items()}
            )
        return [tensor if is_plain(tensor) else None for tensor in _results(returned, written)]

    def _observe(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        inputs: list[int] = []
        written: list[torch.Tensor] = []
        changes_values = torch.Tag.inplace_view not in func.tags
        schema = func._schema.arguments
        given = dict(zip((argument.name for argument in schema), args, strict=False)) | kwargs
        writes = {argument.name for argument in schema if argument.alias_info and argument.alias_info.is_write}

        def operands(name: str) -> Any:
            def operand(tensor: torch.Tensor) -> Operand:
                inputs.append(self.values.read(tensor))
                if name in writes:
                    written.append(tensor)
                return Operand(len(inputs) - 1, tensor.device, name in writes)

            return _map(operand, torch.Tensor, given[name])

        action = Action(
            func,
            [operands(argument.name) for argument in schema[: len(args)]],
            {name: operands(name) for name in kwargs},
        )
        if torch.Tag.nondeterministic_seeded in func.tags:
            device = torch.device(kwargs.get("device") or next((t.device for t in list_tensors(args)), "cpu"))
            action.random_state = get_random_state(device), device
        returned = func(*args, **kwargs)

        origin = self._origin(sys._getframe())
        outputs = [
            self.values.written(tensor, origin)
            if changes_values and any(tensor is other for other in written)
            else self.values.new(tensor)
            for tensor in _results(returned, written)
        ]
        self._kernel_detector.observe(func, args, returned, written)
        # What comes back from another library looks like a constant, and may depend on the inputs.
        if self._calls.has_exported_values and func is torch.ops.aten.lift_fresh.default:
            self._can_replay &= not returned.is_floating_point()
        settings = {argument.name: argument.default_value for argument in schema} | given
        attributes = {name: value for name, value in settings.items() if _is_setting(value)}
        self.nodes.append(
            {
                "op": func.overloadpacket.__name__,
                "attributes": attributes,
                "inputs": inputs,
                "outputs": outputs,
                **origin,
            }
        )
        self.actions.append(action)
        return returned

    def _add_write(
        self,
        function: Callable[..., Any],
        device: torch.device,
        inputs: list[int],
        outputs: list[int],
        origin: dict[str, Any],
    ) -> None:
        self.nodes.append({"op": "write", "attributes": {}, "inputs": inputs, "outputs": outputs, **origin})
        self.actions.append(Action(function, [Operand(0, device), Operand(1, device)], {}))

    def _origin(self, frame: FrameType | None) -> dict[str, Any]:
        """The innermost module, and the innermost line that is not PyTorch's or ours."""
        module = source = None
        while frame and frame.f_code is not Recording.__init__.__code__ and (module is None or source is None):
            code = frame.f_code
            owner = frame.f_locals.get("self") if code.co_varnames[:1] == ("self",) else None
            if module is None:
                module = self._paths.get(id(owner))
            if source is None and not code.co_filename.startswith(_LIBRARY_DIRECTORIES):
                source = f"{code.co_filename}:{frame.f_lineno}"
                self._codes.setdefault(code, owner)
            frame = frame.f_back
        return {"call": self._calls.name, "module": module or "", "source": source or ""}
