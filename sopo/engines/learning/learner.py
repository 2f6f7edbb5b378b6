"""The learner turns a batch of rows and a loss into one optimiser step.

The cold start and RL both use it, in three steps:

1. `Learner.plan` lays the rows out as packs, each of which is one forward pass.
2. `Learner.update` computes the log-probabilities of each pack's trained tokens, asks the caller's objective
   for their loss, and adds up the gradients. Every trained token of the batch has the same weight.
3. AdamW takes one step on the clipped gradient.

The learner knows nothing of rewards. Advantages travel in the rows, and the losses are in `sopo/rl/loss.py`.
DeepSpeed runs the step even for one process on a CPU, so tests run the same code as a cluster does.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import deepspeed
import torch
from torch import Tensor
from torch.nn.utils import clip_grads_with_norm_, get_total_norm
from transformers import GradientCheckpointingLayer

from sopo.config import LearnerConfig, LoraConfig, Precision
from sopo.core.console import say
from sopo.core.errors import SopoError
from sopo.core.files import share_weights, writing
from sopo.engines.devices import cpu_threads, dtype_of, has_gpu
from sopo.engines.learning import lora, zero
from sopo.engines.learning.policy import by_row, policy_of
from sopo.engines.loading import count_parameters, load_model
from sopo.engines.memory import keep_freed_memory
from sopo.engines.ranks import Ranks
from sopo.rl.loss import RowLoss
from sopo.rl.packing import Pack, TrainingRow, pack_of, plan_packs

# Takes a pack and, for each of its rows, the log-probabilities of the trained tokens.
# Returns each row's loss, summed over those tokens.
Objective = Callable[[Pack, list[Tensor]], list[RowLoss]]

_CHECKPOINT_TAG = "state"
# ZeRO needs the same number of passes on every rank, so a rank with fewer packs runs this one at zero weight.
_FILLER = pack_of([TrainingRow([0, 0], [1])])


class Diverged(SopoError):
    """The loss or its gradient is not finite. The weights in memory are spoilt and must not be saved."""

    can_save = False


class Learner:
    """A model in training, with its optimiser. All ranks must call the same methods in the same order."""

    def __init__(self, model: Any, config: LearnerConfig, ranks: Ranks) -> None:
        self.model, self.config, self.ranks = model, config, ranks
        self.parameter_count = count_parameters(model)
        if not has_gpu():
            keep_freed_memory()
        if config.gradient_checkpointing:
            _checkpoint_layers(model, config.checkpointed_share)
        self.stage = zero.stage(config, model.dtype)
        self.policy = policy_of(model, sharded=self.stage == 3).train()
        self.optimizer = _adamw(model, config.weight_decay)
        self._has_frozen_weights = not all(weight.requires_grad for weight in model.parameters())
        settings = zero.settings(config, model.dtype)
        self.engine, *_ = deepspeed.initialize(model=self.policy, optimizer=self.optimizer, config=settings)
        if self.stage == 2 and model.dtype == torch.bfloat16:
            zero.sum_passes_in_fp32(self.engine.optimizer)
        if not self.stage and ranks.count == 1:
            self.engine.enable_backward_allreduce = False  # it would only copy every gradient twice

    def plan(self, groups: Sequence[Sequence[TrainingRow]]) -> list[Pack]:
        """Divides a batch into packs, and returns this rank's share of them.

        A group's rows stay together, so that their common prompt is computed once. Every rank is given all
        the groups and divides them in the same way, so the ranks need not talk.
        """
        if self.policy.shares_prefixes:
            shares = plan_packs(groups, self.config.micro_batch_tokens, self.ranks.count)
        else:
            single_rows = [[row] for rows in groups for row in rows]
            shares = plan_packs(single_rows, budget=0, ranks=self.ranks.count)
        ours = shares[self.ranks.rank]
        most_packs = max(len(share) for share in shares)
        return ours + [_FILLER] * (most_packs - len(ours))

    def update(
        self, packs: list[Pack], objective: Objective, learning_rate: float, temperature: float = 1.0
    ) -> dict[str, float]:
        """Takes one optimiser step on the mean loss of the trained tokens of all ranks.

        Returns the means over those tokens of the loss, the entropy and the objective's diagnostics,
        along with the gradient's norm and the number of tokens that went through the model.
        """
        real_packs = [pack for pack in packs if pack is not _FILLER]
        our_tokens = sum(len(row.trained) for pack in real_packs for row in pack.rows)
        batch_tokens = sum(self.ranks.gather(our_tokens))
        # DeepSpeed divides the gradient by the number of ranks. Undoing that leaves the mean over tokens.
        token_weight = self.ranks.count / batch_tokens

        sums: dict[str, Any] = defaultdict(float)
        for pack in packs:
            logprobs, entropy = self.engine(pack, temperature)  # runs `Policy.forward`
            if pack is _FILLER:
                loss = logprobs.sum() * 0.0
            else:
                row_losses = objective(pack, by_row(pack, logprobs))
                loss = torch.stack([row.loss for row in row_losses]).sum()
                sums["loss"] += loss.detach()
                sums["entropy"] += entropy.sum()
                for row in row_losses:
                    for name, value in row.sums.items():
                        sums[name] += value
            self.engine.backward(loss * token_weight, scale_wrt_gas=False)
        grad_norm = self._step(learning_rate)

        means = self._token_means(sums, batch_tokens)
        if not (math.isfinite(means["loss"]) and math.isfinite(grad_norm)):
            raise Diverged("the loss or its gradient is not finite; the last checkpoint is intact")
        packed_tokens = sum(self.ranks.gather(sum(len(pack.ids) for pack in real_packs)))
        return {**means, "grad_norm": grad_norm, "packed_tokens": packed_tokens}

    def _step(self, learning_rate: float) -> float:
        """Clips the gradient and steps. Returns its norm before clipping, or NaN if it is not finite."""
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        norms: list[Tensor] = []

        # DeepSpeed hides a norm that is not finite, and without ZeRO it reports none. So the norm is
        # measured in a hook, on the reduced gradients that DeepSpeed hands to the optimiser.
        def measure_and_clip(*_: Any) -> None:
            weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
            norm = get_total_norm([weight.grad for weight in weights if weight.grad is not None])
            norms.append(norm)
            if self.stage == 0:  # ZeRO has clipped already
                clip_grads_with_norm_(weights, self.config.max_grad_norm, norm)

        # vLLM cuts its process to one thread, on which an offloaded optimiser would be slow.
        threads = cpu_threads(self.ranks.threads) if self.config.offload_optimizer else nullcontext()
        with threads, self.optimizer.register_step_pre_hook(measure_and_clip):
            self.engine.step()
        # If the hook never ran, DeepSpeed saw an overflow and skipped the step.
        is_finite = bool(norms) and all(norm.isfinite() for norm in norms)
        if not all(self.ranks.gather(is_finite)):
            return math.nan
        if self.stage == 0:
            return float(norms[0])
        return float(self.engine.get_global_grad_norm())  # under ZeRO, the hook saw only this rank's part

    def _token_means(self, our_sums: dict[str, Any], batch_tokens: int) -> dict[str, float]:
        """Adds up every rank's sums, and divides them by the number of trained tokens in the batch."""
        means: dict[str, float] = defaultdict(float)
        for sums in self.ranks.gather({name: float(value) for name, value in our_sums.items()}):
            for name, value in sums.items():
                means[name] += value / batch_tokens
        return means

    def gap(self, row: TrainingRow, temperature: float) -> float:
        """Returns the mean distance between the sampler's log-probabilities of a row and the learner's.

        A large gap means that the sampler does not have the learner's weights.
        """
        self.ranks.wait_for_all()
        with torch.no_grad():
            logprobs, _ = self.engine(pack_of([row]), temperature)
        if self.stage == 3:
            self.engine.empty_partition_cache()  # it has prefetched for a backward pass that never comes
        return float((logprobs - logprobs.new_tensor(row.sampler_logprobs)).abs().mean())

    # The methods below move weights to the sampler and to the disk. They take no part in the gradient.

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        """Yields each whole weight by name, with any LoRA adapter merged in."""
        return lora.merged_weights(self.model, self._whole)

    def export(self, folder: Path) -> None:
        """Writes the model as a folder that transformers can load."""
        weights = self._on_first_rank(self.weights())
        self.ranks.first(lambda: self.model.save_pretrained(folder, state_dict=weights))
        self.ranks.first(lambda: share_weights(folder))

    def export_adapter(self, folder: Path) -> None:
        """Writes the LoRA adapter alone, as a folder that peft can load."""
        adapter = ((name, self._whole(weight)) for name, weight in lora.adapter_weights(self.model))
        weights = self._on_first_rank(adapter)
        self.ranks.first(lambda: lora.save_adapter(self.model, weights, folder))
        self.ranks.first(lambda: share_weights(folder))

    def _whole(self, weight: Tensor) -> Tensor:
        """Returns all of a weight, which ZeRO-3 keeps divided among the ranks."""
        if self.stage != 3:
            return weight.detach()
        with deepspeed.zero.GatheredParameters([weight]):
            return weight.detach().clone()

    def _on_first_rank(self, weights: Iterator[tuple[str, Tensor]]) -> dict[str, Tensor]:
        """Keeps the weights on the first rank's CPU. The others go through them too, to help gather them."""
        return {name: weight.cpu() for name, weight in weights if self.ranks.rank == 0}

    def save(self, folder: Path) -> None:
        """Writes a checkpoint of the trained weights and the optimiser's state."""
        with writing():
            self.engine.save_checkpoint(
                str(folder),
                _CHECKPOINT_TAG,
                save_latest=False,
                exclude_frozen_parameters=self._has_frozen_weights,
            )

    def load(self, folder: Path) -> None:
        """Restores a checkpoint that `save` wrote."""
        path, _ = self.engine.load_checkpoint(
            str(folder),
            _CHECKPOINT_TAG,
            load_module_strict=not self._has_frozen_weights,
            load_lr_scheduler_states=False,
        )
        if path is None:
            raise SopoError(f"{folder}: DeepSpeed found no checkpoint here")

    def close(self) -> None:
        """Frees the memory for the next stage. At ZeRO-3, DeepSpeed's own `destroy` frees none of it."""
        self.engine.destroy()
        self.optimizer.state.clear()
        self.optimizer.param_groups.clear()
        if self.stage:
            vars(self.engine.optimizer).clear()
            self.engine.optimizer = None
        for weight in self.model.parameters():
            weight.grad, weight.data = None, weight.new_empty(0)
            vars(weight).clear()


