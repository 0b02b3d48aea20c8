"""`assert_close` on CUDA tensors beside PyTorch's, and the engine's element kernels. It needs a CUDA device."""

import functools
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import twinrun

from .timing import duration, seconds
from .values import attempt, pair, viewed

SIDE = 1 << 14


def make_rounded_pair(count: int, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
    expected = torch.randn(count).to(dtype)
    return expected * (1 + torch.finfo(dtype).eps), expected


def make_failing_pair(share: float) -> tuple[torch.Tensor, torch.Tensor]:
    actual, expected = pair(SIDE, SIDE)
    return actual + (torch.rand(SIDE, SIDE) < share), expected


CASES: dict[str, Callable[[], tuple[Any, ...]]] = {
    "float32, 2^10 elements": lambda: make_rounded_pair(1 << 10, torch.float32),
    "float32, 2^20": lambda: make_rounded_pair(1 << 20, torch.float32),
    "float32, 2^28": lambda: make_rounded_pair(1 << 28, torch.float32),
    "bfloat16, 2^28": lambda: make_rounded_pair(1 << 28, torch.bfloat16),
    "float16, 2^28": lambda: make_rounded_pair(1 << 28, torch.float16),
    "float64, 2^28": lambda: make_rounded_pair(1 << 28, torch.float64),
    "int64, 2^28": lambda: pair(SIDE, SIDE, dtype=torch.int64),
    "int8, 2^28": lambda: pair(SIDE, SIDE, dtype=torch.int8),
    "complex64, 2^28": lambda: pair(SIDE, SIDE, dtype=torch.complex64),
    "float32, both transposed": lambda: viewed(lambda x: x.T, SIDE, SIDE),
    "float32, one transposed": lambda: (lambda a, b: (a.T.contiguous().T, b))(*pair(SIDE, SIDE)),
    "float32, without the first column": lambda: viewed(lambda x: x[:, 1:], SIDE, SIDE),
    "float32, half masked with -inf": lambda: viewed(lambda x: x.masked_fill(x < 0, -torch.inf), SIDE, SIDE),
    "float32, failing in 1%": lambda: make_failing_pair(0.01),
    "float32, failing in all": lambda: make_failing_pair(1),
}


def measure_copy_bandwidth() -> float:
    """In bytes read and written per second."""
    with torch.device("cuda"):
        destination, source = pair(1 << 30)

    def copy() -> None:
        destination.copy_(source)
        torch.cuda.synchronize()

    return 2 * source.nbytes / seconds(copy)


def print_comparisons() -> None:
    copy_bandwidth = measure_copy_bandwidth()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}: a copy moves {copy_bandwidth / 1e9:.0f} GB/s\n")
    print("| job | twinrun | torch.testing.assert_close | ratio | share of copy bandwidth | first call |")
    print("|---|---|---|---|---|---|")
    for name, make in CASES.items():
        with torch.device("cuda"):
            arguments = make()
        calls = [functools.partial(attempt, f, arguments) for f in (twinrun.assert_close, torch.testing.assert_close)]
        torch.cuda.synchronize()
        start = time.perf_counter()
        calls[0]()
        first_call = time.perf_counter() - start
        calls[1]()
        ours, theirs = map(seconds, calls)
        share = 2 * arguments[0].nbytes / ours / copy_bandwidth
        cells = [name, duration(ours), duration(theirs), f"{theirs / ours:.1f}x", f"{share:.0%}", duration(first_call)]
        print(f"| {' | '.join(cells)} |", flush=True)


def run() -> None:
    print_comparisons()
    torch.cuda.empty_cache()
    print(flush=True)
    subprocess.run([Path(twinrun.__file__).parents[2] / "benchmarks/cuda_kernels"], check=True)
