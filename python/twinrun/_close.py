"""Comparison of values that have already been computed."""

import warnings
from collections.abc import Callable
from typing import Any

from . import _core
from ._pairs import TreeAligner
from ._report import Comparison


def compare(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_dtype: bool = True,
) -> Comparison:
    """Compares two tensors, or two trees of them, without broadcasting.

    The default tolerances are PyTorch's for each dtype. If only one is given, the other is 0.
    """
    return Comparison.of(_core.compare(actual, expected, rtol, atol, equal_nan, check_dtype))


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """A drop-in for `torch.testing.assert_close`. It warns where `compare` is inconclusive."""
    __tracebackhide__ = True
    if (rtol is None) != (atol is None):
        missing = "rtol" if rtol is None else "atol"
        raise ValueError(f"Both 'rtol' and 'atol' must be either specified or omitted, but got no '{missing}'.")
    failure = NotImplemented
    if allow_subclasses and not check_stride:
        failure = _core.find_failure(actual, expected, rtol, atol, equal_nan, check_dtype, True)
        if failure is None:
            return
    messages = []
    if failure is NotImplemented:
        checks = {"device": check_device, "dtype": check_dtype, "layout": check_layout, "stride()": check_stride}
        aligner = TreeAligner(allow_subclasses, checks, (rtol, atol, equal_nan))
        actual, expected = aligner.align_trees(actual, expected)
        failure = _core.find_failure(actual, expected, rtol, atol, equal_nan, check_dtype, False)
        messages = aligner.messages
    if failure and any(difference["kind"] == "type" for difference in failure["differences"]):
        raise TypeError(f"No comparison pair was able to handle these inputs. {failure['message']}")
    if failure and failure["verdict"] == "differs":
        messages.append(failure["message"])
    if messages:
        message = "\n\n".join(messages)
        raise AssertionError(msg(message) if callable(msg) else message if msg is None else msg)
    if failure:
        warnings.warn(f"assert_close showed nothing. {failure['message']}", stacklevel=2)
