"""A model's arguments and results, as trees with tensors at some of their leaves."""

import copy
import dataclasses
import enum
import types
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence, Set
from typing import Any

from ._values import fields_of, is_tensor

Path = tuple[Any, ...]
_SCALARS = (int, float, complex, str, bytes, type(None))
_PLACEMENT_TYPES = ("device", "dtype")


def _is_record(value: object) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def _like(sequence: Any, items: list[Any]) -> Any:
    if hasattr(sequence, "_fields"):
        return type(sequence)(*items)
    return items if isinstance(sequence, list) else tuple(items)


def _get_attributes(value: Any) -> dict[str, Any]:
    """The `__dict__` and the slots of an object that holds data."""
    if callable(value) or isinstance(value, (*_SCALARS, enum.Enum, types.ModuleType)):
        return {}
    slots = (
        name
        for base in type(value).__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    )
    return {name: getattr(value, name) for name in slots if hasattr(value, name)} | getattr(value, "__dict__", {})


def map_tensors(change: Callable[[Path, Any], Any], tree: Any) -> Any:
    """A copy of a tree, in its own types, with each tensor changed. A call can change the copy's objects freely."""
    copies: dict[int, Any] = {}

    def visit(node: Any, path: Path) -> Any:
        if isinstance(node, _SCALARS):
            return node
        if is_tensor(node):
            return change(path, node)
        if isinstance(node, (tuple, list)) and type(node).__name__ != "Size":
            return _like(node, [visit(item, (*path, k)) for k, item in enumerate(node)])
        if isinstance(node, Mapping):
            # Only these are known to copy their storage, and not to share it.
            is_copyable = isinstance(node, dict) or (isinstance(node, MutableMapping) and hasattr(node, "__copy__"))
            result: Any = copy.copy(node) if is_copyable else {}
            for key, item in node.items():
                result[key] = visit(item, (*path, key))
            return result
        if id(node) in copies:
            return copies[id(node)]
        attributes = _get_attributes(node)
        # An argument that holds only scalars may be a sentinel, which is compared by identity.
        if not attributes or (len(path) <= 2 and all(isinstance(item, _SCALARS) for item in attributes.values())):
            return node
        try:
            result = copies[id(node)] = copy.copy(node)
        except (TypeError, copy.Error):  # Such as an open file.
            return node
        for key, item in attributes.items() if result is not node else ():
            object.__setattr__(result, key, visit(item, (*path, key)))
        return result

    return visit(tree, ())


def tensors_in(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_results(lambda leaf: found.append(leaf) if is_tensor(leaf) else None, tree)
    return found


def map_results(change: Callable[[Any], Any], tree: Any, ancestors: tuple[int, ...] = ()) -> Any:
    """A tree of results in plain containers, with each leaf changed."""
    if isinstance(tree, _SCALARS) or is_tensor(tree):
        return change(tree)
    if id(tree) in ancestors:
        return change(None)
    inside = (*ancestors, id(tree))
    if isinstance(tree, Mapping):
        return {key: map_results(change, item, inside) for key, item in tree.items()}
    if isinstance(tree, Sequence):
        return _like(tree, [map_results(change, item, inside) for item in tree])
    if _is_record(tree):
        return map_results(change, fields_of(tree), inside)
    if hasattr(tree, "__array__"):
        return change(tree)
    if hasattr(type(tree), "__array_interface__"):  # Such as an image.
        import numpy

        return change(numpy.array(tree))
    if isinstance(tree, Set):
        return [map_results(change, item, inside) for item in sorted(tree, key=str)]
    # Such as a decoder's cache or a distribution. Its tensors tell their own device and dtype.
    if attributes := {k: v for k, v in _get_attributes(tree).items() if type(v).__name__ not in _PLACEMENT_TYPES}:
        return map_results(change, attributes, inside)
    description = str(tree)
    return change(type(tree).__name__ if " at 0x" in description else description)


def exhaust_iterator(result: Any) -> Any:
    """A generator computes nothing until it is read."""
    return list(result) if isinstance(result, Iterator) else result
