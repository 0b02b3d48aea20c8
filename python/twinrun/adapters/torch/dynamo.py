"""Makes sure that a model under torch.compile runs compiled. Run eagerly, it would equal its reference."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

_LIMITS = {"recompile_limit": 1 << 16, "accumulated_recompile_limit": 1 << 16, "suppress_errors": False}


class CompilerWatch:
    has_run = False

    @contextlib.contextmanager
    def watch_call(self) -> Iterator[None]:
        from torch._dynamo.utils import counters

        frames: Any = torch._C._dynamo.eval_frame
        graph_count = counters["stats"]["unique_graphs"]
        previous_hook = frames.set_guard_complete_hook(self._observe_guards)
        try:
            # Past its limits, Dynamo would quietly run the eager model.
            with torch._dynamo.config.patch(_LIMITS):
                yield
        finally:
            frames.set_guard_complete_hook(previous_hook)
            self.has_run |= counters["stats"]["unique_graphs"] > graph_count

    def _observe_guards(self, is_cache_hit: bool) -> bool:
        self.has_run |= is_cache_hit
        return is_cache_hit