def load_learner(
    name: str | Path,
    precision: Precision,
    config: LearnerConfig,
    ranks: Ranks,
    adapter: LoraConfig | None = None,
    seed: int = 0,
) -> Learner:
    """Loads a language model for training, with a LoRA adapter and frozen layers if they are asked for."""
    with zero.sharded_loading(config, dtype_of(precision)):
        model = load_model(name, precision)
    if adapter and adapter.rank:
        lora.add_adapter(model, adapter, seed)
    freeze_layers(model, config.frozen_layers)
    ranks.wait_for_all()  # one rank's disk may be much slower than another's
    return Learner(model, config, ranks)


def freeze_layers(model: Any, count: int) -> None:
    """Freezes the embeddings and the lowest `count` layers. The last layer is always trained."""
    if not count:
        return
    layers = _layers(model)
    if count >= len(layers):
        say(f"learner.frozen_layers is {count} and the model has {len(layers)}, so only its last is trained")
    model.get_input_embeddings().requires_grad_(False)
    for layer in layers[:-1][:count]:
        layer.requires_grad_(False)


def _layers(model: Any) -> list[Any]:
    return [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]


def _checkpoint_layers(model: Any, share: float) -> None:
    """Makes the lowest `share` of the layers recompute their activations in the backward pass."""
    model.gradient_checkpointing_enable({"use_reentrant": False})
    model.disable_input_require_grads()  # it would send the backward pass through frozen layers
    layers = _layers(model)
    for layer in layers[math.ceil(share * len(layers)) :]:
        layer.gradient_checkpointing = False


def _adamw(model: Any, weight_decay: float) -> torch.optim.AdamW:
    """Returns torch's AdamW, with weight decay on matrices only. DeepSpeed's own would need a compiler."""
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    matrices = [weight for weight in trained if _is_matrix(weight)]
    vectors = [weight for weight in trained if not _is_matrix(weight)]
    groups = [{"params": matrices, "weight_decay": weight_decay}, {"params": vectors, "weight_decay": 0.0}]
    groups = [group for group in groups if group["params"]]
    return torch.optim.AdamW(groups, betas=(0.9, 0.999), eps=1e-8, fused=True)


def _is_matrix(weight: Tensor) -> bool:
    # ZeRO-3 keeps a sharded weight's real shape in `ds_shape`.
    return len(getattr(weight, "ds_shape", weight.shape)) > 1
