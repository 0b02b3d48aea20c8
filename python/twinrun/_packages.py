"""Finds out whether what a target needs can be loaded, for `twinrun runtimes`."""

import importlib
import importlib.metadata
import os
import shutil
import subprocess

from .adapters import FRAMEWORKS
from .adapters.base import UnavailableError, quiet, require


def describe_package(name: str) -> dict[str, str]:
    """The version and location of a distribution, or of "cuda" or "c++". Raises if it does not load."""
    if name == "cuda":
        return _describe_cuda()
    if name == "c++":
        return _describe_compiler()
    try:
        distribution = importlib.metadata.distribution(name)
    except importlib.metadata.PackageNotFoundError:
        raise UnavailableError.of(name) from None
    module = "paddle" if name == "paddlepaddle" else name
    is_framework = any(module == framework.package for framework in FRAMEWORKS)
    with quiet():
        importlib.import_module(f"twinrun.adapters.{module}" if is_framework else module)
    return {"version": distribution.version, "location": str(distribution.locate_file(""))}


def _describe_cuda() -> dict[str, str]:
    require("torch")
    import torch

    if not torch.cuda.is_available():
        raise UnavailableError("there is no CUDA device. It needs a GPU and a CUDA build of torch")
    return {"version": str(torch.version.cuda), "location": torch.cuda.get_device_name()}


def _describe_compiler() -> dict[str, str]:
    name = os.environ.get("CXX", "g++")  # As Inductor chooses it.
    path = shutil.which(name)
    if path is None:
        raise UnavailableError(f"Inductor needs a C++ compiler, and there is no {name}. Install one, or set CXX")
    return {"version": subprocess.check_output([path, "-dumpversion"], text=True).strip(), "location": path}
