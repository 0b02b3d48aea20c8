"""A dispatch mode that hands each operator to a function."""

from collections.abc import Callable
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode


class DispatchMode(TorchDispatchMode):
    def __init__(self, run_operator: Callable[..., Any]) -> None:
        super().__init__()
        self.run_operator = run_operator

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # The default imports Dynamo, which takes seconds.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.run_operator(func, args, kwargs or {})
