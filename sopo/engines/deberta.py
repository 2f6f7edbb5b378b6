"""Runs a DeBERTa as a reader, in which a response sees its context and the context sees no response.

A context is therefore computed once for all of its responses in a pack, and the result is exact.

DeBERTa adds two terms to the usual attention score: the query times a vector for the distance to the key,
and the key times another such vector. Each is one matrix product with a table of distances, of which
`_diagonals` then picks the entries without copying them. That suits training. For ONNX and for detection on
a GPU, deberta_lookup.py computes the same attention in another way.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

from sopo.rl.packing import Pack

_TERMS = 3  # in an attention score, which is scaled by their number


def can_read(config: Any) -> bool:
    """Whether a model has the architecture of DeBERTa-v3, which is the one that this module computes."""
    if config.model_type != "deberta-v2" or config.position_biased_input:
        return False
    return (
        set(config.pos_att_type or ()) == {"c2p", "p2c"}
        and getattr(config, "share_att_key", False)
        and getattr(config, "position_buckets", 0) > 0
        and getattr(config, "norm_rel_ebd", "") == "layer_norm"
        and not getattr(config, "conv_kernel_size", 0)
    )


def reader_logits(model: Any, pack: Pack) -> Tensor:
    """Returns the logits of a pack, as [token, label]. A row's opening is its context."""
    encoder = model.deberta.encoder
    groups = _groups(pack)
    reach = max(len(path) for path in pack.paths)
    buckets = buckets_within(encoder, reach).to(model.device)
    distances = distance_vectors(encoder)

    states = model.deberta.embeddings(torch.tensor([pack.ids], device=model.device))[0]
    for layer in encoder.layer:
        arguments = (layer, states, distances, buckets, groups)
        if layer.gradient_checkpointing and layer.training:
            states = checkpoint(_run_layer, *arguments, use_reentrant=False)
        else:
            states = _run_layer(*arguments)
    logits: Tensor = model.classifier(states)
    return logits.float()


def sequence_logits(model: Any, rows: Sequence[Sequence[int]]) -> Tensor:
    """Returns the logits of an entailment model, as [row, label]. Every token sees the whole of its row.

    On a CPU this is faster than transformers' own pass, which pads the rows to one length.
    """
    encoder = model.deberta.encoder
    lengths = [len(row) for row in rows]
    buckets = buckets_within(encoder, max(lengths)).to(model.device)
    distances = distance_vectors(encoder)

    ids = torch.tensor([list(chain.from_iterable(rows))], device=model.device)
    states = model.deberta.embeddings(ids)[0]
    for layer in encoder.layer:
        states = _run_layer(layer, states, distances, buckets, [[length] for length in lengths])
    first_tokens = torch.stack([row[:1] for row in states.split(lengths)])
    logits: Tensor = model.classifier(model.pooler(first_tokens))
    return logits


def distance_vectors(encoder: Any) -> Tensor:
    every_bucket = torch.arange(2 * encoder.position_buckets, device=encoder.LayerNorm.weight.device)
    vectors: Tensor = encoder.LayerNorm(encoder.rel_embeddings(every_bucket))
    return vectors


def project(layer: Any, states: Tensor, distances: Tensor) -> tuple[Tensor, ...]:
    """Returns the tokens' queries, keys and values, and the distances' queries and keys."""
    attention = layer.attention.self
    scale = (_TERMS * attention.attention_head_size) ** -0.5
    return (
        attention.query_proj(states) * scale,
        attention.key_proj(states),
        attention.value_proj(states),
        attention.query_proj(distances) * scale,
        attention.key_proj(distances),
    )


def finish_layer(layer: Any, states: Tensor, seen: Tensor) -> Tensor:
    """Computes the rest of a layer, from its input and what attention has seen."""
    states = layer.attention.output(seen, states)
    output: Tensor = layer.output(layer.intermediate(states), states)
    return output


def _groups(pack: Pack) -> list[list[int]]:
    """Returns, for each context in the pack, its length followed by the lengths of its responses."""
    groups: list[list[int]] = []
    for row, path, branch in zip(pack.rows, pack.paths, pack.branch_sizes, strict=True):
        if branch < len(path):
            groups[-1].append(branch)
        elif row.opening:
            groups.append([row.opening, branch - row.opening])
        else:
            groups.append([branch])
    return groups


