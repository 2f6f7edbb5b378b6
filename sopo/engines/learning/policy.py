"""Log-probabilities of a pack's trained tokens, never holding more than a chunk of logits."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from sopo.engines.attention import TreeAttention, shares_prefixes
from sopo.engines.learning.lean_layers import keep_fewer_activations
from sopo.engines.matmul import product
from sopo.engines.tagging import token_logits
from sopo.rl.packing import Pack

CHUNK_LOGITS = 1 << 25  # 128 MB in fp32


class Policy(nn.Module):
    def __init__(self, model: Any, sharded: bool = False) -> None:
        """A `sharded` weight is whole only inside its own module's forward pass."""
        super().__init__()
        self.model = model
        self.shares_prefixes = shares_prefixes(model.config)
        if self.shares_prefixes:
            # Inside the head's own forward, so that ZeRO-3 gathers its weight exactly once
            # a pass on every rank, however many chunks that rank has.
            model.lm_head.forward = partial(_head_forward, model.lm_head)
            if not sharded:
                keep_fewer_activations(model)

    def forward(self, pack: Pack, temperature: float) -> tuple[Tensor, Tensor]:
        """The logprob and the entropy at each trained token, for `by_row` to divide.

        ZeRO-3 hooks each tensor that a module returns, so ranks hang unless all return the same number.
        """
        as_tensor = partial(torch.tensor, dtype=torch.long, device=self.model.device)
        slots: dict[tuple[int, int], int] = {}  # (input's place in the pack, target), once each
        row_slots = [
            slots.setdefault((path[position - 1], target), len(slots))
            for row, path in zip(pack.rows, pack.paths, strict=True)
            for position, target in zip(row.trained, row.labels, strict=True)
        ]
        places, targets = as_tensor(list(slots)).T
        choices = list(pack.rows[0].choices)
        if self.shares_prefixes:
            states = _final_states(self.model, pack, places)
            logprobs, entropy = self.model.lm_head(states, targets, temperature, choices)
        else:
            logits = _own_logits(self.model, pack, places)
            logprobs, entropy = _pick_among(logits[:, choices or slice(None)], targets, temperature, choices)
        order = as_tensor(row_slots)
        return logprobs[order], entropy.detach()[order]


class TaggerPolicy(nn.Module):
    shares_prefixes = True  # as far as its rows allow

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pack: Pack, _temperature: float) -> tuple[Tensor, Tensor]:
        logits = token_logits(self.model, pack)[_places(pack)]
        labels = torch.tensor([label for row in pack.rows for label in row.labels], device=logits.device)
        return _pick(logits.log_softmax(-1), labels)


def policy_of(model: Any, sharded: bool) -> Policy | TaggerPolicy:
    return Policy(model, sharded) if model.can_generate() else TaggerPolicy(model)


def _places(pack: Pack) -> list[int]:
    """Of the inputs that precede the trained tokens."""
    return [path[at - 1] for row, path in zip(pack.rows, pack.paths, strict=True) for at in row.trained]


def by_row(pack: Pack, values: Tensor) -> list[Tensor]:
    return list(values.split([len(row.trained) for row in pack.rows]))


def choice_logits(model: Any, pack: Pack) -> Tensor:
    """[trained token, choice], from a model that is not in training."""
    choices = list(pack.rows[0].choices)
    kept = torch.tensor(_places(pack), device=model.device)
    if not shares_prefixes(model.config):
        return _own_logits(model, pack, kept)[:, choices]
    return _few_logits(model.lm_head, _final_states(model, pack, kept), choices)


def _final_states(model: Any, pack: Pack, places: Tensor) -> Tensor:
    ids, positions = torch.tensor([[pack.ids], [pack.positions]], device=places.device)
    attend = TreeAttention(pack, ids.device)
    with _mlp_only_at(model.model.layers[-1], places.unique(), len(pack.ids)):
        output = model.model(ids, position_ids=positions, attend=attend, use_cache=False)
    states: Tensor = output.last_hidden_state[0, places]
    return states


