"""Calls a causal language model of transformers as generation does: in steps, with a cache."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch

from ..._core import UsageError
from ..._example import Example

_BATCH = {0: "batch", 1: "length"}
_BOUNDARY_KEYS = ("sliding_window", "window_size", "attention_chunk_size", "original_max_position_embeddings")


def is_causal_language_model(model: Any) -> bool:
    model = getattr(model, "_orig_mod", model)  # Under torch.compile.
    return (
        hasattr(model, "can_generate")
        and model.can_generate()
        and model.main_input_name == "input_ids"
        and not model.config.is_encoder_decoder
    )


def create_generation_example(model: Any, prompts: Sequence[Sequence[int]]) -> Example:
    """The form of a generation trial, and the facts that the engine plans the real ones from."""
    model = getattr(model, "_orig_mod", model)
    config = model.config.get_text_config()
    parameters = inspect.signature(model.forward).parameters
    cache_name = next((name for name in ("cache", "past_key_values", "cache_params") if name in parameters), None)
    if cache_name is None:
        raise UsageError(f"{type(model).__name__} takes no cache, so it cannot generate. Give example inputs")
    settings = config.to_dict()
    settings |= settings.get("rope_parameters") or {}
    ids = torch.arange(6, device=model.device).repeat(2, 1)
    tensors = ids, torch.ones_like(ids), ids.clone(), torch.tensor([4, 2]), torch.tensor(1)
    language_model = {
        "vocabulary_size": config.vocab_size,
        "position_count": max(getattr(config, "max_position_embeddings", None) or 0, 0),
        "boundaries": [settings[key] for key in _BOUNDARY_KEYS if isinstance(settings.get(key), int)],
        "prompts": [list(prompt) for prompt in prompts],
        "cache_name": cache_name,
        "takes_positions": "position_ids" in parameters,
    }
    example = Example(tensors, None, (_BATCH, _BATCH, _BATCH, {0: "calls"}), language_model)
    example.parameters = ["input_ids", "attention_mask", "position_ids", "call_lengths", "token_stride"]
    return example


def _run_step(model: Any, facts: dict[str, Any], ids: Any, mask: Any, positions: Any, cache: Any) -> tuple[Any, Any]:
    arguments = {facts["cache_name"]: cache} | ({"position_ids": positions} if facts["takes_positions"] else {})
    output = model(input_ids=ids, attention_mask=mask, use_cache=True, **arguments)
    return output.logits, getattr(output, facts["cache_name"])


def compute_logits(model: Any, facts: dict[str, Any], tensors: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
    """Runs the calls of one generation trial."""
    ids, mask, positions, call_lengths, token_stride = tensors
    cache, start, parts = None, 0, []
    for count in call_lengths.tolist():
        end = start + count
        logits, cache = _run_step(model, facts, ids[:, start:end], mask[:, :end], positions[:, start:end], cache)
        parts.append(logits[..., :: token_stride.tolist()].contiguous())
        start = end
    return {"logits": torch.cat(parts, 1).masked_fill(mask[..., None] == 0, 0)}


class Step(torch.nn.Module):
    """One call with the cache as plain tensors, which is the form that an exporter needs."""

    def __init__(self, model: Any, facts: dict[str, Any]) -> None:
        super().__init__()
        self.model, self.facts = model, facts
        self.training = model.training

    def forward(self, ids: Any, mask: Any, positions: Any, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        from transformers import DynamicCache

        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits, cache = _run_step(self.model, self.facts, ids, mask, positions, cache)
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    def create_example(self) -> Example:
        ids = torch.arange(8).repeat(2, 1)
        mask = (ids >= torch.tensor([[0], [1]])).long()
        with torch.no_grad():
            _, *past = self(ids[:, :5], mask[:, :5], ids[:, :5])
        tensors = [tensor.clone() for tensor in (ids[:, 5:], mask, ids[:, 5:], *past)]
        axes = [_BATCH, {0: "batch", 1: "total"}, _BATCH, *[{0: "batch", 2: "past"}] * len(past)]
        example = Example(tensors, None, axes)
        example.parameters = ["input_ids", "attention_mask", "position_ids"]
        example.parameters += [f"past_key_values.{k // 2}.{('key', 'value')[k % 2]}" for k in range(len(past))]
        return example