def buckets_within(encoder: Any, reach: int) -> Tensor:
    """Returns the row of the position embeddings for each distance from `1 - reach` to `reach - 1`."""
    count = encoder.position_buckets
    buckets: Tensor = make_log_bucket_position(
        torch.arange(1 - reach, reach), count, encoder.max_relative_positions
    )
    return torch.clamp(buckets.long() + count, 0, 2 * count - 1)


@dataclass(frozen=True)
class _Distances:
    """One layer's vectors for how far a query lies after a key, as [head, distance, size]."""

    as_keys: Tensor  # from the greatest distance to the least
    as_queries: Tensor  # from the least to the greatest

    def by_query(self, query: Tensor, keys: int) -> Tensor:
        """Returns the queries' term as [head, query, key]. The queries are the last of the keys' tokens."""
        table = self._around_zero(self.as_keys, before=keys, after=query.shape[1])
        return _diagonals(query @ table.mT, keys)

    def by_key(self, key: Tensor, queries: int) -> Tensor:
        """Returns the keys' term as [head, query, key]. The keys are the first of the queries' tokens."""
        table = self._around_zero(self.as_queries, before=key.shape[1], after=queries)
        return _diagonals(key @ table.mT, queries).mT

    def within(self, reach: int) -> "_Distances":
        """Returns only the distances below `reach`, whose gradients are cheaper to add up."""
        return _Distances(
            *(self._around_zero(each, reach, reach) for each in (self.as_keys, self.as_queries))
        )

    @staticmethod
    def _around_zero(table: Tensor, before: int, after: int) -> Tensor:
        zero = table.shape[1] // 2
        return table[:, zero - before + 1 : zero + after]


def _diagonals(products: Tensor, width: int) -> Tensor:
    """Takes `width` entries of each row: the first row's last ones, and then one further left each time."""
    heads, rows, columns = products.shape
    return products.as_strided((heads, rows, width), (rows * columns, columns - 1, 1), rows - 1)


def _run_layer(
    layer: Any, states: Tensor, distances: Tensor, buckets: Tensor, groups: list[list[int]]
) -> Tensor:
    def by_head(rows: Tensor) -> Tensor:
        return rows.view(len(rows), layer.attention.self.num_attention_heads, -1).transpose(0, 1)

    *projected, as_queries, as_keys = project(layer, states, distances)
    tables = _Distances(
        as_keys=by_head(as_keys.index_select(0, buckets.flip(0))),
        as_queries=by_head(as_queries.index_select(0, buckets)),
    )
    sizes = [size for group in groups for size in group]
    texts = zip(*(map(by_head, each.split(sizes)) for each in projected), strict=True)
    seen = []
    for group in groups:
        context, *responses = (_Text(*next(texts)) for _ in group)
        seen += _attend(context, responses, tables)
    return finish_layer(layer, states, torch.cat([each.transpose(0, 1) for each in seen]).flatten(1))


@dataclass(frozen=True)
class _Text:
    """A context or a response, as [head, token, size]. The queries are scaled already."""

    query: Tensor
    key: Tensor
    value: Tensor

    def __len__(self) -> int:
        return self.query.shape[1]


def _attend(context: _Text, responses: list[_Text], tables: _Distances) -> list[Tensor]:
    """Computes attention for a context, and then for each of its responses."""
    longest = max(map(len, responses), default=0)
    tables = tables.within(len(context) + longest)
    # Every response starts at the same position, so they all share the term of the context's keys.
    by_context = tables.by_key(context.key, len(context) + longest)
    for_context, for_responses = by_context.split([len(context), longest], dim=1)

    def weigh(query: Tensor, key: Tensor, value: Tensor, by_key: Tensor) -> Tensor:
        by_distance = tables.by_query(query, key.shape[1]) + by_key
        return torch.baddbmm(by_distance, query, key.mT).softmax(-1) @ value

    seen = [weigh(context.query, context.key, context.value, for_context)]
    for response in responses:
        key = torch.cat([context.key, response.key], dim=1)
        value = torch.cat([context.value, response.value], dim=1)
        by_key = [for_responses[:, : len(response)], tables.by_key(response.key, len(response))]
        seen.append(weigh(response.query, key, value, torch.cat(by_key, dim=2)))
    return seen
