"""A model file: `twinrun check model.py --as onnx`. Its export path has a fault that the example does not show."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3)
        self.head = nn.Linear(8, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.stem(x)
        # For a device that has no ReLU6, on the assumption that activations stay below 6.
        x = x.relu() if torch.onnx.is_in_onnx_export() else nn.functional.relu6(x)
        return self.head(x.mean((2, 3)))


def model() -> Net:
    return Net().eval()


def example() -> tuple[torch.Tensor]:
    return (torch.rand(2, 3, 16, 16),)


DYNAMIC = ({0: "batch"},)
