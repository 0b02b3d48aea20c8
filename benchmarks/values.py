"""`assert_close` beside PyTorch's."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch

import twinrun

from .timing import header, row, seconds


def pair(*shape: int, dtype: torch.dtype = torch.float32) -> tuple[torch.Tensor, torch.Tensor]:
    expected = (torch.randn(shape, dtype=dtype) if dtype.is_complex else torch.randn(shape) * 9).to(dtype)
    return expected.clone(), expected


def viewed(view: Callable[[torch.Tensor], Any], *shape: int) -> tuple[Any, ...]:
    return tuple(map(view, pair(*shape)))


CASES: dict[str, Callable[[], tuple[Any, ...]]] = {
    "float32, 10 elements": lambda: pair(10),
    "float32, 1 million": lambda: pair(1000, 1000),
    "float32, 50 million": lambda: pair(50_000, 1000),
    "bfloat16, 10 million": lambda: pair(10_000, 1000, dtype=torch.bfloat16),
    "int64, 10 million": lambda: pair(10_000, 1000, dtype=torch.int64),
    "complex64, 1 million": lambda: pair(1000, 1000, dtype=torch.complex64),
    "NumPy float64, 1 million": lambda: viewed(lambda x: x.double().numpy(), 1000, 1000),
    "both transposed, 4 million": lambda: viewed(lambda x: x.T, 2000, 2000),
    "one transposed, 4 million": lambda: (lambda a, b: (a.T.contiguous().T, b))(*pair(2000, 2000)),
    "channels last against first": lambda: (lambda a, b: (a.contiguous(memory_format=torch.channels_last), b))(
        *pair(8, 64, 56, 56)
    ),
    "every other column, 2 million": lambda: viewed(lambda x: x[:, ::2], 2000, 2000),
    "a block of rows and columns": lambda: viewed(lambda x: x[100:1900, 500:1500], 2000, 2000),
    "a dict of 1,000 small tensors": lambda: viewed(lambda x: {f"w{k}": part for k, part in enumerate(x)}, 1000, 64),
    "half masked with -inf, 1 million": lambda: viewed(lambda x: x.masked_fill(x < 0, -torch.inf), 1000, 1000),
    "failing in one of 1 million": lambda: (lambda a, b: (a.index_fill(0, torch.tensor(7), 1e3), b))(*pair(1_000_000)),
    "failing in all of 1 million": lambda: (lambda a, b: (a + 1, b))(*pair(1000, 1000)),
}


def attempt(function: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    with contextlib.suppress(AssertionError):
        function(*arguments)


def run() -> None:
    header("torch.testing.assert_close")
    for name, make in CASES.items():
        arguments = make()
        row(
            name,
            *(
                seconds(functools.partial(attempt, f, arguments))
                for f in (twinrun.assert_close, torch.testing.assert_close)
            ),
        )
