"""A port in which `x + 100` runs eagerly and feeds a compiled cell.

twinrun check mixed_reference.py mixed_mindspore.py --range indices=2:3 --candidate-python MINDSPORE_PYTHON
"""

import mindspore
from mindspore import Tensor, nn, ops


class Compiled(nn.Cell):
    @mindspore.jit(jit_level="O0", fullgraph=True)
    def construct(self, x: Tensor, indices: Tensor) -> Tensor:
        return ops.sinc(ops.ReduceMax()(x, ops.relu(indices)))


class Net(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.graph = Compiled()

    def construct(self, x: Tensor, indices: Tensor) -> Tensor:
        return self.graph(x + 100, indices)


def model() -> Net:
    return Net()
