"""Times the features around training, on a small input and on one about a hundred times as large.

python eval/training_timings.py RAGTRUTH_FOLDER

It prints the second half of the table in docs/results.md, whose first half comes from timings.py.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from timings import Feature, Job, log_rows, print_table

from sopo import load_examples
from sopo.config import LearnerConfig
from sopo.config_files import load_config
from sopo.core.files import JsonObject, write_jsonl
from sopo.core.prompts import student_prompt
from sopo.data.labelled import labelled_row
from sopo.engines.learning.learner import load_learner
from sopo.engines.loading import load_renderer
from sopo.engines.ranks import join_ranks
from sopo.rl.loss import supervised_losses
from sopo.rl.packing import TrainingRow
from sopo.training.student import Student
from sopo.training.validation import validate_student

TRAIN = "train blindspot --sft.steps 50 --eval.every 0 --eval.test_rows 10 --out run"


def python(folder: Path, *words: str) -> Job:
    return partial(subprocess.run, [sys.executable, *words], cwd=folder, check=True, capture_output=True)


def sopo(folder: Path, line: str) -> Job:
    return python(folder, "-m", "sopo", *line.split())


def runs(folder: Path, scale: int) -> Iterator[Feature]:
    """Yields the features that read a run, which has `scale` steps."""

    def parse_rollouts() -> list[JsonObject]:
        return [json.loads(line) for path in folder.glob("run/rollouts/*.jsonl") for line in path.open()]

    imports = python(folder, "-c", "import deepspeed; from transformers import LlamaForCausalLM")
    sopo(folder, f"{TRAIN} --train.steps {scale}")()
    yield "`sopo --help`", sopo(folder, "--help"), python(folder, "-c", "pass")
    yield "`sopo report run`", sopo(folder, "report run"), parse_rollouts
    yield "`sopo audit run`", sopo(folder, "audit run"), parse_rollouts
    yield "`sopo train`, resuming for one step", sopo(folder, f"{TRAIN} --train.steps {scale + 1}"), imports


def validation(folder: Path, scale: int) -> Iterator[Feature]:
    """Yields a validation of that run's model on 10 rows for each unit of `scale`."""
    config = load_config("blindspot")
    model = str(folder / "run/model")
    student = Student(config, student_prompt(config.student.prompt), load_renderer(model), join_ranks())
    rows = load_examples("blindspot")[: 10 * scale]
    yield "Validation", partial(validate_student, student, rows, 0.0, student.sampler(model)), None


def checkpoints(folder: Path, model: str) -> Iterator[Feature]:
    learner = load_learner(model, "fp32", LearnerConfig(zero_stage=0), join_ranks())
    learner.update(learner.plan([[TrainingRow([1, 2, 3], [2])]]), supervised_losses, 1e-6)
    state = [learner.model.state_dict(), learner.optimizer.state_dict()]
    plain, ours = folder / "plain.pt", folder / "checkpoint"
    yield "Saving a checkpoint", partial(learner.save, ours), partial(torch.save, state, plain)
    yield "Loading a checkpoint", partial(learner.load, ours), partial(torch.load, plain)


def tuning(folder: Path, scale: int) -> Iterator[Feature]:
    write_jsonl(folder / "short.jsonl", map(labelled_row, load_examples("balanced:7")[: 10 * scale]))
    line = "train tune --data.source short.jsonl --sft.epochs 1 --eval.earlier= --out tuned"
    yield f"`sopo {line}`", sopo(folder, line), None


def factuality(folder: Path, rows: list[JsonObject]) -> Iterator[Feature]:
    for name, end in (("base", None), ("tuned", 200)):
        answers = (
            {"id": row["id"], "context": row["context"], "response": row["response"][:end]} for row in rows
        )
        write_jsonl(folder / f"{name}.jsonl", answers)
    line = "factuality base.jsonl tuned.jsonl --claims sentences --detector word-overlap --out facts"
    yield f"`sopo {line}`", sopo(folder, line), lambda: list(map(json.loads, (folder / "base.jsonl").open()))


def features(ragtruth: Path, folder: Path, scale: int) -> Iterator[Feature]:
    yield from runs(folder, scale)
    yield from validation(folder, scale)
    yield from checkpoints(folder, "blindspot-blank" if scale == 1 else "HuggingFaceTB/SmolLM2-135M-Instruct")
    yield from tuning(folder, scale)
    yield from factuality(folder, log_rows(ragtruth, 25 * scale))


if __name__ == "__main__":
    print_table(partial(features, Path(sys.argv[1])))
