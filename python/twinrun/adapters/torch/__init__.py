"""The PyTorch adapter."""

from .model import TorchModel
from .saved import load

adapt = TorchModel.of

__all__ = ["adapt", "load"]
