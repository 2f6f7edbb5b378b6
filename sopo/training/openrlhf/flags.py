"""A config as flags for OpenRLHF's `train_ppo_ray`, and the settings that it has no flag for."""

import importlib.util
import shlex
from pathlib import Path

from sopo.config import Config, flatten
from sopo.core.errors import InputError
from sopo.core.forms import QUOTES

# The values that each of these settings may have, and why.
_ONLY: dict[str, tuple[tuple[object, ...], str]] = {
    "train.method": (("sopo", "grpo"), "it trains only on samples, and nothing runs after normalisation"),
    "reward.scaling": (("centred", "plain", "none"), "nothing runs after normalisation"),
    "student.answer": ((QUOTES.name,), "each of its actions is fed back to the model"),
    "reward.function": (("f1",), "it divides every reward by its group's std"),
    "reward.advantage": (("auto", "paper"), "it computes one advantage an episode by itself"),
    "reward.rescue": ((0.0,), "it trains only on what was sampled"),
    "learner.frozen_layers": ((0,), "it trains every layer"),
    "learner.zero_stage": ((2, 1, 0), "its ZeRO-3 rounds the rotary frequencies to bf16"),
    "reward.weight_by_tokens": ((False,), "its normalisation is unweighted"),
    "train.refill_rounds": ((0,), "its filter tests a group's mean, not its spread"),
    "train.updates_per_batch": ((1,), "its sequence-level ratio has no sampler correction"),
    "lora.rank": ((0,), "it cannot sync an adapter"),
    "student.precision": (("auto", "bf16"), "it trains in bf16"),
    "teacher.backend": (("rule", "openai"), "it has no device for a teacher"),
    "sampler.backend": (("transformers", "vllm"), "it starts its own engines"),
    "learner.checkpointed_share": ((1.0,), "it checkpoints all layers or none"),
    "log.wandb_project": (("",), "it would print the key; it writes TensorBoard events"),
    "eval.every": ((0, Config().eval.every), "it keeps the last model"),
    "loss.max_token_ratio": (
        (Config().loss.max_token_ratio,),
        "it can mask tokens or whole episodes, and not both",
    ),
    "sampler.max_gap": ((0.0,), "it has no guard against stale weights"),
    "train.max_flops": ((0.0,), "it never stops early"),
    "train.stop_at_f1": ((0.0,), "it never stops early"),
    "train.max_idle_steps": ((Config().train.max_idle_steps,), "it never stops early"),
}
DIFFERENCES = (
    "OpenRLHF keeps the last model and not the best (eval.every), masks either episodes or tokens "
    "(loss.sequence_mask), and stops neither for idle steps nor for stale weights"
)


def check_openrlhf(config: Config, out: Path) -> None:
    values = flatten(config)
    refused = [
        f"{key} = {values[key]!r} ({reason}; use {allowed[0]!r})"
        for key, (allowed, reason) in _ONLY.items()
        if values[key] not in allowed
    ]
    if refused:
        raise InputError("OpenRLHF cannot express " + "; ".join(refused))
    ranks = config.openrlhf.nodes * config.openrlhf.gpus_per_node
    batch = config.train.prompts_per_step * config.rollout.group_size
    if batch % ranks:
        raise InputError(
            f"train.prompts_per_step x rollout.group_size is {batch}, which OpenRLHF cannot divide among "
            f"openrlhf.nodes x openrlhf.gpus_per_node = {ranks} ranks"
        )
    if set(",@") & set(str(out.resolve())):
        raise InputError(
            f"OpenRLHF reads `,` and `@` in a path as separators; choose another --out than {out}"
        )
    if importlib.util.find_spec("openrlhf") is None:
        raise InputError("OpenRLHF is not installed; see docs/scaling.md")


def flags(config: Config, model: str, folder: Path) -> list[str]:
    train, learner, loss, cluster = config.train, config.learner, config.loss, config.openrlhf
    colocated = not cluster.engines
    # It has one mask. At one update a batch the `update` mask drops nothing, which leaves the token's.
    if loss.sequence_mask == "sampler":
        mask_level, mask_bounds = "seq", (loss.min_sequence_ratio, loss.max_sequence_ratio)
    else:
        mask_level, mask_bounds = "token", (0.0, loss.max_token_ratio)
    values: dict[str, object] = {
        "actor.model_name_or_path": model,
        "train.agent_func_path": folder / "agent.py",
        "data.prompt_dataset": folder / "positions.jsonl",
        "data.input_key": "id",
        "data.label_key": "position",
        "data.max_len": config.rollout.max_episode_tokens,
        "train.seed": config.seed % 2**31,
        "rollout.batch_size": train.prompts_per_step,
        "rollout.n_samples_per_prompt": config.rollout.group_size,
        "rollout.temperature": config.rollout.temperature,
        "train.batch_size": train.prompts_per_step * config.rollout.group_size,
        "algo.advantage.estimator": "group_norm",
        "algo.advantage.is_correction_level": mask_level,
        "algo.advantage.is_correction_threshold": mask_bounds,
        "algo.kl.init_coef": loss.kl,
        "algo.kl.use_loss": loss.kl > 0,
        "algo.kl.estimator": "k3" if loss.kl else "k1",
        "actor.eps_clip": loss.clip,
        "actor.adam.lr": train.learning_rate,
        "actor.adam.betas": (0.9, 0.999),
        "actor.adam.weight_decay": learner.weight_decay,
        "actor.lr_scheduler": "constant_with_warmup",
        "actor.lr_warmup_ratio": learner.warmup_share,
        "actor.max_norm": learner.max_grad_norm,
        "actor.gradient_checkpointing_enable": learner.gradient_checkpointing,
        "ds.zero_stage": 2,  # Our own learner also uses this stage in bf16.
        "ds.adam_offload": learner.offload_optimizer,
        **{f"{role}.num_nodes": cluster.nodes for role in ("actor", "ref")},
        **{f"{role}.num_gpus_per_node": cluster.gpus_per_node for role in ("actor", "ref")},
        "train.colocate_actor_ref": loss.kl > 0,
        **dict.fromkeys(("train.colocate_all", "vllm.enable_sleep", "ds.enable_sleep"), colocated),
        "vllm.num_engines": cluster.engines or cluster.nodes * cluster.gpus_per_node,
        "vllm.gpu_memory_utilization": 0.5 if colocated else 0.9,
        "vllm.enable_prefix_caching": True,
        "ckpt.output_dir": folder / "model",
        "ckpt.path": folder / "checkpoints",
        "ckpt.save_steps": config.checkpoint.every,
        "ckpt.max_num": config.checkpoint.keep,
        "ckpt.load_enable": True,
        "logger.tensorboard_dir": folder,
        "logger.wandb.run_name": "tensorboard",  # This also names the folder of the events.
    }
    words = []
    for name, value in values.items():
        if value is True:
            words.append(f"--{name}")
        elif isinstance(value, tuple):
            words += [f"--{name}", *(str(item) for item in value)]
        elif value is not False:
            words += [f"--{name}", str(value)]
    return words + shlex.split(cluster.flags)
