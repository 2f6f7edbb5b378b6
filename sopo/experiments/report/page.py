"""Puts tables, curves and dialogues together."""

from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path

from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.files import read_record, write_text
from sopo.core.pages import check_page_name, render_page
from sopo.core.table import Table, export
from sopo.eval.baselines import BASELINES
from sopo.experiments.accounts import accounts, cost_table, rl_systems
from sopo.experiments.audit import figures
from sopo.experiments.audit.tables import audit_tables, drift_table, overview, warnings
from sopo.experiments.comparison import compare, has_spans, score_table, slice_table
from sopo.experiments.figures import export_figure, export_levels, picture_of
from sopo.experiments.levels import level_costs, level_table, own_level
from sopo.experiments.report.curves import AXES, draw_curves
from sopo.experiments.report.dialogues import KINDS, sample_dialogues
from sopo.experiments.systems import Member, System, is_finished, read_systems


def write_report(
    systems: Sequence[System], out: Path, exports: Path | None = None, data: str | None = None
) -> None:
    check_page_name(out)
    trained = rl_systems(systems)
    tables, notices = _score_tables(systems, data)
    tables += [cost_table(accounts(trained))] if trained else []
    level = own_level(systems)
    if level and (arrivals := level_costs(systems, level)):
        tables.append(level_table(arrivals))
    audits, warned = _audit_tables(trained)
    tables, notices = tables + audits, notices + warned
    charted = trained or [s for s in systems if any(run.sft_metrics.exists() for run in s.runs)]
    curves = {axis: draw_curves(charted, axis) for axis in AXES} if charted else {}
    html = render_page(
        Path(__file__).with_suffix(".html"),
        names=[system.name for system in systems],
        notices=notices,
        tables=tables,
        curves={axis: b64encode(picture_of(figure, "svg")).decode() for axis, figure in curves.items()},
        dialogues=sample_dialogues(trained),
        kinds=KINDS,
    )
    write_text(out, html)
    for notice in notices:
        say(notice)
    if exports:
        export(tables, exports)
        for axis, figure in curves.items():
            export_figure(figure, exports, f"curves-{axis}")
        if level:
            export_levels(systems, level, exports)


def _score_tables(systems: Sequence[System], data: str | None) -> tuple[list[Table], list[str]]:
    """A run that is still going, or whose data has moved, has curves and dialogues all the same."""
    waiting = [m for system in systems for m in system.members if m.run and not is_finished(m)]
    notices = [f"{m.run.path} is not finished, so it has no scores." for m in waiting if m.run]
    ready = [System(s.name, [m for m in s.members if m not in waiting]) for s in systems]
    ready = [system for system in ready if system.members]
    if len(systems) == 1 and ready and len(ready[0].runs) == 1:
        ready = _stages(ready[0])
    if not ready:
        return [], notices
    ready += [System(name, [], name) for name in BASELINES]
    try:
        scored = read_systems(ready, data)
    except InputError as error:
        return [], [*notices, f"No scores: {error}"]
    names = [system.name for system in ready]
    sliced = [slice_table(names, scored)] if has_spans(scored) else []
    return [score_table(compare(ready, scored)), *sliced], notices


def _audit_tables(systems: Sequence[System]) -> tuple[list[Table], list[str]]:
    """As `sopo audit` left them, since it reads every rollout and a report reads few."""
    runs = {s.name if len(s.runs) == 1 else f"{s.name}, {r.path.name}": r for s in systems for r in s.runs}
    files = {name: run.path / figures.FILE for name, run in runs.items()}
    audits = {name: read_record(file) for name, file in files.items() if file.exists()}
    drifts = [audit["drift"][0] | {"run": name} for name, audit in audits.items()]
    stale = [d for d in drifts if [d["last_step"]] != runs[d["run"]].rollout_steps()[-1:]]
    notices = warnings(drifts) + [f"The audit of {d['run']} ends at step {d['last_step']}." for d in stale]
    if len(audits) == 1:
        return audit_tables(next(iter(audits.values())) | {"drift": drifts}), notices
    return [overview(audits, "run"), drift_table(drifts)] if audits else [], notices


def _stages(system: System) -> list[System]:
    """The model that RL began with comes first, since differences are taken from the first."""
    folder = system.runs[0].path / "eval"
    names = {"sft": "cold start", "final": "final", "base": "base model"}
    order = list(names) if (folder / "sft").exists() else ["base", "final"]
    members = {stage: Member(folder / stage) for stage in order} | {"final": system.members[0]}
    return [System(names[stage], [members[stage]]) for stage in order if (folder / stage).exists()]
