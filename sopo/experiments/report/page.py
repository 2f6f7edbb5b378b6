"""Writes the report: the finding, then tables, curves and dialogues."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sopo.core.console import say
from sopo.core.files import read_record, write_text
from sopo.core.pages import check_page_name, render_page
from sopo.core.table import Table, export
from sopo.experiments.accounts import accounts, cost_table, running_costs
from sopo.experiments.audit import figures
from sopo.experiments.audit.tables import audit_tables, drift_table, overview, warnings
from sopo.experiments.figures import export_figure, export_levels
from sopo.experiments.levels import level_costs, level_table, own_level
from sopo.experiments.report.curves import AXES, charts_of, draw_figure, has_rl_curves, look_of
from sopo.experiments.report.dialogues import ENDINGS, named_runs, sample_dialogues
from sopo.experiments.report.scores import score_systems
from sopo.experiments.systems import System

# The headings of rows and columns that need explaining. The page lists those that its tables have.
_TERMS = {
    "cold start": "The model after supervised training on written dialogues, and before RL.",
    "after RL": "The model that reinforcement learning ended with.",
    "flag-everything": "A rule that marks the whole of every response.",
    "word-overlap": "A rule that marks text whose words the context lacks.",
    "span F1": "How well the marked characters match the labelled ones, from 0 to 100.",
    "case F1": "How well whole responses are judged hallucinated or not, from 0 to 100.",
    "std": "The standard deviation of the score between runs.",
    "95% interval": "The range in which the value would likely lie on many more rows of this kind.",
    "Holm p": "How often chance alone would give such a difference, corrected for the number of comparisons "
    "by Holm's method. Below 0.05, a difference counts as real.",
    "tokens": "The mean length of an answer.",
    "flagged %": "The share of responses in which the system marked anything.",
    "false alarms %": "The share of faithful responses that it flagged.",
    "no answer %": "The share of rows on which it gave no usable answer.",
    "FLOPs": "The arithmetic that training took, by the paper's estimate. Computed FLOPs count every token "
    "that went through a model.",
}


def write_report(
    systems: Sequence[System],
    out: Path,
    exports: Path | None = None,
    data: str | None = None,
    steps: Sequence[int] = (),
) -> None:
    """Writes the page. Its dialogues are those of `steps`, if any are given."""
    check_page_name(out)
    trained = [system for system in systems if system.runs]
    sample = sample_dialogues(trained, steps)
    scores = score_systems(systems, data)
    with_rl = _runs_with_rl_steps(systems)
    tables = list(scores.tables)
    if with_rl:
        tables.append(cost_table(accounts(with_rl)))
    level = own_level(systems)
    if level and (arrivals := level_costs(systems, level)):
        tables.append(level_table(arrivals))
    audits, audit_notices = _audit_tables(systems)
    tables += audits
    notices = scores.notices + audit_notices

    names = [system.name for system in trained]
    axes = ["steps", "flops"] if has_rl_curves(trained, "flops") else ["steps"]
    charts = {axis: charts_of(trained, axis) for axis in axes}
    endings = {dialogue["ending"] for dialogue in sample.dialogues}
    page = render_page(
        Path(__file__).with_suffix(".html"),
        ["dom.js", "page.js"],
        names=[system.name for system in systems],
        scores=scores,
        notices=notices,
        tables=tables,
        terms=_terms_in(tables),
        legend=[(name, look_of(index)) for index, name in enumerate(names)],
        axes=AXES,
        charts=charts,
        sample=sample,
        endings={name: meaning for name, meaning in ENDINGS.items() if name in endings},
    )
    write_text(out, page)
    for notice in notices:
        say(notice)
    if exports:
        export(tables, exports)
        for axis in axes:
            if charts[axis]:
                export_figure(draw_figure(charts[axis], names, axis), exports, f"curves-{axis}")
        if level:
            export_levels(systems, level, exports)


def _terms_in(tables: Sequence[Table]) -> dict[str, str]:
    headings: set[str] = set()
    for table in tables:
        headings.update(table.header, (row[0] for row in table.rows))
    return {term: meaning for term, meaning in _TERMS.items() if term in headings}


def _runs_with_rl_steps(systems: Sequence[System]) -> list[System]:
    """Returns the systems without their runs that have taken no RL step, and without those that have none."""
    kept = []
    for system in systems:
        if members := [member for member in system.members if member.run and running_costs(member.run)]:
            kept.append(replace(system, members=members))
    return kept


def _audit_tables(systems: Sequence[System]) -> tuple[list[Table], list[str]]:
    """Returns the tables and warnings that `sopo audit` saved. A report reads too few rollouts to audit."""
    audits, drifts, outdated = {}, [], []
    for name, run in named_runs(systems).items():
        if not (run.path / figures.FILE).exists():
            continue
        audits[name] = read_record(run.path / figures.FILE)
        drift = audits[name]["drift"][0] | {"run": name}
        drifts.append(drift)
        if drift["last_step"] != max(run.rollout_steps(), default=None):
            outdated.append(f"The audit of {name} ends at step {drift['last_step']}.")
    notices = warnings(drifts) + outdated
    if not audits:
        return [], notices
    if len(audits) == 1:
        [audit] = audits.values()
        return audit_tables(audit | {"drift": drifts}), notices
    return [overview(audits, "run"), drift_table(drifts)], notices
