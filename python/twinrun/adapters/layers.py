"""Watches a model's layers through their hooks, for frameworks whose operators cannot be listed."""

import contextlib
import dataclasses
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from .._core import view
from .._example import Example
from .._trees import map_results, tensors_in
from .base import Call, Model, Setting
from .references import referred_to


class LayeredModel(Model):
    """What the adapter of such a framework says about its layers."""

    package: Any
    layer_type: type
    forward = "forward"

    def __init__(self, function: Any, setting: Setting, example: Example | None = None) -> None:
        super().__init__(function, setting, example)
        self.roots = referred_to(function, self.layer_type)

    def named_layers(self, root: Any) -> Iterator[tuple[str, Any]]:
        raise NotImplementedError

    def own_weights(self, layer: Any) -> dict[str, Any]:
        raise NotImplementedError

    def add_hooks(self, layer: Any, before: Callable[..., None], after: Callable[..., None]) -> Sequence[Any]:
        """Both hooks get the layer, its args and its kwargs, and `after` its result. Returns their handles."""
        raise NotImplementedError

    def layers(self) -> list[tuple[str, Any]]:
        return [named for root in self.roots for named in self.named_layers(root)]

    def describe(self) -> dict[str, Any]:
        return super().describe() | {
            "runtime": self.framework,
            "version": self.package.__version__,
            "location": str(Path(self.package.__file__).parent),
            "training": any(root.training for root in self.roots),
        }

    def signature_source(self) -> Any:
        return getattr(self.function, self.forward, self.function)

    def weights(self) -> Any:
        return [self.own_weights(layer) for _, layer in self.layers()]

    def layer_calls(self, call: Call) -> "Calls | None":
        return Calls(self, self.prepare(call)) if self.roots else None

    def record(self, call: Call, fine: bool) -> Any:
        calls = None if self.setting.gradients else self.layer_calls(call)
        return calls and LayerGraph(calls)


@dataclasses.dataclass
class LayerCall:
    layer: Any
    path: str
    source: str  # The line that called it.
    parent: int
    example: Example  # Copies of its arguments.
    inputs: list[Any]  # The tensors themselves, which tell who made them.
    outputs: list[Any] = dataclasses.field(default_factory=list)
    values: list[Any] = dataclasses.field(default_factory=list)  # Copies of the outputs.
    is_leaf: bool = True


