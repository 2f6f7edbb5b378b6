"""A whole run: check, cold start, RL, and held-out scores. Each stage is skipped once it is done."""

import gc
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from sopo.config import Config
from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.files import Row, copy_folder, read_log, read_record, remove_folder, write_record
from sopo.core.signals import deferred_signals
from sopo.core.verdicts import UNTUNED_THRESHOLD
from sopo.engines.ranks import join_ranks
from sopo.eval.baselines import flag_everything, word_overlap
from sopo.eval.folder import EvalFolder
from sopo.eval.inference import describe_cuts
from sopo.eval.metrics import score
from sopo.models.card import read_card
from sopo.rl.task import DetectionTask
from sopo.training.checks.preflight import Inputs, check_packages, read_inputs, validates_cold_start
from sopo.training.checks.servers import check_servers
from sopo.training.openrlhf import stage as openrlhf
from sopo.training.openrlhf.flags import check_openrlhf
from sopo.training.reinforce.loop import Loop, make_stepper
from sopo.training.run.folder import RunFolder
from sopo.training.run.model_card import write_model_card
from sopo.training.run.opening import opened
from sopo.training.student import Student
from sopo.training.supervised.reuse import reuse_cold_start
from sopo.training.supervised.sft import train_sft
from sopo.training.teachers import check_teacher, make_teacher
from sopo.training.validation import Validation, validate_detector

Stage = Callable[[Student, Inputs, str | Path, RunFolder], Row]


def train(config: Config, out: Path, engine: str = "sopo") -> Row | None:
    """Returns the summary on the first rank."""
    ranks, run = join_ranks(), RunFolder(out)
    on_ray = engine == "openrlhf" and config.train.steps > 0
    if on_ray and ranks.count > 1:
        raise InputError("Ray starts OpenRLHF's ranks; run `sopo train`, not the DeepSpeed launcher")
    if on_ray:
        check_openrlhf(config, out)
    check_packages(config)
    with ExitStack() as stack:
        inputs = read_inputs(config)
        identity = inputs.identity | {
            "engine": engine if config.train.steps else None,
            "OpenRLHF step count": config.train.steps if on_ray else None,  # it fixes the data order
        }
        sizes = {name: len(rows) for name, rows in vars(inputs.parts).items()}
        details = {"data": inputs.provenance, "rows": sizes, "skipped": inputs.skipped}
        stack.enter_context(opened(run, config, identity, details))
        ranks.first(lambda: _reuse(run, config))
        stack.enter_context(deferred_signals())
        summary = ranks.first(lambda: _finished(run, config))
        if summary is None:
            ranks.first(lambda: check_teacher(config))
            ranks.first(lambda: check_servers(config))
            if on_ray:
                openrlhf.check_cluster(config)
            student = stack.enter_context(
                closing(Student(config, inputs.prompt, inputs.renderer, ranks, run.sync))
            )
            summary = _run_stages(student, inputs, run, openrlhf.reinforce if on_ray else _reinforce)
    return summary if ranks.rank == 0 else None


def _reuse(run: RunFolder, config: Config) -> None:
    if config.sft and config.sft.reuse and not run.sft_model.exists():
        reuse_cold_start(run, RunFolder(Path(config.sft.reuse)))


def _finished(run: RunFolder, config: Config) -> Row | None:
    if not run.is_finished(config):
        return None
    say(f"{run.path} is finished; raise train.steps to go on")
    return read_record(run.summary)


