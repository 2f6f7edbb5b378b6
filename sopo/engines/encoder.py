"""Runs a token classifier. ModernBERT reads a batch as one row, with no padding and no full mask."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForTokenClassification

from sopo.config import Precision
from sopo.core.errors import InputError, SopoError
from sopo.engines.attention import IMPLEMENTATION
from sopo.engines.devices import device, dtype_of, has_gpu
from sopo.engines.loading import load_model_config, loading
from sopo.engines.matmul import use_fastest_products


class Encoder:
    def __init__(self, name: str, precision: Precision) -> None:
        self._name, self.config = name, load_model_config(name)
        self._is_packed = self.config.model_type == "modernbert"
        with loading(name):
            model, report = AutoModelForTokenClassification.from_pretrained(
                name,
                dtype=dtype_of(precision),
                attn_implementation=IMPLEMENTATION if self._is_packed else None,
                output_loading_info=True,
            )
        if report["missing_keys"]:
            raise InputError(f"{name} has no weights for {min(report['missing_keys'])}")
        if not has_gpu():
            use_fastest_products(model)
        self._model = model.to(device()).eval()

    @torch.inference_mode()
    def probabilities(self, rows: Sequence[Sequence[int]]) -> list[list[float]]:
        """Of the second label, for each token."""
        ids = [torch.tensor(row, device=device()) for row in rows]
        logits = self._packed(ids) if self._is_packed else self._padded(ids)
        if not all(row.isfinite().all() for row in logits):
            raise SopoError(f"the logits of {self._name} are not finite")
        return [row.float().softmax(-1)[:, 1].tolist() for row in logits]

    def _padded(self, ids: list[Tensor]) -> Sequence[Tensor]:
        mask = pad_sequence([torch.ones_like(row) for row in ids], batch_first=True)
        batch = pad_sequence(ids, batch_first=True, padding_value=self.config.pad_token_id or 0)
        logits = self._model(input_ids=batch, attention_mask=mask).logits
        return [each[: len(row)] for each, row in zip(logits, ids, strict=True)]

    def _packed(self, ids: list[Tensor]) -> Sequence[Tensor]:
        lengths = [len(row) for row in ids]
        logits: Tensor = self._model(
            input_ids=torch.cat(ids)[None],
            position_ids=torch.cat([torch.arange(length, device=device()) for length in lengths])[None],
            attention_mask=dict.fromkeys(self.config.layer_types),
            attend=partial(_attend, self.config, lengths),
        ).logits
        return tuple(logits[0].split(lengths))


def _attend(
    config: Any, lengths: list[int], layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float
) -> Tensor:
    is_local = config.layer_types[layer] == "sliding_attention"
    attention = partial(_within, config.sliding_window) if is_local else scaled_dot_product_attention
    rows = zip(*(states.split(lengths, dim=2) for states in (query, key, value)), strict=True)
    return torch.cat([attention(q, k, v, scale=scale).transpose(1, 2) for q, k, v in rows], dim=1)


def _within(reach: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """Each token sees those at most `reach` away, so a block of `reach` queries needs three of keys."""
    length = query.shape[2]
    spare = -length % reach

    def blocks(states: Tensor, margin: int) -> Tensor:  # [blocks, heads, tokens, size]
        padded = pad(states[0], (0, 0, margin, spare + margin))
        return padded.unfold(1, reach + 2 * margin, reach).permute(1, 0, 3, 2)

    places = torch.arange(-reach, length + spare + reach, device=query.device)
    keys = places.unfold(0, 3 * reach, reach)[:, None, None, :]
    queries = places[reach:-reach].view(-1, 1, reach, 1)
    mask = ((keys - queries).abs() <= reach) & (keys >= 0) & (keys < length)
    seen = scaled_dot_product_attention(
        blocks(query, 0), blocks(key, reach), blocks(value, reach), mask, scale=scale
    )
    return seen.transpose(0, 1).flatten(1, 2)[None, :, :length]
