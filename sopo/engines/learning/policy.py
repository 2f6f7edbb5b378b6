"""Computes the log-probabilities of a pack's trained tokens, holding only a chunk of logits at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from sopo.core.span_kinds import EITHER_KIND
from sopo.engines.attention import TreeAttention, shares_prefixes
from sopo.engines.learning.lean_layers import keep_fewer_activations
from sopo.engines.matmul import product
from sopo.engines.tagging import is_reader, token_logits
from sopo.rl.packing import Pack

CHUNK_LOGITS = 1 << 25  # on a CPU; 128 MB in fp32
_GPU_CHUNK_TOKENS = 2048
_CACHED_ROWS = 8  # of logits, which stay in a CPU's cache through the steps of a softmax


class Policy(nn.Module):
    """A language model that scores the trained tokens of a pack."""

    def __init__(self, model: Any, sharded: bool = False) -> None:
        """`sharded` says that, as in ZeRO-3, a weight is whole only in its own module's forward pass."""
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
        """Returns the log-probability and the entropy of each trained token, one row after another.

        `by_row` divides them among the rows. That is not done here, because ZeRO-3 hooks each tensor that
        a module returns, and the ranks hang unless they all return the same number of tensors.
        """
        # Rows with a common prefix may predict the same token from the same place. It is computed once.
        labels = [label for row in pack.rows for label in row.labels]
        predictions = list(zip(_places(pack), labels, strict=True))
        distinct = {prediction: index for index, prediction in enumerate(dict.fromkeys(predictions))}
        as_tensor = partial(torch.tensor, dtype=torch.long, device=self.model.device)
        places, targets = as_tensor(list(distinct)).T

        choices = list(pack.rows[0].choices)
        if self.shares_prefixes:
            states = _final_states(self.model, pack, places)
            logprobs, entropy = self.model.lm_head(states, targets, temperature, choices)  # `_head_forward`
        else:
            logits = _own_logits(self.model, pack, places)
            if choices:
                logits = logits[:, choices]
            logprobs, entropy = _pick_among(logits, targets, temperature, choices)
        order = as_tensor([distinct[prediction] for prediction in predictions])
        return logprobs[order], entropy.detach()[order]


class TaggerPolicy(nn.Module):
    """A token classifier that scores the labels of a pack's tokens."""

    shares_prefixes = True  # as far as its rows allow

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pack: Pack, _temperature: float) -> tuple[Tensor, Tensor]:
        logits = token_logits(self.model, pack)[_places(pack)]
        labels = torch.tensor([label for row in pack.rows for label in row.labels], device=logits.device)
        logprobs = logits.log_softmax(-1)
        picked, entropy = _pick(logprobs, labels.clamp(max=logits.shape[1] - 1))
        if is_reader(self.model):
            picked = torch.where(labels == EITHER_KIND, logprobs[:, 1:].logsumexp(-1), picked)
        return picked, entropy


def policy_of(model: Any, sharded: bool) -> Policy | TaggerPolicy:
    return Policy(model, sharded) if model.can_generate() else TaggerPolicy(model)


def _places(pack: Pack) -> list[int]:
    """Returns, for each trained token, the place in the pack of the input that comes just before it."""
    return [path[at - 1] for row, path in zip(pack.rows, pack.paths, strict=True) for at in row.trained]


def by_row(pack: Pack, values: Tensor) -> list[Tensor]:
    """Divides a tensor with one value for each trained token among the pack's rows."""
    return list(values.split([len(row.trained) for row in pack.rows]))


def choice_logits(model: Any, pack: Pack) -> Tensor:
    """Returns the logits of the choices, as [trained token, choice], from a model that is not training."""
    choices = list(pack.rows[0].choices)
    kept = torch.tensor(_places(pack), device=model.device)
    if not shares_prefixes(model.config):
        return _own_logits(model, pack, kept)[:, choices]
    return _few_logits(model.lm_head, _final_states(model, pack, kept), choices)


def _final_states(model: Any, pack: Pack, places: Tensor) -> Tensor:
    """Runs the pack through the model's layers, and returns the last hidden states at `places`."""
    ids, positions = torch.tensor([[pack.ids], [pack.positions]], device=places.device)
    attend = TreeAttention(pack, ids.device)
    with _mlp_only_at(model.model.layers[-1], places.unique(), len(pack.ids)):
        output = model.model(ids, position_ids=positions, attend=attend, use_cache=False)
    states: Tensor = output.last_hidden_state[0, places]
    return states


@contextmanager
def _mlp_only_at(layer: Any, places: Tensor, tokens: int) -> Iterator[None]:
    """Runs a layer's MLP only at `places`. Nothing reads the last layer's output for the other tokens."""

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
    """Returns the logits at `places` from the model's own forward pass, which may transform them."""
    assert len(pack.rows) == 1
    ids = torch.tensor([pack.ids], device=places.device)
    logits: Tensor = model(ids, logits_to_keep=places, use_cache=False).logits[0]
    return logits.float()


