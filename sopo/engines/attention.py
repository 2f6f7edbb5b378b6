"""Attention over sequences that share prefixes, registered with transformers.

The model runs on one flat row of tokens. Its caller passes `attend=`, which knows what each token may see.
"""

from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.backends.cuda import SDPAParams, can_use_flash_attention
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from sopo.rl.packing import Pack

IMPLEMENTATION = "sopo"
_ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")
_QUERY_BLOCK = 256

# (layer, query, key, value, scale), each [1, heads, tokens, size] -> [1, tokens, heads, size]
Attend = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]


def shares_prefixes(config: Any) -> bool:
    """Whether a model can compute a common prefix once for several sequences.

    That needs full causal attention in every layer, and rotary angles that depend on the position alone.
    """
    return (
        config.model_type in _ARCHITECTURES
        and getattr(config, "sliding_window", None) is None
        and config.rope_parameters.get("rope_type") not in ("dynamic", "longrope")
    )


def _dispatch(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: None,
    *,
    attend: Attend,
    scaling: float,
    **_: Any,
) -> tuple[Tensor, None]:
    """Is called by transformers in each attention layer, and hands over to the caller's `attend`."""
    return attend(module.layer_idx, query, key, value, scaling), None


AttentionInterface.register(IMPLEMENTATION, _dispatch)


class SuffixAttention:
    """Causal attention where the queries are the last of up to `longest` tokens."""

    def __init__(self, longest: int) -> None:
        self._longest = longest
        self._mask: Tensor | None = None

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        queries, keys = query.shape[2], key.shape[2]
        if query.is_cuda:
            return fused_suffix_attention(query, key, value, scale)
        if queries == keys:
            return scaled_dot_product_attention(
                query, key, value, is_causal=True, scale=scale, enable_gqa=True
            )
        # The CPU kernel needs a real mask. Blocks of queries all use views of a single narrow one.
        if self._mask is None:
            shape = (_QUERY_BLOCK, max(self._longest, _QUERY_BLOCK))
            self._mask = query.new_full(shape, -torch.inf).triu(shape[1] - shape[0] + 1)
        outputs = []
        seen = keys - queries
        for block in query.split(_QUERY_BLOCK, dim=2):
            seen += block.shape[2]
            mask = self._mask[-block.shape[2] :, -seen:]
            visible = (key, value) if seen == keys else (key[:, :, :seen], value[:, :, :seen])
            outputs.append(scaled_dot_product_attention(block, *visible, mask, scale=scale, enable_gqa=True))
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=2)


def fused_suffix_attention(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """Does the work of `SuffixAttention` with CUDA's fused kernels, which need no mask."""
    bias = causal_lower_right(query.shape[2], key.shape[2])
    # This repeats the test by which torch's `CausalBias` chooses its kernel.
    mask, dropout, is_causal, enable_gqa = None, 0.0, False, True
    if can_use_flash_attention(SDPAParams(query, key, value, mask, dropout, is_causal, enable_gqa)):
        return scaled_dot_product_attention(query, key, value, bias, scale=scale, enable_gqa=True)
    # In fp32 or on an old GPU, the memory-efficient kernel runs. It needs equal numbers of heads.
    repeats = query.shape[1] // key.shape[1]
    key = key.repeat_interleave(repeats, dim=1)
    value = value.repeat_interleave(repeats, dim=1)
    return scaled_dot_product_attention(query, key, value, bias, scale=scale)


class TreeAttention:
    """Each branch of a pack attends to its own path, so the cost is linear in the number of rows."""

    def __init__(self, pack: Pack, device: torch.device) -> None:
        branches = [(size, path) for size, path in zip(pack.branch_sizes, pack.paths, strict=True) if size]
        self._branch_sizes = [size for size, _ in branches]
        self._path_sizes = [len(path) for _, path in branches]
        self._paths = torch.tensor(list(chain.from_iterable(path for _, path in branches)), device=device)
        self._suffix_attention = SuffixAttention(max(self._path_sizes))

    def __call__(self, _layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        # One gather and one split: slicing for each branch would make the backward pass quadratic.
        keys = key[0].transpose(0, 1).index_select(0, self._paths).split(self._path_sizes)
        values = value[0].transpose(0, 1).index_select(0, self._paths).split(self._path_sizes)
        queries = query[0].transpose(0, 1).split(self._branch_sizes)
        outputs = [
            self._suffix_attention(_heads_first(q), _heads_first(k), _heads_first(v), scale).transpose(1, 2)
            for q, k, v in zip(queries, keys, values, strict=True)
        ]
        return torch.cat(outputs, dim=1)


def _heads_first(tokens_first: Tensor) -> Tensor:
    return tokens_first.transpose(0, 1)[None]
