"""Timing of calls and commands, and the rows that report it."""

import contextlib
import os
import resource
import statistics
import subprocess
import time
import timeit
from collections.abc import Callable
from typing import NamedTuple

import psutil

PEERS = os.path.join(os.environ["TWINRUN_ENV"], "peers/bin")


class Cost(NamedTuple):
    wall: float
    cpu: float
    mib: float


def seconds(call: Callable[[], object]) -> float:
    """The best of five, for a call in this process."""
    timer = timeit.Timer(call)
    number = max(1, int(0.05 / timer.timeit(1)))
    return min(timer.repeat(5, number)) / number


def _start(command: str, is_peer: bool) -> psutil.Popen:
    """Peers run in their own environment, which has no torch for Polygraphy to import."""
    environment = os.environ | ({"PATH": f"{PEERS}:{os.environ['PATH']}", "PYTHONPATH": ""} if is_peer else {})
    return psutil.Popen(command, shell=True, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _peak_mib(process: psutil.Popen) -> float:
    """The most that a process and its descendants held at once."""
    peak = 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(member.memory_info().rss for member in (process, *process.children(recursive=True))))
        time.sleep(0.002)
    return peak / 2**20


def cost(command: str, status: int = 0, *, is_peer: bool = False, runs: int = 5, memory: bool = False) -> Cost:
    """The medians of several runs. Memory is sampled in one more, since sampling takes time."""
    mib = _peak_mib(_start(command, is_peer)) if memory else 0
    walls, cpus = [], []
    for _ in range(runs):
        before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        _, ending = os.waitpid(_start(command, is_peer).pid, 0)
        walls.append(time.perf_counter() - start)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpus.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
        if os.waitstatus_to_exitcode(ending) != status:
            raise RuntimeError(f"`{command}` ended with {os.waitstatus_to_exitcode(ending)}")
    return Cost(statistics.median(walls), statistics.median(cpus), mib)


def duration(value: float) -> str:
    unit, factor = next((u, f) for u, f in (("s", 1), ("ms", 1e3), ("µs", 1e6)) if value * f >= 1 or u == "µs")
    return f"{value * factor:.3g} {unit}"


def header(peer: str) -> None:
    print(f"| job | twinrun | {peer} | ratio |\n|---|---|---|---|")


def row(job: str, ours: float, theirs: float, show: Callable[[float], str] = duration) -> None:
    print(f"| {job} | {show(ours)} | {show(theirs)} | {theirs / ours:.1f}x |", flush=True)


def mib(value: float) -> str:
    return f"{value:.0f} MiB"
