"""Runs MindSpore models, and compiles them without touching the global context."""

import contextlib
import copy
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import mindspore

from .._core import Tensor
from .._example import Example
from .._values import to_numpy
from .base import Call, Model, Setting, UnavailableError, quiet
from .layers import LayeredModel


def adapt(subject: Any, setting: Setting) -> Model:
    model = MindSporeModel(subject, setting)
    setting.cleanup.callback(model.reset)
    return model


class MindSporeModel(LayeredModel):
    framework = "mindspore"
    package = mindspore
    layer_type = mindspore.nn.Cell
    forward = "construct"

    def __init__(self, function: Any, setting: Setting, example: Example | None = None, compiled: Any = None) -> None:
        super().__init__(function, setting, example)
        self.compiled = compiled
        state = (p for root in self.roots for p in root.get_parameters() if not p.requires_grad)
        self._state = [(parameter, parameter.asnumpy().copy()) for parameter in state]
        self._dumps = str(setting.directory())

    def named_layers(self, root: Any) -> Iterator[tuple[str, Any]]:
        yield from root.cells_and_names()

    def own_weights(self, layer: Any) -> dict[str, Any]:
        return {name: parameter.asnumpy() for name, parameter in layer.parameters_and_names(expand=False)}

    def add_hooks(self, layer: Any, before: Callable[..., None], after: Callable[..., None]) -> Sequence[Any]:
        # A compiled cell is one node: hooks would be compiled into it.
        if self._is_inside_compiled(layer):
            return ()
        return layer.register_forward_pre_hook(before, with_kwargs=True), layer.register_forward_hook(
            after, with_kwargs=True
        )

    def _is_inside_compiled(self, layer: Any) -> bool:
        compiled = (cell for _, cell in self.layers() if hasattr(cell.construct, "__wrapped__"))
        return any(inner is layer for cell in compiled for _, inner in cell.cells_and_names() if inner is not cell)

    def native(self, tensor: Tensor, like: Any = None) -> Any:
        return mindspore.Tensor(to_numpy(tensor))

    def detached(self, leaf: Any) -> Any:
        return leaf.asnumpy().copy() if isinstance(leaf, mindspore.Tensor) else super().detached(leaf)

    def reset(self) -> None:
        for parameter, content in self._state:
            parameter.set_data(mindspore.Tensor(content.copy()))

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        # A failed compilation writes a dump, by default into the working directory.
        with super().running(), mock.patch.dict(os.environ, MS_OM_PATH=self._dumps):
            yield

    def call(self, tensors: Sequence[Any]) -> Any:
        if self.compiled is None:
            return super().call(tensors)
        return Model(self.compiled, self.setting, self._example).call(tensors)

    def move_to(self, device: str) -> None:
        """MindSpore has one device for a whole process, so this moves the reference too if it shares the process."""
        name = {"ascend": "Ascend", "gpu": "GPU", "cpu": "CPU"}.get(device.lower(), device)
        if mindspore.get_context("device_target") == name:
            return
        try:
            with quiet():
                mindspore.set_device(name)
        except (RuntimeError, ValueError) as error:
            raise UnavailableError(
                f"MindSpore cannot use the device {name} here: {str(error).splitlines()[0]}"
            ) from None

    def create_float64_model(self) -> None:
        return None  # Many of its CPU kernels have no float64.

    def record(self, call: Call, fine: bool) -> Any:
        return None if self.compiled else super().record(call, fine)

    def convert(self, target: str, example: Sequence[Tensor] | None, device: str) -> Model:
        if device:
            self.move_to(device)
        given = self.example_for(example)
        self.reset()
        subject = copy.deepcopy(self.function)

        def whole(*args: Any, **kwargs: Any) -> Any:
            return subject(*args, **kwargs)

        compiled = mindspore.jit(whole, jit_level=target.partition(":")[2] or "O1", fullgraph=True)
        model = MindSporeModel(subject, self.setting, given, compiled)
        with model.running():
            compiled(*given.args, **given.kwargs)  # It compiles on its first call.
        model.reset()
        return model
