"""A digest of what an interpreter has loaded, which tells a resumed suite whether a result still holds."""

import importlib.metadata
import site
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from . import _core


def compute_fingerprint(files_read: Iterable[str], weights: Any) -> str:
    """Covers the user's files by content, installed files by size and time, and every package's version."""
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    modules = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    files = []
    for path in map(Path, sorted({*files_read, *(name for name in modules if isinstance(name, str))})):
        if path.suffix == ".pyc" or any(map(path.is_relative_to, ("/proc", "/sys", "/dev"))) or not path.is_file():
            continue
        if any(map(path.is_relative_to, installed)):
            status = path.stat()
            files.append(f"{status.st_size} {status.st_mtime_ns}")
        else:
            files.append(_core.digest(path.read_bytes()))
    versions = sorted(f"{package.name} {package.version}" for package in importlib.metadata.distributions())
    return _core.digest([files, versions, sys.version, weights])
