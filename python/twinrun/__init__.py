"""Is the converted model the same? If not, on which input, and at which operator and source line?"""

from ._api import assert_same, check, diff, record
from ._close import assert_close, compare
from ._core import UsageError
from ._core import version as __version__
from ._report import Comparison, Culprit, Finding, Report

__all__ = [
    "Comparison",
    "Culprit",
    "Finding",
    "Report",
    "UsageError",
    "__version__",
    "assert_close",
    "assert_same",
    "check",
    "compare",
    "diff",
    "record",
]
