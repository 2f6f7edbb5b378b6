"""Runs checks in this process, on each of its ranks: `worker FOLDER CHECK...`."""

import os
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch

from sopo.core.errors import SopoError
from sopo.core.files import write_record
from sopo.engines.devices import device_name, has_gpu
from sopo.selftest import capacity, exactness, guidance, learning, peer, reader
from sopo.selftest.finding import Finding


def _devices(_: Path) -> Finding:
    versions = {name: version(name) for name in ("torch", "transformers", "deepspeed")}
    found = (
        f"{torch.cuda.device_count()} x {device_name()}"
        if has_gpu()
        else "no GPU, so shapes are small and no flash kernel runs"
    )
    text = f"{found}; " + ", ".join(f"{name} {number}" for name, number in versions.items())
    return Finding(text, {"device": device_name(), "gpus": torch.cuda.device_count(), **versions})


_CHECKS: dict[str, Callable[[Path], Finding]] = {
    "devices": _devices,
    "attention": exactness.attention,
    "sampler": exactness.sampler,
    # In bf16, stage 0 would run as 2.
    "zero-0": partial(learning.learns_and_resumes, {"learner.zero_stage": 0, "student.precision": "fp32"}),
    "zero-2": partial(learning.learns_and_resumes, {"learner.zero_stage": 2}),
    "zero-3": partial(learning.learns_and_resumes, {"learner.zero_stage": 3}),
    "lora": partial(learning.learns_and_resumes, {"lora.rank": 8, "lora.alpha": 16}),
    "offload": partial(learning.learns_and_resumes, {"learner.offload_optimizer": True}),
    "ranks": learning.on_ranks,
    "vllm": partial(learning.with_vllm, {}),
    "reader": reader.scores_and_learns,
    "guidance": partial(guidance.beats_grpo, {}),
    "memory": capacity.long_update,
    "trl": partial(peer.against_trl, peer.SHORT),
    "trl-long": partial(peer.against_trl, peer.LONG),
}


def main(folder: Path, names: list[str]) -> None:
    """Writes each check's result. It exits after a check that raises, which may have spoilt the process."""
    for name in names:
        started, crashed = time.perf_counter(), False
        try:
            finding = _CHECKS[name](folder / name)
        except Exception as error:
            traceback.print_exc()
            cause = str(error) if isinstance(error, SopoError) else f"{type(error).__name__}: {error}"
            finding, crashed = Finding(cause, status="failed"), True
        record = asdict(finding) | {"seconds": time.perf_counter() - started}
        write_record(folder / f"{name}.{os.environ.get('RANK', '0')}.json", record)
        if crashed:
            sys.exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
