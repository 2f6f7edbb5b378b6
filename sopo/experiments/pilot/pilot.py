"""The stages of a pilot: the cold start, the trial of hints, the race with GRPO, and the finding."""

import gc
from contextlib import ExitStack, closing
from pathlib import Path

from sopo.config import Config, changed
from sopo.core.errors import InputError
from sopo.core.files import lock_folder, read_log, write_record
from sopo.core.signals import deferred_signals
from sopo.core.table import export
from sopo.engines.ranks import join_ranks
from sopo.eval.bootstrap import Estimate
from sopo.experiments.comparison import Interval, compare
from sopo.experiments.pilot.clock import Clock
from sopo.experiments.pilot.finding import Finding, TrainingFigures, hint_figures
from sopo.experiments.pilot.hints import measure_hints, wants_more
from sopo.experiments.pilot.race import Runner, race
from sopo.experiments.systems import SWEEP_FILE, Member, System, read_systems
from sopo.training.checks.servers import check_servers
from sopo.training.data import check_packages, read_inputs, require_errors
from sopo.training.pipeline import train
from sopo.training.run.folder import RunFolder
from sopo.training.run.opening import opened
from sopo.training.scoring import Scorer
from sopo.training.student import Student
from sopo.training.teachers import check_teacher

_CLOCK, _HINTS = "clock.json", "hints.jsonl"


def run_pilot(config: Config, out: Path, minutes: float, started: float) -> Finding | None:
    """Returns the finding on the first rank. `started` is when the command began, by `time.monotonic`."""
    if not config.has_teacher:
        raise InputError(
            "a pilot compares a guided method with GRPO, and this config has no teacher. It needs "
            "train.method sopo or sopo-rescue, some train.steps, and a second turn that may get feedback"
        )
    if not config.teacher.has_known_size:
        raise InputError(
            "a pilot gives both methods equal FLOPs, the teacher's included. Set teacher.active_parameters "
            "to the size of the served teacher, or to your estimate of it"
        )
    config, ranks = _on_validation_rows(config), join_ranks()
    check_packages(config.log, config.sampler)
    with ExitStack() as stack:
        ranks.first(lambda: _claim(out, stack))
        clock = Clock(out / _CLOCK, minutes, started, ranks)
        stack.callback(clock.save)
        clock.save()
        start_scores = _study_start(config, out, clock)
        gc.collect()
        if config.sft:
            config = changed(config, {"sft.reuse": str(out / "cold-start")})
        guided, grpo = Runner.of(config, config.train.method, out), Runner.of(config, "grpo", out)
        race(guided, grpo, clock)
        finding = Finding(
            hint_figures(read_log(out / "start" / _HINTS)), _training_figures(start_scores, guided, grpo)
        )
        if ranks.rank:
            return None
        _record_as_sweep(out, [grpo, guided])
        write_record(out / "pilot.json", finding.to_row())
        export(finding.tables(), out / "tables")
        return finding


def _on_validation_rows(config: Config) -> Config:
    """Returns the config for a pilot, which leaves the test rows unseen and sets its own limits on RL."""
    settings = {
        "eval.split": "validation",
        "eval.test_rows": config.eval.validation_rows,
        "eval.every": 0,
        "eval.base": False,
        "eval.earlier": "",
        "train.max_flops": 0.0,
        "train.stop_at_f1": 0.0,
    }
    return changed(config, settings)


def _claim(out: Path, stack: ExitStack) -> None:
    if out.is_dir() and not (out / _CLOCK).exists() and any(p.name != ".lock" for p in out.iterdir()):
        raise InputError(f"{out} is neither empty nor a pilot's folder; choose another --out")
    stack.enter_context(lock_folder(out))


def _study_start(config: Config, out: Path, clock: Clock) -> Path:
    """Trains any cold start, tries hints on the starting model, and returns the folder of its scores."""
    ranks, run, cold_start = join_ranks(), RunFolder(out / "start"), RunFolder(out / "cold-start")
    inputs = read_inputs(changed(config, {"sft.reuse": str(cold_start.path)}) if config.sft else config)
    require_errors(config.data.source, "validation", inputs.parts.test)
    with opened(run, config, inputs.identity, {}):  # This refuses to go on with other settings or files.
        if not clock.state.flops:
            ranks.first(lambda: check_teacher(config.teacher, config.seed))
            ranks.first(lambda: check_servers(config))
        if config.sft:
            train(changed(config, {"train.steps": 0, "log.group": "cold start"}), cold_start.path)
            gc.collect()
        scores = cold_start.path / "eval" / "sft" if config.sft else run.path / "eval" / "base"
        if not wants_more(ranks.first(lambda: read_log(run.path / _HINTS)), inputs, clock):
            return scores
        student = Student(config, inputs.prompt, inputs.renderer, ranks, run.sync)
        with closing(student), deferred_signals():
            start = cold_start.sft_model if config.sft else student.untrained(run.cut_model)
            if not config.sft:
                Scorer(student, config.eval, inputs.parts.test, inputs.provenance, run).score("base", start)
            measure_hints(config, student, start, inputs, run.path / _HINTS, clock)
    return scores


def _record_as_sweep(out: Path, runners: list[Runner]) -> None:
    """Lets `sopo report` and `sopo compare` read the folder. It lists the methods that have learnt."""
    names = [runner.run.path.name for runner in runners if runner.scores_folder()]
    variants = {name: [name] for name in names}
    write_record(out / SWEEP_FILE, {"baseline": "grpo", "variants": variants, "shared_machine": False})


def _training_figures(start_scores: Path, guided: Runner, grpo: Runner) -> TrainingFigures:
    runners = {"grpo": grpo, "guided": guided}
    folders = {name: runner.scores_folder() or start_scores for name, runner in runners.items()}
    folders["start"] = start_scores
    systems = [System(name, [Member(folder)]) for name, folder in folders.items()]
    result = compare(systems, read_systems(systems, guided.config.data.source), "span_f1")
    scores = {system["name"]: system for system in result["systems"]}
    spent = {name: runner.spent() for name, runner in runners.items()}
    return TrainingFigures(
        method=guided.config.train.method,
        rows=result["n"],
        span_f1={name: _estimate(scores[name]) for name in ("start", "grpo", "guided")},
        lead=_estimate(scores["guided"]["difference"]),
        steps={name: each.steps for name, each in spent.items()},
        flops={name: each.flops for name, each in spent.items()},
    )


def _estimate(record: Interval | None) -> Estimate:
    assert record
    return Estimate(record["value"], record["low"], record["high"])
