"""Keys and values of the sequences being decoded: one row each, written in place."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def head_size(config: Any) -> int:
    return int(getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads)


def key_heads(config: Any) -> int:
    return int(getattr(config, "num_key_value_heads", None) or config.num_attention_heads)


class Pool:
    """Holds a tensor for each layer, as [key or value, row, head, token, size].

    Outside the pool, a run of tokens is one tensor: [layer, key or value, head, token, size].
    """

    def __init__(self, config: Any, like: Tensor) -> None:
        size = head_size(config)
        self.no_tokens = like.new_zeros(config.num_hidden_layers, 2, config.num_key_value_heads, 0, size)
        self.layers: list[Tensor] = [layer.new_zeros(2, 0, *layer.shape[1:]) for layer in self.no_tokens]

    @property
    def rows(self) -> int:
        return self.layers[0].shape[1]

    @property
    def width(self) -> int:
        return self.layers[0].shape[3]

    def blank(self, tokens: int) -> Tensor:
        layers, _, heads, _, size = self.no_tokens.shape
        return self.no_tokens.new_empty(layers, 2, heads, tokens, size)

    def resize(self, rows: int, width: int) -> None:
        kept_rows, kept_width = min(rows, self.rows), min(width, self.width)
        for index, old in enumerate(self.layers):  # a layer at a time, so that memory never doubles
            new = old.new_zeros(2, rows, old.shape[2], width, old.shape[4])
            new[:, :kept_rows, :, :kept_width] = old[:, :kept_rows, :, :kept_width]
            self.layers[index] = new

    def write(self, row: int, cached: Tensor) -> None:
        for layer, part in zip(self.layers, cached, strict=True):
            layer[:, row, :, : part.shape[2]] = part

    def read(self, row: int, tokens: int) -> Tensor:
        return torch.stack([layer[:, row, :, :tokens] for layer in self.layers])

    def move(self, source: int, target: int, tokens: int) -> None:
        for layer in self.layers:
            layer[:, target, :, :tokens] = layer[:, source, :, :tokens]


class DecodeAttention:
    """Attention for one new token in each row, over the row itself and over its group's prefix.

    The rows that share a prefix are called a family. A prefix's keys are read once for the whole family.
    """

    def __init__(self, pool: Pool, lengths: list[int], prefixes: Sequence[Tensor]) -> None:
        self._pool = pool
        self._count = len(lengths)
        self._width = max(lengths) + 1
        device = pool.no_tokens.device
        self._rows = torch.arange(self._count, device=device)
        self._slots = torch.tensor(lengths, device=device)  # where each row's new token goes
        self._unused = (torch.arange(self._width, device=device) > self._slots[:, None])[:, None, None]
        members: dict[int, list[int]] = {}
        for row, prefix in enumerate(prefixes):
            members.setdefault(id(prefix), []).append(row)
        self._families = [(prefixes[rows[0]], len(rows)) for rows in members.values()]
        by_family = [row for rows in members.values() for row in rows]
        self._is_in_order = by_family == sorted(by_family)
        self._by_family = torch.tensor(by_family, device=device)
        self._by_row = self._by_family.argsort()
        self._longest = max(prefix.shape[3] for prefix in prefixes)

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        count, width = self._count, self._width
        heads, size = key.shape[1], key.shape[3]
        keys, values = self._pool.layers[layer][:, :count, :, :width]
        keys[self._rows, :, self._slots] = key[0].transpose(0, 1)
        values[self._rows, :, self._slots] = value[0].transpose(0, 1)
        # Query heads that share a key head become rows of one product, so no key is repeated.
        query = (query[0].transpose(0, 1) * scale).reshape(count, heads, -1, size)
        repeats = query.shape[2]
        family_sizes = [members * repeats for _, members in self._families]
        prefixes = [prefix[layer].unbind() for prefix, _ in self._families]

        # The scores on a row's own tokens and on its prefix stand side by side, for one softmax.
        # With the keys as the first operand, a CPU does not copy them to transpose them.
        own_scores = (keys @ query.mT).mT.masked_fill_(self._unused, -torch.inf)
        scores = query.new_full((heads, count * repeats, width + self._longest), -torch.inf)
        scores[..., :width] = self._to_families(own_scores)
        prefix_scores = scores[..., width:].split(family_sizes, dim=1)
        family_queries = self._to_families(query).split(family_sizes, dim=1)
        for block, queries, (prefix_keys, _) in zip(prefix_scores, family_queries, prefixes, strict=True):
            block[..., : prefix_keys.shape[1]] = queries @ prefix_keys.mT
        weights = scores.softmax(-1)

        prefix_weights = weights[..., width:].split(family_sizes, dim=1)
        from_prefixes = [
            block[..., : prefix_values.shape[1]] @ prefix_values
            for block, (_, prefix_values) in zip(prefix_weights, prefixes, strict=True)
        ]
        output: Tensor = self._to_rows(weights[..., :width]) @ values
        output += self._to_rows(torch.cat(from_prefixes, dim=1))
        return output.reshape(1, count, -1, size)

    def _to_families(self, tensor: Tensor) -> Tensor:
        """Rearranges [row, head, repeat, x] as [head, family member and repeat, x]."""
        by_head = tensor.transpose(0, 1)
        if not self._is_in_order:
            by_head = by_head.index_select(1, self._by_family)
        return by_head.flatten(1, 2)

    def _to_rows(self, tensor: Tensor) -> Tensor:
        """Undoes `_to_families`."""
        by_row = torch.unflatten(tensor, 1, (self._count, -1)).transpose(0, 1)
        return by_row if self._is_in_order else by_row.index_select(0, self._by_row)
