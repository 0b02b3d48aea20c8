import os

import numpy as np
import paddle
import pytest
import torch
from paddle import nn

import twinrun
from support import faults, report, run, write

pytestmark = pytest.mark.filterwarnings("ignore::Warning")

# That environment has a twinrun of its own, built for its version of Python.
OWN_PACKAGE = os.environ | {"PYTHONPATH": ""}
QUICK = ["resnet18", "squeezenet1_0"]
NETWORKS = [
    *QUICK,
    "alexnet",
    "densenet121",
    "googlenet",
    "inception_v3",
    "mobilenet_v2",
    "shufflenet_v2_swish",
    "vgg11",
    "wide_resnet101_2",
]


def network_file(name, training):
    size = 299 if name == "inception_v3" else 224
    return write(
        "net.py",
        f"""
        import paddle

        def model():
            net = paddle.vision.models.{name}()
            net.{"train" if training else "eval"}()
            return net

        def example():
            return (paddle.rand([2, 3, {size}, {size}]),)
        """,
    )


@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in NETWORKS]
)
def test_vision_model(name, training):
    run(
        "check",
        network_file(name, training),
        "--as",
        "paddle-static" if training else "paddle-static,paddle-inference",
        "--trials",
        4,
        status=0,
    )


@pytest.mark.paddlefx
@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
@pytest.mark.parametrize("name", NETWORKS)
def test_vision_model_under_paddlefx(name, training, request):
    python = request.config.getoption("paddlefx_python")
    run(
        "check",
        network_file(name, training),
        "--as",
        "paddlefx",
        "--trials",
        4,
        "--reference-python",
        python,
        "--candidate-python",
        python,
        env=OWN_PACKAGE,
        status=0,
    )


@pytest.mark.paddlefx
def test_planted_fault_under_paddlefx(request):
    python = request.config.getoption("paddlefx_python")
    code = """
        import paddle

        class Shift(paddle.nn.Layer):
            def forward(self, x):
                return x + 1 if type(x).__name__ == "Tensor" else x + 2

        model = lambda: paddle.nn.Sequential(paddle.nn.Linear(4, 4), Shift(), paddle.nn.Tanh())
        example = lambda: (paddle.rand([2, 4]),)
    """
    result = report(
        "check",
        write("net.py", code),
        "--as",
        "paddlefx",
        "--reference-python",
        python,
        "--candidate-python",
        python,
        env=OWN_PACKAGE,
        status=1,
    )
    # paddlefx makes one layer of the whole model, which is named beside the reference's.
    assert [culprit["op"] for culprit in result["findings"][0]["culprits"]] == ["GraphLayerImpl.forward", "Shift"]


def test_missing_paddlefx_says_how_to_get_it():
    result = twinrun.check(nn.Linear(2, 2), "paddlefx", paddle.rand([1, 2]))
    assert result.verdict == "inconclusive"
    assert "pip install git+" in result.not_run[0].why


class Gate(nn.Layer):
    def forward(self, x):
        return x * (2.0 if paddle.in_dynamic_mode() else 2.01)


class Net(nn.Layer):
    def __init__(self, middle=None, epsilon=1e-5):
        super().__init__()
        self.first, self.norm, self.second = nn.Linear(8, 8), nn.LayerNorm(8, epsilon), nn.Linear(8, 3)
        self.block = nn.Sequential(nn.Linear(8, 8), middle or nn.Tanh())
        self.eval()

    def forward(self, x):
        x = self.first(x)
        return self.second(self.norm(x + self.block(x)))


@pytest.mark.parametrize("target", ["paddle-static", "paddle-inference"])
def test_planted_fault_is_traced_to_its_layer(target):
    x = paddle.randn([4, 8])
    model = Net()
    twinrun.assert_same(model, target, x, dynamic=({0: "batch"},))
    assert "forward" not in vars(model)
    (finding,) = faults(twinrun.check(Net(Gate()), target, x))
    assert [(culprit.op, culprit.module) for culprit in finding.culprits] == [("Gate", "block.1")]
    assert finding.culprits[0].source.startswith(__file__)
    assert (finding.stage, type(finding.inputs[0])) == ("capture", paddle.Tensor)


def test_gradients():
    model, x = Net(), paddle.randn([4, 8])
    # In eval mode, a static graph silently has no backward pass.
    assert twinrun.check(model, "paddle-static", x, gradients=True).verdict == "differs"
    model.train()
    twinrun.assert_same(model, "paddle-static", x, gradients=True)


def test_saved_program():
    model, other, x = Net(), Net(epsilon=5e-4), paddle.randn([4, 8])
    other.set_state_dict(model.state_dict())
    for name, layer in {"right": model, "wrong": other}.items():
        paddle.jit.save(layer, name, [paddle.static.InputSpec([None, 8], name="x")])
    twinrun.assert_same(model, "right.json", x)
    assert faults(twinrun.check(model, "wrong.json", x))[0].culprits[0].op == "layer_norm"
    assert report("check", "right.json", "wrong.json", status=1)["findings"][0]["culprits"][0]["op"] == "layer_norm"


class Original(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.second = torch.nn.Linear(8, 8), torch.nn.LayerNorm(8), torch.nn.Linear(8, 3)
        self.block = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh())

    def forward(self, x):
        x = self.first(x)
        return self.second(self.norm(x + self.block(x)))


def ported(original, port, forgets=""):
    weights = {name: tensor.numpy() for name, tensor in original.state_dict().items()}
    port.set_state_dict(
        {name: np.ascontiguousarray(array if name == forgets else array.T) for name, array in weights.items()}
    )
    return port


def test_port_from_pytorch_names_the_first_layer_that_differs():
    original, x = Original().eval(), torch.randn(4, 8)
    twinrun.assert_same(original, ported(original, Net()), x)
    for port, module in [
        (ported(original, Net(), forgets="block.0.weight"), "block.0"),
        (ported(original, Net(epsilon=5e-4)), "norm"),
        (ported(original, Net(nn.Softsign())), "block.1"),
    ]:
        assert faults(twinrun.check(original, port, x))[0].culprits[0].node == module
        assert module in [culprit.module for culprit in faults(twinrun.check(port, original, x))[0].culprits]


def test_last_place_of_one_in_a_small_output_is_an_edge_and_more_is_a_fault():
    x = paddle.randn([4, 16])
    model = nn.Sequential(nn.ELU())
    model.eval()
    report = twinrun.assert_same(model, lambda x: paddle.where(x > 0, x, paddle.expm1(x)), x)
    assert {finding.severity for finding in report.findings} == {"edge"}
    assert twinrun.check(model, lambda x: model(x) * (x.abs() > 1e-5).astype("float32"), x).verdict == "differs"