def _few_logits(head: nn.Linear, states: Tensor, choices: list[int]) -> Tensor:
    """Returns the logits of the chosen tokens alone."""
    return states.float() @ head.weight[choices].float().T


def _pick_among(logits: Tensor, targets: Tensor, temperature: float, choices: list[int]) -> Any:
    """Like `_pick`, from logits. If there are `choices`, the logits have one column for each of them."""
    columns = targets
    if choices:
        is_target = targets[:, None] == targets.new_tensor(choices)
        columns = is_target.int().argmax(-1)
    return _pick((logits / temperature).log_softmax(-1), columns)


def _head_forward(
    head: nn.Linear, states: Tensor, targets: Tensor, temperature: float, choices: list[int]
) -> Any:
    """Replaces the head's forward pass. It returns what `_pick` does, and not the logits."""
    if choices:
        return _pick_among(_few_logits(head, states, choices), targets, temperature, choices)
    return _ChunkedLogprobs.apply(states, head.weight, targets, temperature)  # type: ignore[no-untyped-call]


def _pick(logprobs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each target's log-probability, and the entropy of the distribution that it comes from."""
    picked = logprobs.gather(1, targets[:, None])[:, 0]
    detached = logprobs.detach()
    entropy = -detached.exp().mul_(detached).sum(-1)
    return picked, entropy


def chunk_tokens(vocabulary: int, on_gpu: bool) -> int:
    """Returns the number of tokens whose logits are held at once.

    Each chunk rewrites the head's whole gradient. On a GPU, that would take longer than a small chunk's work.
    """
    return _GPU_CHUNK_TOKENS if on_gpu else max(CHUNK_LOGITS // vocabulary, 1)


def _chunks(states: Tensor, weight: Tensor) -> list[slice]:
    """Divides the tokens into chunks. The last one is full, since the backward pass gets it for free."""
    size = chunk_tokens(len(weight), on_gpu=not states.is_cpu)
    ends = reversed(range(len(states), 0, -size))
    return [slice(max(end - size, 0), end) for end in ends]


def _logits(states: Tensor, weight: Tensor, temperature: float) -> Tensor:
    logits = product(states, weight).float()
    return logits if temperature == 1 else logits.div_(temperature)


def _softmax_in_place(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Overwrites logits with their probabilities, and returns what `_pick` does."""
    size = _CACHED_ROWS if logits.is_cpu else len(logits)
    picked, entropy = [], []
    for block, block_targets in zip(logits.split(size), targets.split(size), strict=True):
        logprobs = block.log_softmax(-1)
        picked.append(logprobs.gather(1, block_targets[:, None])[:, 0])
        torch.exp(logprobs, out=block)
        entropy.append(-logprobs.mul_(block).sum(-1))
    return torch.cat(picked), torch.cat(entropy)


class _ChunkedLogprobs(torch.autograd.Function):
    """Computes the targets' log-probabilities a chunk of tokens at a time.

    Autograd would keep every chunk's probabilities for the backward pass. This keeps the last chunk's,
    and computes the others again.
    """

    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, targets: Tensor, temperature: float) -> Any:
        ctx.save_for_backward(states, weight, targets)
        ctx.temperature = temperature
        logprobs = states.new_empty(len(states), dtype=torch.float32)
        entropy = torch.empty_like(logprobs)
        for rows in _chunks(states, weight):
            ctx.probabilities = None  # frees the previous chunk's
            logits = _logits(states[rows], weight, temperature)
            logprobs[rows], entropy[rows] = _softmax_in_place(logits, targets[rows])
            ctx.probabilities = logits
            del logits  # before the next chunk's are made
        ctx.mark_non_differentiable(entropy)
        return logprobs, entropy

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Any:
        states, weight, targets = ctx.saved_tensors
        scales = upstream[0][:, None] / ctx.temperature
        states_grad = torch.empty_like(states)
        weight_grad = None
        for rows in reversed(_chunks(states, weight)):
            probabilities = ctx.probabilities
            ctx.probabilities = None
            if probabilities is None:
                probabilities = _logits(states[rows], weight, ctx.temperature).softmax(-1)
            # A log-probability's gradient by the logits is the one-hot target less the probabilities.
            logits_grad = probabilities.mul_(-scales[rows])
            del probabilities
            logits_grad = logits_grad.scatter_add_(1, targets[rows, None], scales[rows]).to(weight.dtype)
            states_grad[rows] = product(logits_grad, weight.T)
            if weight_grad is not None:
                weight_grad = weight_grad.float().add_(product(logits_grad.T, states[rows].T))
            elif ctx.needs_input_grad[1]:
                weight_grad = product(logits_grad.T, states[rows].T)
            del logits_grad  # before the next chunk's is made
        if weight_grad is not None:
            weight_grad = weight_grad.to(weight.dtype)
        return states_grad, weight_grad, None, None
