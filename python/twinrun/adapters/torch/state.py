"""Snapshots of what a call can change in a model: tensors, attributes and optimizer state."""

import collections
import copy
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from ..references import list_referents
from .copies import CONTAINERS, get_original, list_contents

_SMALL = 1 << 16
_PROBE_SIZE = 1024
_MODULE_KEYS = frozenset(vars(torch.nn.Module()))


def _is_dense(value: Any) -> bool:
    return (
        type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.layout is torch.strided
        and not (value.is_meta or value.is_quantized or value.is_nested)
    )


def _pack(tensors: list[torch.Tensor]) -> torch.Tensor:
    """The bytes of tensors of one dtype, so that one comparison serves them all and a NaN equals itself."""
    packed: torch.Tensor = torch._C._nn.flatten_dense_tensors(tensors)
    packed = packed.detach().resolve_conj().contiguous()
    if packed.numel() < 2:
        packed = packed.new_empty(packed.shape).copy_(packed)  # Its stride may be any.
    return packed.view(torch.int32 if packed.nbytes % 4 == 0 and packed.storage_offset() == 0 else torch.uint8)


def _get_version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


class _TensorSnapshot:
    """One tensor. A large parameter is only probed after a call, as reading it costs as much as the call does."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor
        self.view = tensor.detach()
        self.is_probed = isinstance(tensor, torch.nn.Parameter) and tensor.numel() > _SMALL
        original = get_original(tensor) if self.is_probed else None
        self.content = self.view.clone() if original is None else original.detach()
        self.version = _get_version(tensor)
        self.probe = self.view
        if self.is_probed:
            self.probe = (
                self.view.as_strided([_PROBE_SIZE], [(tensor.numel() // _PROBE_SIZE - 1) | 1])
                if tensor.is_contiguous()
                else self.view[..., 0]
            )

    def is_suspect(self) -> bool:
        """Whether it may have changed in a way that its probe does not show."""
        return not self.tensor.is_set_to(self.view) or (self.is_probed and _get_version(self.tensor) != self.version)

    def has_changed(self) -> bool:
        if self.tensor.shape != self.content.shape or self.tensor.dtype != self.view.dtype:
            return True
        return not torch.equal(_pack([self.tensor]), _pack([self.content.to(self.tensor)]))

    def restore(self) -> None:
        if not self.tensor.is_set_to(self.view):
            self.tensor.data = self.view
        with torch.inference_mode(self.view.is_inference()):
            self.view.data.copy_(self.content)
        self.version = _get_version(self.tensor)


class Snapshot:
    """Restores models in place, so that whatever was compiled against them stays valid."""

    def __init__(self, subjects: Iterable[Any]) -> None:
        referents = [item for subject in subjects for item in list_referents(subject, torch.nn.Module)]
        self._containers: list[tuple[Any, Any]] = []
        tensors = [item for item in referents if isinstance(item, torch.Tensor)]
        for module in {
            id(m): m for root in referents if isinstance(root, torch.nn.Module) for m in root.modules()
        }.values():
            attributes = vars(module)
            own = [value for key, value in attributes.items() if key not in _MODULE_KEYS]
            containers = [value for value in own if type(value) in CONTAINERS]
            # PyTorch's own layers assign no attributes as they run, and are most of a network.
            if not isinstance(module, torch.jit.ScriptModule) and not type(module).__module__.startswith("torch.nn."):
                self._add_containers(attributes, module._buffers, module._parameters, *containers)
            held = [item for container in containers for item in list_contents(container, 1)]
            tensors += [*module.buffers(recurse=False), *module.parameters(recurse=False), *own, *held]
            referents += own
        self.optimizers = list({id(o): o for o in referents if isinstance(o, torch.optim.Optimizer)}.values())
        for optimizer in self.optimizers:
            self._add_containers(optimizer.state, *optimizer.state.values(), *optimizer.param_groups)
            tensors += list_contents([optimizer.state, optimizer.param_groups], 4)
        self._add_containers(*(vars(s) for s in referents if isinstance(s, torch.optim.lr_scheduler.LRScheduler)))

        unique = {id(tensor): tensor for tensor in tensors if _is_dense(tensor)}.values()
        self._gradients = [(t, t.grad) for t in unique if t.is_leaf and t.requires_grad]
        gradients = [gradient for _, gradient in self._gradients if _is_dense(gradient)]
        self._tensors = {id(t): _TensorSnapshot(t) for t in (*unique, *gradients) if t is not None and t.numel() > 0}
        groups: dict[Any, list[_TensorSnapshot]] = collections.defaultdict(list)
        for key, entry in self._tensors.items():
            groups[(entry.view.device, entry.view.dtype) if entry.probe.numel() <= _SMALL else key].append(entry)
        self._groups = [(group, _pack([entry.probe for entry in group]).clone()) for group in groups.values()]

    def _add_containers(self, *containers: Any) -> None:
        self._containers += [(container, copy.copy(container)) for container in containers]

    def _list_changed_tensors(self, is_thorough: bool = False) -> Iterator[_TensorSnapshot]:
        for group, packed in self._groups:
            is_suspect = is_thorough or not torch.equal(_pack([entry.probe for entry in group]), packed)
            yield from (entry for entry in group if (is_suspect or entry.is_suspect()) and entry.has_changed())

    def _list_changed_containers(self) -> Iterator[tuple[Any, Any]]:
        for container, content in self._containers:
            items = (c.values() if isinstance(c, dict) else c for c in (container, content))
            if len(container) != len(content) or not all(map(operator.is_, *items)):
                yield container, content

    def find_changes(self, list_state: Callable[[], dict[str, torch.Tensor]]) -> tuple[dict[str, torch.Tensor], bool]:
        """Copies of the named tensors that differ from the snapshot, and whether anything does."""
        changed = {id(entry.tensor) for entry in self._list_changed_tensors()}
        if not changed and not any(self._list_changed_containers()):
            return {}, False
        named = {name: t for name, t in list_state().items() if id(t) in changed or id(t) not in self._tensors}
        return {
            name: tensor.detach().clone() for name, tensor in named.items() if _is_dense(tensor) and tensor.numel() > 0
        }, True

    def restore(self, is_thorough: bool = False) -> None:
        for container, content in self._list_changed_containers():
            container.clear()
            (container.update if isinstance(container, (dict, set)) else container.extend)(content)
        for entry in self._list_changed_tensors(is_thorough):
            entry.restore()
        for tensor, gradient in self._gradients:
            if tensor.grad is not gradient:
                tensor.grad = gradient