@contextmanager
def _mlp_only_at(layer: Any, places: Tensor, tokens: int) -> Iterator[None]:
    """Nothing reads the last layer's output for the other tokens, such as a prompt's."""

    def spread(_mlp: Any, _inputs: Any, output: Tensor) -> Tensor:
        return output.new_zeros(1, tokens, output.shape[2]).index_copy(1, places, output)

    if layer.gradient_checkpointing:  # it would run again after the hooks are gone
        yield
        return
    with (
        layer.mlp.register_forward_pre_hook(lambda _, inputs: inputs[0].index_select(1, places)),
        layer.mlp.register_forward_hook(spread),
    ):
        yield


def _own_logits(model: Any, pack: Pack, places: Tensor) -> Tensor:
    """Other architectures may transform their logits, so their own forward pass makes them."""
    assert len(pack.rows) == 1
    ids = torch.tensor([pack.ids], device=places.device)
    logits: Tensor = model(ids, logits_to_keep=places, use_cache=False).logits[0]
    return logits.float()


def _few_logits(head: nn.Linear, states: Tensor, choices: list[int]) -> Tensor:
    return states.float() @ head.weight[choices].float().T


def _pick_among(logits: Tensor, targets: Tensor, temperature: float, choices: list[int]) -> Any:
    """With `choices`, the logits are theirs alone."""
    columns = (targets[:, None] == targets.new_tensor(choices)).int().argmax(-1) if choices else targets
    return _pick((logits / temperature).log_softmax(-1), columns)


def _head_forward(
    head: nn.Linear, states: Tensor, targets: Tensor, temperature: float, choices: list[int]
) -> Any:
    if choices:
        return _pick_among(_few_logits(head, states, choices), targets, temperature, choices)
    return _ChunkedLogprobs.apply(states, head.weight, targets, temperature)  # type: ignore[no-untyped-call]


def _pick(logprobs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    plain = logprobs.detach()
    return logprobs.gather(1, targets[:, None])[:, 0], -plain.exp().mul_(plain).sum(-1)


def _chunks(states: Tensor, weight: Tensor) -> list[slice]:
    size = max(CHUNK_LOGITS // len(weight), 1)
    return [slice(max(end - size, 0), end) for end in range(len(states), 0, -size)][::-1]  # the last is full


def _logits(states: Tensor, weight: Tensor, temperature: float) -> Tensor:
    logits = product(states, weight).float()
    return logits if temperature == 1 else logits.div_(temperature)


class _ChunkedLogprobs(torch.autograd.Function):
    """Keeps the last chunk's probabilities and makes the others again, where autograd would keep them all."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, targets: Tensor, temperature: float) -> Any:
        ctx.save_for_backward(states, weight, targets)
        ctx.temperature, ctx.kept = temperature, []
        logprobs, entropy = (states.new_empty(len(states), dtype=torch.float32) for _ in range(2))
        for rows in _chunks(states, weight):
            ctx.kept.clear()
            logits = _logits(states[rows], weight, temperature)
            every = logits.log_softmax(-1)
            logprobs[rows] = every.gather(1, targets[rows, None])[:, 0]
            ctx.kept.append(torch.exp(every, out=logits))
            entropy[rows] = -every.mul_(logits).sum(-1)
            del logits, every  # before the next chunk's are made
        ctx.mark_non_differentiable(entropy)
        return logprobs, entropy

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Any:
        states, weight, targets = ctx.saved_tensors
        scales = upstream[0][:, None] / ctx.temperature
        states_grad, weight_grad = torch.empty_like(states), None
        for rows in reversed(_chunks(states, weight)):
            grad = ctx.kept.pop() if ctx.kept else _logits(states[rows], weight, ctx.temperature).softmax(-1)
            # d logprob / d logits = onehot - softmax
            grad = (
                grad.mul_(-scales[rows]).scatter_add_(1, targets[rows, None], scales[rows]).to(weight.dtype)
            )
            states_grad[rows] = product(grad, weight.T)
            if weight_grad is not None:
                weight_grad += product(grad.T, states[rows].T)
            elif ctx.needs_input_grad[1]:
                weight_grad = product(grad.T, states[rows].T).float()
            del grad
        return states_grad, None if weight_grad is None else weight_grad.to(weight.dtype), None, None
