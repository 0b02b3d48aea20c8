"""Transformers models by directory, and causal language models through generation."""

import pytest
import tokenizers
import torch
import transformers

import twinrun
from support import faults, refusal, report, run, saved, write
from torch_support import exported

SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}


def create_decoder(model_type="llama", attention="sdpa", **settings):
    torch.manual_seed(0)
    settings = {"vocab_size": 64, "max_position_embeddings": 300, "initializer_range": 0.1} | settings
    config = transformers.AutoConfig.for_model(model_type, num_key_value_heads=2, **SIZES, **settings)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()


def change_arguments(model, change):
    model.model.register_forward_pre_hook(lambda _, args, kwargs: (args, kwargs | change(kwargs)), with_kwargs=True)
    return model


def save_tokenizer(directory):
    words = {word: index for index, word in enumerate(["[UNK]", "[PAD]", "the", "ferry", "left", "at", "we", "on"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]").save_pretrained(directory)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_other_attention_is_the_same(dtype):
    result = twinrun.assert_same(create_decoder(attention="eager"), create_decoder().to(dtype))
    met = {goal.name for goal in result.coverage if goal.is_met}
    assert {"decode steps", "left padding", "a length past 256 in decoding", "a length of 300"} <= met


def test_window_is_crossed_and_its_position_named():
    reference, candidate = (create_decoder("mistral", sliding_window=window) for window in (40, 41))
    finding = faults(twinrun.check(reference, candidate))[0]
    assert finding.culprits[0].module == "model.layers.0.self_attn"
    assert "first at position 40, in call 3 of 5, a decode step" in finding.when
    assert "capture" not in finding.why + finding.stage


def test_max_length_lists_what_it_leaves_out():
    reference, candidate = (create_decoder("mistral", sliding_window=window) for window in (40, 41))
    assert "a length past 40" in str(twinrun.assert_same(reference, candidate, max_length=32))


def test_mask_that_decoding_drops_is_found():
    def drop_mask(kwargs):
        return {"attention_mask": None} if kwargs["input_ids"].shape[1] == 1 else {}

    (finding,) = faults(twinrun.check(create_decoder(), change_arguments(create_decoder(), drop_mask)))
    assert "padded on the left" in finding.when
    assert "a decode step" in finding.when


def test_export_with_a_cache_is_the_same():
    result = twinrun.check(create_decoder(attention="eager"), ["onnx", "openvino", "trace"])
    assert [target.verdict for target in result.targets] == ["same", "same", "inconclusive"], result


class Step(torch.nn.Module):
    def __init__(self, value_gain):
        super().__init__()
        self.model, self.value_gain = create_decoder(attention="eager"), value_gain
        self.eval()

    def forward(self, input_ids, attention_mask, position_ids, past):
        cache = transformers.DynamicCache()
        for layer in range(2):
            cache.update(past[2 * layer], past[2 * layer + 1] * self.value_gain, layer)
        logits = self.model(input_ids, attention_mask, position_ids, cache, use_cache=True).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


@pytest.mark.parametrize(("value_gain", "expected"), [(1, "same"), (1.001, "differs")])
def test_onnx_file_with_past_tensors(value_gain, expected):
    ids, dynamic = torch.arange(6).reshape(2, 3), torch.export.Dim.DYNAMIC
    args = ids, torch.ones(2, 8, dtype=torch.long), ids + 5, [torch.randn(2, 2, 5, 16) for _ in range(4)]
    shapes = [{0: dynamic, 1: dynamic}] * 3 + [[{0: dynamic, 2: dynamic}] * 4]
    path = saved(exported(Step(value_gain), args, dynamic_shapes=shapes), "step.onnx")
    result = twinrun.check(create_decoder(), path)
    assert result.verdict == expected, result
    assert all("first at position 16, in call 2" in finding.when for finding in faults(result))


def test_directories_with_a_prompt():
    create_decoder().save_pretrained("reference")
    create_decoder(rms_norm_eps=1e-4).save_pretrained("candidate")
    assert "no tokenizer" in refusal("check", "reference", "candidate", "--prompt", "the ferry")
    save_tokenizer("reference")
    result = report("check", "reference", "candidate", "--prompt", "we left", "--prompt", "on the ferry", status=1)
    assert "layernorm" in result["findings"][0]["culprits"][0]["module"]


def test_encoder_directory_gets_its_example_from_its_tokenizer():
    transformers.AutoModel.from_config(transformers.BertConfig(vocab_size=64, **SIZES)).save_pretrained("encoder")
    save_tokenizer("encoder")
    assert 'axis "length" from 1 to 512' in run("check", "encoder", "encoder", status=0).stdout


def test_remote_code_does_not_run_unasked(tmp_path):
    (tmp_path / "custom").mkdir()
    write("custom/config.json", '{"model_type": "custom", "auto_map": {"AutoConfig": "code.Config"}}')
    write("custom/code.py", "open('ran', 'w')")
    assert "--trust-remote-code" in refusal("check", "custom", "--as", "onnx")
    assert not (tmp_path / "ran").exists()


def test_options_of_generation_are_refused_elsewhere():
    for option in ({"max_length": 8}, {"prompt": "the ferry"}):
        with pytest.raises(twinrun.UsageError):
            twinrun.check(torch.relu, torch.relu, torch.randn(4), **option)
