"""The reader of deberta.py for detection, with attention that looks up the terms of each distance.

This needs no strided views, which ONNX lacks. It also works on many padded rows at once, which a GPU needs,
since starting a kernel there takes longer than a short row's work.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from sopo.engines.deberta import buckets_within, distance_vectors, finish_layer, project
from sopo.rl.packing import Pack

_MOST_SCORES = 1 << 24  # for one head of a batch; with twelve heads in bf16, they take 0.4 GB


def read_after(
    model: Any, ids: Tensor, wanted: Tensor, memories: Sequence[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """Returns the logits of a text's `wanted` tokens, and the text's memory in each layer.

    A memory is the keys beside the values. A response is read after the `memories` of its context, and
    a context after empty ones.
    """
    encoder = model.deberta.encoder
    distances = distance_vectors(encoder)
    places = torch.arange(memories[0].shape[0] + ids.shape[0])
    buckets = _buckets_between(encoder, places[memories[0].shape[0] :], places)

    states = model.deberta.embeddings(ids[None])[0]
    new_memories = []
    for layer, memory in zip(encoder.layer, memories, strict=True):
        query, key, value, as_queries, as_keys = project(layer, states, distances)
        new_memories.append(torch.cat([key, value], dim=1))
        key, value = torch.cat([memory, new_memories[-1]]).chunk(2, dim=1)
        if layer is encoder.layer[-1]:  # Nothing reads its output for the other tokens.
            states, query, buckets = (each.index_select(0, wanted) for each in (states, query, buckets))
        size = layer.attention.self.attention_head_size
        by_head = [each.split(size, dim=1) for each in (query, key, as_queries, as_keys)]
        # One head at a time, the scores stay in the processor's cache.
        seen = [
            _scores(buckets, *head).softmax(-1) @ values
            for *head, values in zip(*by_head, value.split(size, dim=1), strict=True)
        ]
        states = finish_layer(layer, states, torch.cat(seen, dim=1))
    return model.classifier(states), new_memories


def padded_logits(model: Any, pack: Pack) -> Tensor:
    """Returns what `reader_logits` does, with attention for many rows at once."""
    encoder = model.deberta.encoder
    distances = distance_vectors(encoder)
    batches = [_Batch.of(pack, numbers, encoder, model.device) for numbers in _alike_in_length(pack)]

    states = model.deberta.embeddings(torch.tensor([pack.ids], device=model.device))[0]
    for layer in encoder.layer:
        size = layer.attention.self.attention_head_size
        projected = [each.unflatten(1, (-1, size)) for each in project(layer, states, distances)]
        seen = states.new_empty(len(states) + 1, states.shape[1])  # The last row takes what is not wanted.
        for batch in batches:
            seen[batch.targets] = batch.attend(*projected)
        states = finish_layer(layer, states, seen[:-1])
    logits: Tensor = model.classifier(states)
    return logits.float()


def _buckets_between(encoder: Any, queries: Tensor, keys: Tensor) -> Tensor:
    """Returns the bucket of each query's distance to each key, given their places."""
    furthest = encoder.max_relative_positions  # Greater distances share its bucket.
    apart = (queries[:, None] - keys).clamp(-furthest, furthest)
    return buckets_within(encoder, furthest + 1)[apart + furthest]


def _scores(buckets: Tensor, query: Tensor, key: Tensor, as_queries: Tensor, as_keys: Tensor) -> Tensor:
    """Returns attention's scores, as [..., query, key]."""
    by_distance = (query @ as_keys.mT).gather(-1, buckets) + (as_queries @ key.mT).gather(-2, buckets)
    return query @ key.mT + by_distance


def _alike_in_length(pack: Pack) -> Iterator[list[int]]:
    """Divides the numbers of a pack's rows into batches whose scores fit in memory."""
    numbers = sorted(range(len(pack.rows)), key=lambda number: -len(pack.paths[number]))
    while numbers:
        count = max(_MOST_SCORES // len(pack.paths[numbers[0]]) ** 2, 1)
        yield numbers[:count]
        numbers = numbers[count:]


@dataclass(frozen=True)
class _Batch:
    """Some rows of a pack, each with its context, padded to one length."""

    sources: Tensor  # [row, token]: its place in the pack
    targets: Tensor  # the same, but -1 for padding and for a context that an earlier row has brought
    is_hidden: Tensor  # [row, 1, query, key]
    buckets: Tensor  # [query, key]

    @classmethod
    def of(cls, pack: Pack, numbers: list[int], encoder: Any, device: torch.device) -> "_Batch":
        paths = [torch.tensor(pack.paths[number]) for number in numbers]
        sources = pad_sequence(paths, batch_first=True)
        places = torch.arange(sources.shape[1])
        lengths = torch.tensor([[len(path)] for path in paths])
        branches = torch.tensor([[pack.branch_sizes[number]] for number in numbers])
        is_own = (places < lengths) & (places >= lengths - branches)
        in_response = places >= torch.tensor([[pack.rows[number].opening] for number in numbers])
        is_padding, in_response = (places >= lengths).to(device), in_response.to(device)
        is_hidden = is_padding[:, None, :] | (in_response[:, None, :] & ~in_response[:, :, None])
        buckets = _buckets_between(encoder, places, places)
        targets = sources.where(is_own, -1)
        return cls(sources.to(device), targets.to(device), is_hidden[:, None], buckets.to(device))

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, as_queries: Tensor, as_keys: Tensor
    ) -> Tensor:
        """Takes tensors of [token of the pack, head, size], and returns [row, token, hidden]."""
        query, key, value = (each[self.sources].transpose(1, 2) for each in (query, key, value))
        buckets = self.buckets.expand(*query.shape[:2], -1, -1)
        scores = _scores(buckets, query, key, as_queries.transpose(0, 1), as_keys.transpose(0, 1))
        seen = scores.masked_fill_(self.is_hidden, -torch.inf).softmax(-1) @ value
        return seen.transpose(1, 2).flatten(2)
