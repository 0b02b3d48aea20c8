"""Published models with default options, from Hugging Face. Each is the same, and a fault planted in it is located."""

import copy

import numpy as np
import onnx
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import nn

import twinrun
from support import blamed, faults, scaled, with_attribute, with_weight
from torch_support import exported

pytestmark = pytest.mark.slow

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXT = {0: "batch", 1: "length"}


class Call(nn.Module):
    """A model called with named inputs, for one of its outputs."""

    def __init__(self, model, names, output, **fixed):
        super().__init__()
        self.model, self.names, self.output, self.fixed = model, names, output, fixed
        self.eval()

    def forward(self, *tensors):
        return self.model(**dict(zip(self.names, tensors, strict=True)), **self.fixed)[self.output]


class Decoder(nn.Module):
    """One step of generation, with the key-value cache as plain tensors."""

    def __init__(self):
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
        self.eval()

    def forward(self, ids, *past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = self.model(ids, past_key_values=cache, use_cache=True)
        return result.logits, *(
            tensor for layer in result.past_key_values.layers for tensor in (layer.keys, layer.values)
        )


def text(length=9):
    ids, mask = torch.randint(1000, 20000, (2, length)), torch.ones(2, length, dtype=torch.long)
    mask[1, -3:] = 0
    return ids, mask


def distilbert():
    model = transformers.AutoModel.from_pretrained("distilbert/distilbert-base-uncased")
    return Call(model, ["input_ids", "attention_mask"], "last_hidden_state"), text(), (TEXT, TEXT)


def t5():
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small", attn_implementation="eager")
    names = ["input_ids", "attention_mask", "decoder_input_ids"]
    return Call(model, names, "logits", use_cache=False), (*text(), text(5)[0]), (TEXT, TEXT, {0: "batch", 1: "target"})


def whisper():
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")
    args = torch.randn(2, 80, 3000) / 2, text(5)[0]
    return Call(model, ["input_features", "decoder_input_ids"], "logits", use_cache=False), args, ({0: "batch"}, TEXT)


def vit():
    model = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return Call(model, ["pixel_values"], "logits"), (torch.rand(2, 3, 224, 224) * 2 - 1,), ({0: "batch"},)


def resnet():
    import timm

    return (
        timm.create_model("resnet18.a1_in1k", pretrained=True).eval(),
        (torch.randn(2, 3, 224, 224),),
        ({0: "batch"},),
    )


def dynamic_export(model, args, dynamic):
    shapes = torch.export.ShapesCollection()
    for tensor, axes in zip(args, dynamic, strict=True):
        shapes[tensor] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
    return exported(model, args, dynamic_shapes=shapes.dynamic_shapes(model, args))


def flipped_mask(model):
    """Masked places get the largest score instead of the least."""
    model = copy.deepcopy(model)
    hugely_negative = {
        tensor.name
        for tensor in model.graph.initializer
        if tensor.data_type == 1 and onnx.numpy_helper.to_array(tensor).min() < -1e30
    }
    chosen = next(each for each in model.graph.node if each.op_type == "Where" and set(each.input) & hugely_negative)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(1e4, np.float32), "flipped"))
    chosen.input[:] = ["flipped" if name in hugely_negative else name for name in chosen.input]
    return model, chosen.name


def scaled_filter(model):
    conv = [each for each in model.graph.node if each.op_type == "Conv"][9]
    return with_weight(model, conv.input[1], scaled(1.001)), conv.name


@pytest.mark.parametrize(
    ("make", "plant"),
    [
        (distilbert, flipped_mask),
        (t5, lambda model: with_attribute(model, "Softmax", "axis", -2, 4)),
        (whisper, lambda model: with_attribute(model, "Gelu", "approximate", "tanh", 3)),
        (vit, lambda model: with_attribute(model, "LayerNormalization", "epsilon", 1e-3, 2)),
        (resnet, scaled_filter),
    ],
    ids=["distilbert", "t5", "whisper", "vit", "resnet"],
)
def test_export_is_the_same_and_a_planted_fault_is_located(make, plant):
    model, args, dynamic = make()
    sound = dynamic_export(model, args, dynamic)
    assert twinrun.assert_same(model, sound, args, dynamic=dynamic).targets[0].trials >= 8
    faulty, culprit = plant(sound)
    report = twinrun.check(model, faulty, args, dynamic=dynamic)
    assert culprit in blamed(report), report
    assert len(faults(report)) == 1, report


def test_decoder_with_its_cache_over_several_steps():
    model, steps = Decoder(), []
    with torch.no_grad():
        logits, *past = model(text(4)[0])
        for _ in range(3):
            steps.append((logits[:, -1:].argmax(-1), *past))
            logits, *past = model(*steps[-1])
    dynamic = ({0: "batch"}, *[{0: "batch", 2: "past"}] * len(past))
    sound = dynamic_export(model, steps[0], dynamic)
    twinrun.assert_same(model, sound, inputs=steps, dynamic=dynamic)
    faulty, culprit = with_attribute(sound, "LayerNormalization", "epsilon", 1e-3, 1)
    assert blamed(twinrun.check(model, faulty, inputs=steps, dynamic=dynamic)) == {culprit}


class TestPublishedMiniLM:
    @pytest.fixture
    def check(self):
        ids, mask = text()
        model = transformers.AutoModel.from_pretrained(MINILM)
        kwargs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": torch.zeros_like(ids)}
        return lambda candidate: twinrun.check(model, candidate, kwargs=kwargs, outputs="last_hidden_state")

    def test_is_the_same_and_a_planted_fault_is_located(self, check):
        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        assert check(path).verdict == "same"
        assert twinrun.check(path).verdict == "same"
        faulty, culprit = with_attribute(onnx.load(path), "Softmax", "axis", -2, 3)
        report = check(faulty)
        assert blamed(report) == {culprit}
        assert "layer.3" in faults(report)[0].culprits[0].module

    def test_published_int8_file(self, check):
        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
        report = check(path)
        assert report.verdict == "same", report
        model = onnx.load(path)
        product = [each for each in model.graph.node if each.op_type == "MatMulInteger"][14]
        faulty = with_weight(model, product.input[1].replace("_quantized", "_scale"), scaled(1.2))
        assert blamed(check(faulty)) == {product.name}

    def test_float16_copy(self, check):
        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        model = convert_float_to_float16(onnx.load(path), keep_io_types=True)
        assert check(model).verdict == "same"
        assert twinrun.check(path, model).verdict == "same"
        product = next(each for each in model.graph.node if each.name == "/encoder/layer.2/output/dense/MatMul")
        assert product.name in blamed(check(with_weight(model, product.input[1], scaled(1.02))))


def test_smollm2_in_bfloat16():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    reference, candidate = (
        transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype).eval()
        for dtype in (torch.float32, torch.bfloat16)
    )
    tokens = transformers.AutoTokenizer.from_pretrained(name)(
        "The river rose, and the bridge closed.", return_tensors="pt"
    )
    kwargs = dict(tokens, use_cache=False)
    twinrun.assert_same(reference, candidate, kwargs=kwargs)
    candidate.model.layers[17].mlp.up_proj.weight.data *= 1.05
    (finding,) = faults(twinrun.check(reference, candidate, kwargs=kwargs))
    assert finding.culprits[-1].module == "model.layers.17.mlp.up_proj"


@pytest.mark.parametrize(
    ("name", "target"),
    [("distilbert/distilgpt2", "onnx"), ("google/vit-base-patch16-224", "export"), ("openai/whisper-tiny", "export")],
)
def test_model_by_name(name, target):
    twinrun.assert_same(f"hf:{name}", target)
