"""A token classifier's logits for a pack. ModernBERT reads it with no padding and no full mask."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence

from sopo.core.span_kinds import READER_LABELS
from sopo.engines.deberta import reader_logits
from sopo.engines.deberta_lookup import padded_logits
from sopo.rl.packing import Pack


def is_packed(config: Any) -> bool:
    return bool(config.model_type == "modernbert")


def is_reader(model: Any) -> bool:
    return tuple(model.config.id2label.values()) == READER_LABELS


def token_logits(model: Any, pack: Pack) -> Tensor:
    """Returns the logits of a pack, as [token, label]."""
    if is_reader(model):
        is_detecting_on_gpu = model.device.type == "cuda" and not torch.is_grad_enabled()
        return padded_logits(model, pack) if is_detecting_on_gpu else reader_logits(model, pack)
    ids, positions = torch.tensor([pack.ids, pack.positions], device=model.device)
    if is_packed(model.config):
        paths = torch.tensor([place for path in pack.paths for place in path], device=model.device)
        logits: Tensor = model(
            input_ids=ids[None],
            position_ids=positions[None],
            attention_mask=dict.fromkeys(model.config.layer_types),
            attend=partial(_attend, model.config, pack, paths),
        ).logits[0]
        return logits.float()
    rows = list(ids.split(pack.branch_sizes))
    mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
    batch = pad_sequence(rows, batch_first=True, padding_value=model.config.pad_token_id or 0)
    padded: Tensor = model(input_ids=batch, attention_mask=mask).logits
    return padded[mask.bool()].float()


def _attend(
    config: Any,
    pack: Pack,
    paths: Tensor,
    layer: int,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float,
) -> Tensor:
    """Computes one layer's attention, in which each branch of the pack sees only its own path."""
    is_local = config.layer_types[layer] == "sliding_attention"
    attention = partial(_within, config.sliding_window) if is_local else scaled_dot_product_attention
    if len(paths) > len(pack.ids):
        key, value = key.index_select(2, paths), value.index_select(2, paths)
    sizes = [len(path) for path in pack.paths]
    queries = query.split(pack.branch_sizes, dim=2)
    rows = zip(queries, key.split(sizes, dim=2), value.split(sizes, dim=2), strict=True)
    return torch.cat([attention(q, k, v, scale=scale).transpose(1, 2) for q, k, v in rows], dim=1)


def _within(reach: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """Computes attention in which each token sees those at most `reach` away.

    A block of `reach` queries then needs only three blocks of keys: its own and the two beside it.
    The queries are the last of the keys' tokens.
    """
    length = query.shape[2]
    spare = -length % reach  # the padding that fills the last block
    before = min(key.shape[2] - length, reach)  # the keys before the first query that it can see
    count = (length + spare) // reach  # the number of blocks

    def neighbours(states: Tensor) -> Tensor:  # [blocks, heads, tokens, size]
        padded = pad(states[0, :, -length - before :], (0, 0, reach - before, spare + reach))
        blocks = padded.unflatten(1, (count + 2, reach)).transpose(0, 1)
        return torch.cat([blocks[:-2], blocks[1:-1], blocks[2:]], dim=2)

    places = torch.arange(-reach, length + spare + reach, device=query.device)
    keys = places.unfold(0, 3 * reach, reach)[:, None, None, :]
    queries = places[reach:-reach].view(-1, 1, reach, 1)
    mask = ((keys - queries).abs() <= reach) & (keys >= -before) & (keys < length)
    blocks = pad(query[0], (0, 0, 0, spare)).unflatten(1, (count, reach)).transpose(0, 1)
    seen = scaled_dot_product_attention(blocks, neighbours(key), neighbours(value), mask, scale=scale)
    return seen.transpose(0, 1).flatten(1, 2)[None, :, :length]
