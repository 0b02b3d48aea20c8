"""Loads a transformers model from the Hugging Face hub or a directory, and makes its example."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from ..._core import UsageError
from ..._example import Example
from ..base import quiet
from .generation import create_generation_example, is_causal_language_model

_DEFAULT_PROMPTS = (
    "The ferry left at 7:45, so we walked along the harbour and counted the gulls on each roof.",
    "def count_words(text):\n    return len(text.split())  # 1,024 at most",
)


def _load_part(loader: Any, name: str, trusts_remote_code: bool, **options: Any) -> Any:
    location = name.removeprefix("hf:")
    try:
        with quiet():
            return loader.from_pretrained(
                location, local_files_only=location == name, trust_remote_code=trusts_remote_code, **options
            )
    except (OSError, ValueError) as error:
        if "trust_remote_code" in str(error):
            raise UsageError(f"{name} needs Python code of its own. To run that, give --trust-remote-code") from None
        raise UsageError(f"cannot load {name}: {str(error).strip().splitlines()[0]}") from None


def load_pretrained(name: str, trusts_remote_code: bool) -> Any:
    """In float32, whatever type the weights are stored in."""
    config = _load_part(transformers.AutoConfig, name, trusts_remote_code)
    is_remote_decoder = "AutoModelForCausalLM" in getattr(config, "auto_map", ())
    default = transformers.AutoModelForCausalLM if is_remote_decoder else transformers.AutoModel
    loader = getattr(transformers, (config.architectures or ["AutoModel"])[0], default)
    model, loading = _load_part(loader, name, trusts_remote_code, dtype=torch.float32, output_loading_info=True)
    if loading["missing_keys"]:
        raise UsageError(f"{name} lacks the weight {min(loading['missing_keys'])} of {type(model).__name__}")
    model.config.use_cache = False  # Generation asks for it in each call.
    return model.eval()


def _load_tokenizer(name: str, trusts_remote_code: bool, is_required: bool) -> Any:
    if name.startswith("hf:") or any(Path(name).glob("tokenizer*")) or any(Path(name).glob("vocab*")):
        return _load_part(transformers.AutoTokenizer, name, trusts_remote_code)
    if is_required:
        raise UsageError(f"{name} holds no tokenizer. Save one there, or give --inputs")
    return None


def create_example(
    model: Any, name: str, trusts_remote_code: bool, prompts: Sequence[str], may_generate: bool
) -> Example | None:
    """Text, an image or a sound, through the model's own tokenizer or processor. None for any other input."""
    texts, config, batch = list(prompts or _DEFAULT_PROMPTS), model.config, {0: "batch"}
    if is_causal_language_model(model) and may_generate:
        tokenizer = _load_tokenizer(name, trusts_remote_code, bool(prompts))
        return create_generation_example(model, tokenizer(texts)["input_ids"] if tokenizer else [])
    if prompts and model.main_input_name != "input_ids":
        raise UsageError(f"{name} takes {model.main_input_name}, and no prompt")
    axes: dict[Any, Any] = batch
    if model.main_input_name == "input_ids":
        tokenizer = _load_tokenizer(name, trusts_remote_code, True)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        arguments = tokenizer(texts if len(texts) > 1 else texts * 2, padding=True, return_tensors="pt")
        limit = min(getattr(config, "max_position_embeddings", 0), tokenizer.model_max_length)
        axes = batch | {1: ("length", 1, limit) if limit > 0 else "length"}
    elif model.main_input_name == "pixel_values":
        images = np.random.default_rng(0).integers(0, 256, (2, 16, 16, 3), np.uint8).repeat(16, 1).repeat(16, 2)
        arguments = _load_part(transformers.AutoImageProcessor, name, trusts_remote_code)(
            list(images), return_tensors="pt"
        )
    elif model.main_input_name in ("input_features", "input_values"):
        extractor = _load_part(transformers.AutoFeatureExtractor, name, trusts_remote_code)
        seconds = np.arange(2 * extractor.sampling_rate) / extractor.sampling_rate
        sweeps = [0.3 * np.sin(rate * seconds**2) for rate in (3000, 7000)]
        arguments = extractor(sweeps, sampling_rate=extractor.sampling_rate, return_tensors="pt")
    else:
        return None
    arguments, dynamic = dict(arguments), dict.fromkeys(arguments, axes)
    if config.is_encoder_decoder:
        arguments["decoder_input_ids"] = torch.arange(10).reshape(2, 5) * 37 % config.vocab_size
        dynamic["decoder_input_ids"] = batch | {1: "decoder_length"}
    return Example((), arguments, dynamic)
