"""A MindSpore cell in PyNative mode, against graph mode at O0 and O1."""

import mindspore
from mindspore import nn

import twinrun

model = nn.SequentialCell(nn.Dense(8, 16), nn.ReLU(), nn.Dense(16, 4))
print(twinrun.assert_same(model, "mindspore-graph", mindspore.ops.randn(2, 8)))
