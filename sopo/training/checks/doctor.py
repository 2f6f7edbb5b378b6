"""Finds in seconds what would otherwise end a run an hour in. Changes nothing, here or on a server."""

import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from statistics import median

import torch

from sopo.config import Config
from sopo.core.chat import user
from sopo.core.errors import InputError, SopoError
from sopo.engines.devices import device_name, dtype_of, has_gpu
from sopo.engines.loading import load_renderer
from sopo.rl.stats import flops
from sopo.training.checks.estimates import Estimates, estimate, typical_tokens
from sopo.training.checks.hours import H100, device_hours
from sopo.training.checks.servers import check_servers
from sopo.training.checks.speeds import Speeds
from sopo.training.data import check_packages, read_inputs
from sopo.training.openrlhf.flags import check_openrlhf
from sopo.training.openrlhf.stage import check_cluster
from sopo.training.run.opening import auto_precision
from sopo.training.tagger.data import read_tagger_inputs
from sopo.training.teachers import check_teacher


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str
    exit_code: int = 0


@dataclass
class Doctor:
    config: Config
    out: Path
    engine: str
    gpus: int | None  # The GPUs of the planned run, over all nodes.
    only_estimates: bool = False  # They may be for another machine, so this one's limits do not count.
    _prompt_tokens: float = 700  # This is RAGTruth's median, which stands until the data has been read.

    def examine(self) -> Iterator[Finding]:
        estimates = {"disk": self._disk, "memory": self._memory, "FLOPs": self._flops, "hours": self._hours}
        checks: dict[str, Callable[[], str]] = {
            "packages": self._packages,
            "devices": self._devices,
            "template": self._template,
            "data": self._data,
            "teacher": self._teacher,
            "sampler": self._sampler,
            **estimates,
        }
        if self.config.student.form.is_encoder:
            if self.only_estimates:
                raise InputError("there are no estimates for a tagger; leave out --estimates")
            checks = {"packages": self._packages, "devices": self._devices, "data": self._tagged_data}
        for topic, check in (estimates if self.only_estimates else checks).items():
            try:
                yield Finding(topic, check())
            except (SopoError, OSError) as error:
                yield Finding(topic, str(error), getattr(error, "exit_code", 1))

    @property
    def _ranks(self) -> int:
        return self.gpus or torch.cuda.device_count() or 1

    @property
    def _for_gpus(self) -> bool:
        return bool(self.gpus) or has_gpu()

    @property
    def _dtype(self) -> torch.dtype:
        precision = self.config.student.precision
        if precision == "auto":
            precision = "bf16" if self._for_gpus else auto_precision(self.config)
        return dtype_of(precision)

    @cached_property
    def _estimates(self) -> Estimates:
        return estimate(self.config, self._ranks, self._dtype, self._for_gpus)

    def _packages(self) -> str:
        check_packages(self.config.log, self.config.sampler)
        names = ["torch", "transformers", "deepspeed"]
        if self.config.sampler.backend == "vllm":
            names.append("vllm")
        if self.engine == "openrlhf":
            check_openrlhf(self.config, self.out)
            names.append("openrlhf")
        return ", ".join(f"{name} {version(name)}" for name in names)

    def _devices(self) -> str:
        if self.engine == "openrlhf":
            check_cluster(self.config.openrlhf)
        if not has_gpu():
            uses_vllm = self.config.sampler.backend != "transformers"
            if self.gpus or (self.config.student.precision == "bf16" and uses_vllm):
                raise SopoError("torch sees no GPU here, and this run is meant for GPUs")
            return f"no GPU; {os.cpu_count()} CPU cores"
        wants_bf16 = dtype_of(self.config.student.precision) == torch.bfloat16
        if wants_bf16 and not torch.cuda.is_bf16_supported(False):
            raise InputError("this GPU has no bf16; set student.precision fp32")
        return f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()} on this node"

    def _template(self) -> str:
        renderer = load_renderer(self.config.student.model, self.config.student.thinking)
        hint, decode = "Which year does the passage give?", renderer.tokenizer.decode
        if decode(renderer.follow_up([renderer.end_id], hint)).count(hint) != 1:
            raise InputError("the chat template loses a later user turn, so no hint would arrive")
        opening = decode(renderer.prompt([user(hint)])).partition(hint)[2]
        return f"hints arrive; a turn opens after {opening!r} and ends at {decode([renderer.end_id])!r}"

    def _data(self) -> str:
        inputs = read_inputs(self.config)
        text = ", ".join(f"{len(rows):,} {name}" for name, rows in vars(inputs.parts).items()) + " rows"
        if lengths := inputs.prompt_lengths:
            self._prompt_tokens = median(lengths)
            text += (
                f"; RL prompts have a median of {median(lengths):,.0f} tokens and at most {max(lengths):,}"
            )
        if inputs.skipped:
            text += f"; {len(inputs.skipped):,} are too long and skipped"
        return text

    def _tagged_data(self) -> str:
        inputs = read_tagger_inputs(self.config)
        parts, sizes = inputs.parts, [len(row.ids) for rows in inputs.sft_rows for row in rows]
        return (
            f"{len(sizes):,} training, {len(parts.validation):,} validation and {len(parts.test):,} "
            f"test rows; a median of {median(sizes):,.0f} tokens and at most {max(sizes):,}"
        )

    def _teacher(self) -> str:
        if not self.config.has_teacher:
            return "none is needed"
        teacher = self.config.teacher
        check_teacher(teacher, self.config.seed)
        if teacher.backend == "openai":
            return f"{teacher.model} answers at {teacher.base_url}"
        return teacher.model or "the rule teacher"

    def _sampler(self) -> str:
        check_servers(self.config)
        sampler = self.config.sampler
        if sampler.urls:
            return f"{len(sampler.urls)} vLLM server(s) of {self.config.student.model} suit the config"
        return f"{sampler.backend}, inside each rank"

    def _disk(self) -> str:
        place = next(path for path in [self.out.resolve(), *self.out.resolve().parents] if path.exists())
        if not (place.is_dir() and os.access(place, os.W_OK)):
            raise InputError(f"cannot write to {place}")
        used = sum(file.stat().st_size for file in self.out.rglob("*") if file.is_file())
        sizes, free = self._estimates, shutil.disk_usage(place).free
        text = (
            f"checkpoints and models need up to {_gb(sizes.disk_bytes)}, and rollouts about "
            f"{_gb(sizes.rollout_bytes)}; {place} has {_gb(free)} free"
        )
        if sizes.disk_bytes + sizes.rollout_bytes - used > free and not self.only_estimates:
            raise SopoError(f"{text}. Lower checkpoint.keep, or choose another --out")
        return text

    def _memory(self) -> str:
        if self.engine == "openrlhf":
            return "not estimated for OpenRLHF"
        sizes = self._estimates
        text = (
            f"about {_gb(sizes.update_bytes)} in the update and {_gb(sizes.sampling_bytes)} in sampling on "
            f"each of {self._ranks} device(s), training {sizes.trained:,} of {sizes.parameters:,} parameters"
        )
        if has_gpu() and not self.only_estimates:
            room = torch.cuda.get_device_properties(0).total_memory
            if max(sizes.update_bytes, sizes.sampling_bytes) > room:
                raise SopoError(f"{text}, but a GPU has {_gb(room)}. For several nodes, pass --gpus")
        return text

    def _flops(self) -> str:
        config = self.config
        tokens = 1000 * config.train.prompts_per_step * config.rollout.group_size
        step = flops(self._estimates.active, tokens, tokens * config.train.updates_per_batch)
        return (
            f"{step:.3g} a step and {step * config.train.steps:.3g} in all, for every 1,000 tokens that the "
            "student writes in an episode; prompts and teacher apart"
        )

    def _hours(self) -> str:
        hours = partial(device_hours, self.config, self._estimates.active, self._prompt_tokens, self._dtype)
        scope = f"for RL, at {typical_tokens(self.config):,} tokens an episode; teacher and validation apart"
        speeds = Speeds.measured(device_name()) if has_gpu() or not self.gpus else None
        if speeds:
            return f"at least {hours(speeds):.3g} device-hours at `sopo selftest`'s speeds, {scope}"
        if not self._for_gpus:
            return "unknown until `sopo selftest` has measured this machine"
        return (
            f"{hours(H100) / 0.5:.3g} to {hours(H100) / 0.1:.3g} device-hours at 50% to 10% of an "
            f"H100's peak, {scope}. `sopo selftest` measures yours"
        )


def _gb(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
