"""Private copies of modules, so that a check leaves the caller's alone."""

import collections
import copy
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ..references import list_referents, referred_to

CONTAINERS = (list, dict, set, collections.deque)
_originals = WeakIdKeyDictionary()


def get_original(parameter: torch.Tensor) -> torch.Tensor | None:
    """The caller's parameter that this one is a copy of."""
    return _originals.get(parameter)  # type: ignore[no-any-return]


def modules_in(subject: Any) -> list[torch.nn.Module]:
    return referred_to(subject, torch.nn.Module)


def is_compiled(subject: Any) -> bool:
    """Whether calling this very object enters torch.compile."""
    attributes = getattr(subject, "__dict__", {})
    return (
        "_torchdynamo_orig_callable" in attributes
        or "_orig_mod" in attributes.get("_modules", ())
        or attributes.get("_compiled_call_impl") is not None
        or "_torchdynamo_orig_callable" in getattr(attributes.get("forward"), "__dict__", ())
    ) and not attributes.get("_torchdynamo_disable")


def has_compiled_part(subject: Any) -> bool:
    submodules = (module for root in modules_in(subject) for module in root.modules())
    return any(map(is_compiled, (*list_referents(subject, torch.nn.Module), *submodules)))


def _is_bound_in_place(module: torch.nn.Module) -> bool:
    """deepcopy drops what Module.compile() made, and a function in place of `forward` calls the original."""
    attributes = vars(module)
    return attributes.get("_compiled_call_impl") is not None or (
        inspect.isfunction(attributes.get("forward")) and "_orig_mod" not in module._modules
    )


def private_copy(subject: Any) -> Any:
    """A model that shares nothing with the caller's. One that cannot be copied, such as a function, is returned."""
    owner = getattr(subject, "__self__", subject)
    if not isinstance(owner, torch.nn.Module) or any(map(_is_bound_in_place, owner.modules())):
        return subject
    # deepcopy refuses tensors that were computed from parameters, such as the weight under weight_norm.
    held = (item for module in owner.modules() for value in vars(module).values() for item in list_contents(value))
    computed = (item for item in held if isinstance(item, torch.Tensor) and not item.is_leaf)
    memo = {id(tensor): tensor.detach().clone() for tensor in computed}
    result = copy.deepcopy(subject, memo)
    for parameter in owner.parameters():
        if memo.get(id(parameter), parameter) is not parameter:
            _originals[memo[id(parameter)]] = _originals.get(parameter, parameter)
    return result


def list_contents(value: Any, depth: int = 3) -> Iterator[Any]:
    """A value, or what it holds if it is a container."""
    if depth == 0 or not isinstance(value, (tuple, *CONTAINERS)):
        yield value
        return
    for item in value.values() if isinstance(value, dict) else value:
        yield from list_contents(item, depth - 1)
