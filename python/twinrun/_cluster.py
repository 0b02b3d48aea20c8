"""Hands a suite's checks to a Dask cluster. Its workers need twinrun, and must see the suite's files."""

import json
from typing import Any

import distributed

from . import _core
from ._environment import describe_environment


def run_cell(task: dict[str, Any], progress: str) -> str:
    return _core.run_cell(describe_environment(), task, progress)


class Run:
    def __init__(self, address: str, tasks: list[dict[str, Any]], progress: str) -> None:
        self._client = distributed.Client(address, timeout=20)
        futures = [self._client.submit(run_cell, task, progress, pure=False) for task in tasks]
        self._numbers = {future: number for number, future in enumerate(futures)}

    def next_result(self, timeout: float) -> dict[str, Any]:
        """A task's result, or the number of workers if no task ends within `timeout` seconds."""
        try:
            done, _ = distributed.wait(list(self._numbers), timeout, "FIRST_COMPLETED")
        except TimeoutError:
            return {"worker_count": len(self._client.nthreads())}
        future = done.pop()
        try:
            result = future.result()
        except Exception as error:
            result = json.dumps({"error": f"the cluster could not run it: {error!r}", "seconds": 0})
        return {"number": self._numbers.pop(future), "result": result}