def _run_stages(student: Student, inputs: Inputs, run: RunFolder, reinforce: Stage) -> Row:
    config, ranks, test = student.config, student.ranks, inputs.parts.test
    start = student.untrained(run.cut_model)
    scores = (
        {"base": _evaluate(student, inputs, start, run.path / "eval" / "base")} if config.eval.base else {}
    )
    if config.sft:
        if not ranks.first(run.sft_model.exists):
            validate = partial(validate_detector, student, inputs.parts.validation)
            train_sft(
                student, config.sft, inputs.sft_rows, run, validate if validates_cold_start(config) else None
            )
            gc.collect()  # DeepSpeed's engine holds cycles, and the next stage needs its memory
        start = run.sft_model
        scores["sft"] = _evaluate(student, inputs, start, run.path / "eval" / "sft")
    summary: Row = {"steps": config.train.steps, "n": len(test)}
    if config.train.steps:
        summary |= reinforce(student, inputs, start, run)
        gc.collect()
        folder = run.path / "eval" / "final"
        if config.sft and not summary["model_step"] and _threshold(run.model) == _threshold(start):
            ranks.first(lambda: copy_folder(folder.with_name("sft"), folder))  # RL kept the cold start
        scores["final"] = _evaluate(student, inputs, run.model, folder, summary["model_step"])
    else:
        ranks.first(lambda: run.publish_model(run.sft_model))
        scores["final"] = scores["sft"]
    scores["flag_all"] = score(test, flag_everything(test))
    scores["word_overlap"] = score(test, word_overlap(test))
    for kind in ("span", "case"):
        summary[f"{kind}_f1"] = {"base": None, "sft": None} | {
            name: result[kind]["f1"] for name, result in scores.items()
        }
    summary["failures"] = {name: result["failures"] for name, result in scores.items()}
    ranks.first(lambda: write_model_card(run, config, summary))
    ranks.first(lambda: write_record(run.summary, summary))
    return summary


def _reinforce(student: Student, inputs: Inputs, start: str | Path, run: RunFolder) -> Row:
    teacher, teacher_parameters = make_teacher(student.config, inputs.teacher_prompt)
    task = DetectionTask(student.config, inputs.prompt, teacher)
    stepper = make_stepper(student, start, task, inputs.parts.rl, teacher_parameters)
    validate = partial(validate_detector, student, inputs.parts.validation)
    known = student.ranks.first(
        lambda: _cold_start_validation(run, len(inputs.parts.validation), student.config.eval.temperature)
    )
    state = Loop(student, stepper, run, validate, known).train()
    return {
        "updates": state.updates,
        "model_step": state.step if state.best_step is None else state.best_step,
    }


def _cold_start_validation(run: RunFolder, rows: int, temperature: float) -> Validation | None:
    """A reused cold start may have been validated on a sample of another size, or at another temperature."""
    records = [
        record
        for record in read_log(run.sft_validation)
        if (record["n"], record.get("temperature", 0)) == (rows, temperature)
    ]
    best = max(reversed(records), key=lambda record: record["span"]["f1"], default=None)
    return Validation.of_detector(best) if best else None


def _threshold(model: str | Path) -> float:
    card = read_card(str(model), from_hub=False)
    return card.threshold if card else UNTUNED_THRESHOLD


def _evaluate(student: Student, inputs: Inputs, model: str | Path, path: Path, step: int = 0) -> Row:
    """Scores `model` on the held-out rows. The first rank keeps the folder."""
    folders: list[EvalFolder] = []
    temperature = student.config.eval.temperature or None  # a greedy folder names none
    settings = {"step": step, "temperature": temperature}

    def begin() -> set[str]:
        if (path / "eval.json").exists():
            earlier = read_record(path / "eval.json")
            if any(earlier.get(key) != value for key, value in settings.items()):
                remove_folder(path)  # the run has another final model by now, or another temperature
        folders.append(folder := EvalFolder(path, inputs.parts.test, settings))
        folder.begin()
        return set(folder.rows)

    def keep(row: Row) -> None:
        if folders and row["id"] not in folders[0].rows:
            folders[0].add(row)

    done = student.ranks.first(begin)
    if missing := [example for example in inputs.parts.test if example.id not in done]:
        threshold = _threshold(model)
        for row in student.predict(student.sampler(model), missing, f"scoring {path.name}", keep, threshold):
            keep(row)
    scores = student.ranks.first(lambda: folders[0].finish(inputs.provenance))
    f1, failed = scores["span"]["f1"], scores["failed"]
    unanswered = f"no answer for {failed} of {scores['n']}{describe_cuts(scores)}"
    say(f"{path.name}: held-out span F1 {f1:.2%}; {unanswered}")
    return scores
