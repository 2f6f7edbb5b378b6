"""DeepSpeed, also for one process on a CPU. SFT and RL share it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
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
from sopo.engines.devices import dtype_of
from sopo.engines.learning import lora, zero
from sopo.engines.learning.policy import by_row, policy_of
from sopo.engines.loading import count_parameters, load_model
from sopo.engines.ranks import Ranks
from sopo.rl.loss import RowLoss
from sopo.rl.packing import Pack, TrainingRow, pack_of, plan_packs

Objective = Callable[[Pack, list[Tensor]], list[RowLoss]]

_TAG = "state"
# ZeRO needs the same number of passes on every rank; one with fewer packs runs this at zero weight.
_FILLER = pack_of([TrainingRow([0, 0], [1])])


class Learner:
    def __init__(self, model: Any, config: LearnerConfig, ranks: Ranks) -> None:
        self.model, self.config, self.ranks = model, config, ranks
        self.parameter_count = count_parameters(model)
        if config.gradient_checkpointing:
            _checkpoint_layers(model, config.checkpointed_share)
        self.stage = zero.stage(config, model.dtype)
        self.policy = policy_of(model, sharded=self.stage == 3).train()
        self.optimizer = _adamw(model, config.weight_decay)
        self._frozen = not all(weight.requires_grad for weight in model.parameters())
        settings = zero.settings(config, model.dtype)
        self.engine, *_ = deepspeed.initialize(model=self.policy, optimizer=self.optimizer, config=settings)
        if not self.stage and ranks.count == 1:
            self.engine.enable_backward_allreduce = False  # it would only copy every gradient twice

    def plan(self, groups: Sequence[Sequence[TrainingRow]]) -> list[Pack]:
        """This rank's packs. Every rank is given all the groups, and they agree without talking."""
        if self.policy.shares_prefixes:
            shares = plan_packs(groups, self.config.micro_batch_tokens, self.ranks.count)
        else:
            shares = plan_packs([[row] for rows in groups for row in rows], 0, self.ranks.count)
        ours = shares[self.ranks.rank]
        return ours + [_FILLER] * (max(map(len, shares)) - len(ours))

    def update(
        self, packs: list[Pack], objective: Objective, learning_rate: float, temperature: float = 1.0
    ) -> dict[str, float]:
        """One optimiser step on the mean loss over all ranks' trained tokens. Returns means over them too."""
        real = [pack for pack in packs if pack is not _FILLER]
        tokens = sum(self.ranks.gather(sum(len(row.trained) for pack in real for row in pack.rows)))
        sums: dict[str, Any] = defaultdict(float)
        for pack in packs:
            logprobs, entropy = self.engine(pack, temperature)
            if pack is _FILLER:
                loss = logprobs.sum() * 0.0
            else:
                rows = objective(pack, by_row(pack, logprobs))
                loss = torch.stack([row.loss for row in rows]).sum()
                for figures in [{"loss": loss.detach(), "entropy": entropy.sum()}, *(r.sums for r in rows)]:
                    for name, value in figures.items():
                        sums[name] += value
            # DeepSpeed averages over ranks; the token mean is a sum over them.
            self.engine.backward(loss * (self.ranks.count / tokens), scale_wrt_gas=False)
        grad_norm = self._step(learning_rate)
        means: dict[str, float] = defaultdict(float)
        for theirs in self.ranks.gather({name: float(value) for name, value in sums.items()}):
            for name, value in theirs.items():
                means[name] += value / tokens
        if not (math.isfinite(means["loss"]) and math.isfinite(grad_norm)):
            raise Diverged("the loss or its gradient is not finite; the last checkpoint is intact")
        computed = sum(self.ranks.gather(sum(len(pack.ids) for pack in real)))
        return {**means, "grad_norm": grad_norm, "packed_tokens": computed}

    def _step(self, learning_rate: float) -> float:
        """Returns the gradient's norm, which is NaN if any of it is not finite on any rank."""
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        norms: list[Tensor] = []

        # DeepSpeed hides a norm that is not finite, and without ZeRO reports none, so look
        # at the reduced gradients that it hands to the optimiser.
        def measure(*_: Any) -> None:
            weights = [w for group in self.optimizer.param_groups for w in group["params"]]
            norms.append(get_total_norm([w.grad for w in weights if w.grad is not None]))
            if not self.stage:
                clip_grads_with_norm_(weights, self.config.max_grad_norm, norms[-1])

        with self.optimizer.register_step_pre_hook(measure):
            self.engine.step()
        # No norm means that DeepSpeed saw an overflow and skipped the step.
        if not all(self.ranks.gather(bool(norms) and all(norm.isfinite() for norm in norms))):
            return math.nan
        return float(self.engine.get_global_grad_norm() if self.stage else norms[0])

    def gap(self, row: TrainingRow, temperature: float) -> float:
        """The mean distance of the sampler's logprobs from ours. Every rank must call it as often."""
        self.ranks.gather(None)  # a slow rank is awaited here, where no time-out runs
        with torch.no_grad():
            logprobs, _ = self.engine(pack_of([row]), temperature)
        if self.stage == 3:
            self.engine.empty_partition_cache()  # it has prefetched for a backward pass that never comes
        return float((logprobs - logprobs.new_tensor(row.sampler_logprobs)).abs().mean())

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        return lora.merged_weights(self.model, self._whole)

    def export(self, folder: Path) -> None:
        weights = self._on_first_rank(self.weights())
        self.ranks.first(lambda: self.model.save_pretrained(folder, state_dict=weights))
        self.ranks.first(lambda: share_weights(folder))

    def export_adapter(self, folder: Path) -> None:
        weights = self._on_first_rank((name, self._whole(w)) for name, w in lora.adapter_weights(self.model))
        self.ranks.first(lambda: lora.save_adapter(self.model, weights, folder))
        self.ranks.first(lambda: share_weights(folder))

    def _whole(self, weight: Tensor) -> Tensor:
        with deepspeed.zero.GatheredParameters([weight], enabled=self.stage == 3):
            return weight.detach().clone() if self.stage == 3 else weight.detach()

    def _on_first_rank(self, weights: Iterator[tuple[str, Tensor]]) -> dict[str, Tensor]:
        return {name: weight.cpu() for name, weight in weights if self.ranks.rank == 0}

    def save(self, folder: Path) -> None:
        with writing():
            self.engine.save_checkpoint(
                str(folder), _TAG, save_latest=False, exclude_frozen_parameters=self._frozen
            )

    def load(self, folder: Path) -> None:
        path, _ = self.engine.load_checkpoint(
            str(folder), _TAG, load_module_strict=not self._frozen, load_lr_scheduler_states=False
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


class Diverged(SopoError):
    """The weights in memory are spoilt and must not be saved."""

    can_save = False


def load_learner(
    name: str | Path,
    precision: Precision,
    config: LearnerConfig,
    ranks: Ranks,
    adapter: LoraConfig | None = None,
    seed: int = 0,
) -> Learner:
    with zero.sharded_loading(config, dtype_of(precision)):
        model = load_model(name, precision)
    if adapter and adapter.rank:
        lora.add_adapter(model, adapter, seed)
    freeze_layers(model, config.frozen_layers)
    ranks.gather(None)  # a slow disk is awaited here, where no time-out runs
    return Learner(model, config, ranks)


def freeze_layers(model: Any, count: int) -> None:
    layers = _layers(model)
    if count and count >= len(layers):
        say(f"learner.frozen_layers is {count} and the model has {len(layers)}, so only its last is trained")
    for module in [model.get_input_embeddings(), *layers[:-1][:count]] if count else []:
        module.requires_grad_(False)


def _layers(model: Any) -> list[Any]:
    return [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]


def _checkpoint_layers(model: Any, share: float) -> None:
    model.gradient_checkpointing_enable({"use_reentrant": False})
    model.disable_input_require_grads()  # it would send the backward pass through frozen layers
    layers = _layers(model)
    for layer in layers[math.ceil(share * len(layers)) :]:
        layer.gradient_checkpointing = False


def _adamw(model: Any, weight_decay: float) -> torch.optim.AdamW:
    """Torch's own, which needs no compiler, unlike DeepSpeed's."""
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    matrices, vectors = (
        [w for w in trained if (len(getattr(w, "ds_shape", w.shape)) > 1) == m] for m in (True, False)
    )
    groups = [{"params": matrices, "weight_decay": weight_decay}, {"params": vectors, "weight_decay": 0.0}]
    return torch.optim.AdamW(
        [group for group in groups if group["params"]], betas=(0.9, 0.999), eps=1e-8, fused=True
    )
