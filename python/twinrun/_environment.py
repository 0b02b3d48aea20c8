"""Where the engine finds its workers, and where it compares CUDA tensors."""

import os
import sys
from pathlib import Path
from typing import Any

# Otherwise CUDA tensors are copied to the host.
USES_CUDA_KERNELS = os.environ.get("TWINRUN_CUDA_KERNELS") == "1"


def describe_environment() -> dict[str, Any]:
    return {
        "executable": str(Path(__file__).with_name("bin") / "twinrun"),
        "python": sys.executable,
        "path": [entry for entry in sys.path if isinstance(entry, str)],
    }