class Calls:
    """Each call of a layer during one call of the model, in the order they begin. The first is the model's own."""

    def __init__(self, model: LayeredModel, tensors: list[Any]) -> None:
        self.model = model
        self._library = (str(Path(model.package.__file__).parent), str(Path(__file__).parents[1]))
        self._paths = {id(layer): path for path, layer in model.layers()}
        self._open: list[int] = []
        self.calls: list[LayerCall] = []
        self._begin(model.function, *model.arguments(tensors))
        with model.running(), contextlib.ExitStack() as hooks:
            for layer in {id(layer): layer for _, layer in model.layers() if layer is not model.function}.values():
                for handle in model.add_hooks(layer, self._begin, self._end):
                    hooks.callback(handle.remove)
            self.returned = model.call(tensors)
        self._end(model.function, (), {}, self.returned)

    def _begin(self, layer: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        frame = sys._getframe()
        while frame.f_back and frame.f_code.co_filename.startswith(self._library):
            frame = frame.f_back
        given = Example(args, kwargs)
        copies = given.with_tensors([self.model.detached(tensor) for tensor in given.tensors])
        parent = self._open[-1] if self._open else -1
        if self._open:
            self.calls[parent].is_leaf = False
        source = f"{frame.f_code.co_filename}:{frame.f_lineno}" if self._is_inside(frame) else ""
        self._open.append(len(self.calls))
        self.calls.append(LayerCall(layer, self._paths.get(id(layer), ""), source, parent, copies, given.tensors))

    def _is_inside(self, frame: Any) -> bool:
        """Whether a frame is the model's own, and not that of whoever asked for the check."""
        while frame and frame.f_code is not Calls.__init__.__code__:
            frame = frame.f_back
        return frame is not None

    def _end(self, layer: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        call = self.calls[self._open.pop()]
        call.outputs = tensors_in(result)
        call.values = [self.model.detached(tensor) for tensor in call.outputs]

    def definition(self, call: LayerCall) -> str:
        """Where a layer's code is, if that is the user's; and otherwise the line that called it."""
        code = getattr(inspect.unwrap(getattr(call.layer, self.model.forward, call.layer)), "__code__", None)
        return (
            call.source
            if code is None or code.co_filename.startswith(self._library)
            else f"{code.co_filename}:{code.co_firstlineno}"
        )

    def describe(self) -> list[dict[str, Any]]:
        return [
            {"op": _name(call.layer), "module": call.path, "source": self.definition(call), "parent": call.parent}
            for call in self.calls
        ]

    def part(self, number: int) -> Model:
        call = self.calls[number]
        example = call.example.with_tensors([self.model.native(view(tensor)) for tensor in call.example.tensors])
        return type(self.model)(call.layer, self.model.setting, example)


def _name(layer: Any) -> str:
    return str(getattr(layer, "__name__", type(layer).__name__))


class ObservedGraph:
    """Nodes that cannot run again: each gives what it gave in the call that was watched."""

    value_infos: list[dict[str, Any]]
    nodes: list[dict[str, Any]]
    inputs: list[int]
    outputs: Any

    def describe(self) -> dict[str, Any]:
        return {
            "values": self.value_infos,
            "nodes": self.nodes,
            "inputs": self.inputs,
            "outputs": self.outputs,
            "can_replay": False,
        }

    def constant(self, value_id: int) -> None:
        return None


class LayerGraph(ObservedGraph):
    """The innermost calls as nodes. A tensor that none of them made comes from a node for the code between them."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self.value_infos = []
        self.nodes = []
        self._results: list[list[Any]] = []
        self._values: dict[int, Any] = {}
        self._numbers: dict[int, int] = {}
        self._unread: list[int] = []
        root = calls.calls[0]
        self.inputs = [
            self._value_id(tensor, copy) for tensor, copy in zip(root.inputs, root.example.tensors, strict=True)
        ]
        self._latest = self.inputs
        waiting: list[LayerCall] = []
        for call in calls.calls:
            while waiting and waiting[-1] is not calls.calls[call.parent]:
                self._finish(waiting.pop())
            self._start(call)
            waiting.append(call)
        for call in reversed(waiting):
            self._finish(call)
        self.outputs = map_results(
            lambda leaf: self._numbers.get(id(leaf), 0) if tensors_in(leaf) else self._constant("", leaf),
            calls.returned,
        )

    def _value_id(self, tensor: Any, copy: Any) -> int:
        value = view(copy)
        self._numbers[id(tensor)] = number = len(self.value_infos)
        self._values[number] = value
        self.value_infos.append({"name": "", "dtype": value.dtype, "shape": value.shape})
        return number

    def _constant(self, name: str, value: Any) -> int:
        self.value_infos.append({"name": name, "constant": value})
        return len(self.value_infos) - 1

    def _add(self, node: dict[str, Any], inputs: list[int], made: Sequence[tuple[Any, Any]]) -> None:
        outputs = [self._value_id(tensor, copy) for tensor, copy in made]
        self.nodes.append({"call": "", "attributes": {}, "inputs": inputs, "outputs": outputs, **node})
        self._results.append([self._values[value_id] for value_id in outputs])
        self._unread = [value_id for value_id in self._unread if value_id not in inputs] + outputs
        self._latest = outputs or self._latest

    def _between(self, owner: LayerCall, tensors: Sequence[Any], copies: Sequence[Any]) -> None:
        if new := [pair for pair in zip(tensors, copies, strict=True) if id(pair[0]) not in self._numbers]:
            node = {
                "op": f"{_name(owner.layer)}.{self._calls.model.forward}",
                "module": owner.path,
                "source": self._calls.definition(owner),
            }
            self._add(node, self._unread or self._latest, new)

    def _start(self, call: LayerCall) -> None:
        if call.parent >= 0:
            self._between(self._calls.calls[call.parent], call.inputs, call.example.tensors)

    def _finish(self, call: LayerCall) -> None:
        if not call.is_leaf or call.parent < 0:
            self._between(call, call.outputs, call.values)
            return
        weights = self._calls.model.own_weights(call.layer)
        inputs = [self._numbers[id(tensor)] for tensor in call.inputs]
        inputs += [self._constant(f"{call.path}.{name}", weight) for name, weight in weights.items()]
        settings = {key.lstrip("_"): value for key, value in vars(call.layer).items() if type(value) is float}
        node = {
            "op": _name(call.layer),
            "name": call.path,
            "module": call.path,
            "source": call.source,
            "attributes": settings,
        }
        self._add(node, inputs, list(zip(call.outputs, call.values, strict=True)))

    def replay(self, node: int, inputs: Any) -> list[Any]:
        return self._results[node]
