"""Pairs the nodes of two trees as `torch.testing.assert_close` does.

The engine's view of a tree loses a tensor's layout and sparse structure, and pairs keys and named fields by their text.
"""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from . import _core
from ._types import is_dtensor, is_subclass
from ._values import is_tensor

_ROW_COMPRESSED, _COLUMN_COMPRESSED = ("crow_indices", "col_indices"), ("ccol_indices", "row_indices")
# For each sparse layout, its name in messages and the methods that give its indices.
_SPARSE_FORMATS = {
    "torch.sparse_coo": ("COO", ("_indices",)),
    "torch.sparse_csr": ("CSR", _ROW_COMPRESSED),
    "torch.sparse_bsr": ("BSR", _ROW_COMPRESSED),
    "torch.sparse_csc": ("CSC", _COLUMN_COMPRESSED),
    "torch.sparse_bsc": ("BSC", _COLUMN_COMPRESSED),
}

Tolerance = tuple[float | None, float | None, bool]  # rtol, atol and equal_nan.


class _MismatchError(Exception):
    """A pair of leaves differs, so its values need no comparison."""


def _format_location(path: str) -> str:
    return f"\n\nThe failure occurred for item {path}" if path else ""


def _is_torch(value: object) -> bool:
    return is_subclass(type(value), "torch", "Tensor")


def _is_sequence(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, (str, bytes, bytearray))


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Number) or is_subclass(type(value), "numpy", "bool_")


def _get_compared_fields(value: Any) -> Any:
    if isinstance(value, type) or is_tensor(value) or not dataclasses.is_dataclass(value):
        return value
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.compare}


def _get_attributes(leaf: Any, path: str) -> dict[str, Any]:
    """In the order in which PyTorch compares them."""
    if isinstance(leaf, _core.Tensor):
        layout = {"layout": "torch.strided", "stride()": tuple(leaf.strides)}
        return {"shape": leaf.shape, **layout, "device": leaf.device, "dtype": leaf.dtype}
    if not _is_torch(leaf) or leaf.is_nested:
        return {}
    attributes = {"shape": list(leaf.shape), "is_quantized": leaf.is_quantized}
    if leaf.is_quantized:
        attributes["qscheme()"] = leaf.qscheme()
    attributes["layout"] = str(leaf.layout)
    if attributes["layout"] == "torch.strided":
        attributes["stride()"] = leaf.stride()
    elif attributes["layout"] not in _SPARSE_FORMATS:
        raise ValueError(f"Unsupported tensor layout {leaf.layout}{_format_location(path)}")
    return attributes | {"device": str(leaf.device), "dtype": str(leaf.dtype).removeprefix("torch.")}


def _require_equal(subject: str, actual: Any, expected: Any) -> None:
    if actual != expected:
        raise _MismatchError(f"{subject} not match: {actual} != {expected}.")


def _require_close(subject: str, actual: Any, expected: Any, tolerance: Tolerance) -> None:
    failure = _core.find_failure(actual, expected, *tolerance, False, False)
    if failure and failure["verdict"] == "differs":
        raise _MismatchError(f"{subject}: {failure['message']}".replace(": Tensor-likes are", " are", 1))


def _get_local_shards(actual: Any, expected: Any) -> tuple[Any, Any]:
    """For a pair with a DTensor. Comparing shards needs no communication between ranks."""
    if not (is_dtensor(actual) and is_dtensor(expected)):
        raise TypeError("A DTensor can be compared only with a DTensor. Call .full_tensor() or .to_local() on it.")
    _require_equal("DTensor placements do", actual.placements, expected.placements)
    _require_equal("DTensor device meshes do", actual.device_mesh, expected.device_mesh)
    return actual.to_local(), expected.to_local()


@dataclasses.dataclass
class TreeAligner:
    allow_subclasses: bool
    checks: dict[str, bool]  # By attribute name. An attribute that is not named here is checked.
    tolerance: Tolerance
    messages: list[str] = dataclasses.field(default_factory=list)  # Of the leaves that align_trees() found to differ.

    def align_trees(self, actual: Any, expected: Any, path: str = "") -> tuple[Any, Any]:
        """Two trees for the engine to compare. A leaf with nothing left to compare becomes None."""
        actual, expected = _get_compared_fields(actual), _get_compared_fields(expected)
        if isinstance(actual, Mapping) and isinstance(expected, Mapping):
            keys = [key for key in expected if key in actual]
            actual_tree, expected_tree = (
                dict.fromkeys(key for key in actual if key not in expected),
                dict.fromkeys(expected),
            )
            for key in keys:
                actual_tree[key], expected_tree[key] = self.align_trees(actual[key], expected[key], f"{path}[{key!r}]")
            return actual_tree, expected_tree
        if _is_sequence(actual) and _is_sequence(expected):
            if len(actual) != len(expected):
                return [None] * len(actual), [None] * len(expected)
            pairs = [self.align_trees(actual[k], expected[k], f"{path}[{k}]") for k in range(len(expected))]
            return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        try:
            return self._align_leaves(actual, expected, path)
        except _MismatchError as mismatch:
            self.messages.append(f"{mismatch}{_format_location(path)}")
            return None, None

    def _align_leaves(self, actual: Any, expected: Any, path: str) -> tuple[Any, Any]:
        if actual is None or expected is None:
            return actual, expected
        if _is_number(actual) and _is_number(expected):
            actual, expected = (side.item() if hasattr(side, "item") else side for side in (actual, expected))
            if self.checks["dtype"] and complex in (type(actual), type(expected)):  # The engine reads one as a tensor.
                _require_equal("The (d)types do", type(actual), type(expected))
            return actual, expected
        if not self.allow_subclasses and type(actual) is not type(expected):
            types = f"{type(actual)} and {type(expected)}"
            raise TypeError(f"No comparison pair was able to handle inputs of type {types}.{_format_location(path)}")
        if is_dtensor(actual) or is_dtensor(expected):
            actual, expected = _get_local_shards(actual, expected)
        actual, expected = (
            _core.view(side) if is_tensor(side) and not _is_torch(side) else side for side in (actual, expected)
        )
        sides = _get_attributes(actual, path), _get_attributes(expected, path)
        for name, value in sides[0].items():
            if name in sides[1] and self.checks.get(name, True):
                _require_equal(f"The values for attribute '{name}' do", value, sides[1][name])
        if all(sides) and any(side["device"] == "meta" for side in sides):
            return None, None
        if all(side.get("is_quantized") for side in sides):
            _require_close("Quantized tensor-likes", actual, expected, self.tolerance)
        layout = sides[0].get("layout")
        if layout in _SPARSE_FORMATS and layout == sides[1].get("layout"):
            return self._align_sparse(actual.detach(), expected.detach(), *_SPARSE_FORMATS[layout])
        return actual, expected

    def _align_sparse(self, actual: Any, expected: Any, name: str, index_methods: tuple[str, ...]) -> tuple[Any, Any]:
        """The stored values of two tensors of one sparse layout. Neither is made dense."""
        subject = f"in sparse {name} tensors does"
        _require_equal(f"The number of sparse dimensions {subject}", actual.sparse_dim(), expected.sparse_dim())
        _require_equal(f"The number of specified values {subject}", actual._nnz(), expected._nnz())
        for method in index_methods:
            indices = getattr(actual, method)(), getattr(expected, method)()
            _require_close(f"Sparse {name} {method.removeprefix('_')}", *indices, (0, 0, False))
        actual, expected = (side._values() if side.is_sparse else side.values() for side in (actual, expected))
        _require_close(f"Sparse {name} values", actual, expected, self.tolerance)
        return actual, expected
