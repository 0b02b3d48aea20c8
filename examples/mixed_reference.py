"""The PyTorch reference for mixed_mindspore.py."""

import torch


class Net(torch.nn.Module):
    def forward(self, x: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
        return torch.sinc(torch.amax(x + 100, dim=torch.relu(indices).tolist()))


def model() -> Net:
    return Net().eval()


def example() -> tuple[torch.Tensor, torch.Tensor]:
    return torch.randn(7, 3, 8, 8, 8), torch.tensor([2, 3], dtype=torch.int32)
