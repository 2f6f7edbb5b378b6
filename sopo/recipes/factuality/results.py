"""The comparison as figures, tables and files."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TypedDict

from sopo.core.files import FORMAT_VERSION, JsonObject, write_jsonl, write_record, write_text
from sopo.core.pages import render_page
from sopo.core.table import Table, export
from sopo.recipes.factuality.findings import LEVEL, Gain, Loss, describe, find_gains, find_losses
from sopo.recipes.factuality.judges import Judge
from sopo.recipes.factuality.judging import Views
from sopo.recipes.factuality.scores import HABITS, SCORES, score_view

_COUNTS = ("words", "claims")  # The others are shares.


class FactualitySummary(TypedDict):
    """The content of factuality.json."""

    base: str
    prompts: int
    k: int | None
    judges: dict[str, JsonObject]  # Each judge's scores, whose keys are the names of the measures.
    gains: list[Gain]
    losses: list[Loss]


def summarise(views: Views, judges: Sequence[Judge], k: int | None, has_relevance: bool) -> FactualitySummary:
    results = {
        judge.name: score_view(views[judge.name], k or 1, has_relevance)
        | {"calls": judge.calls, "failures": dict(judge.failures)}
        for judge in judges
    }
    base, answers = next(iter(views[judges[0].name].items()))
    return FactualitySummary(
        base=base,
        prompts=len(answers),
        k=k,
        judges=results,
        gains=find_gains(results),
        losses=find_losses(results),
    )


def failures(judges: Sequence[Judge]) -> list[str]:
    return [f"{j.name}: {j.failures.total():,} failed, first: {j.first_error}" for j in judges if j.failures]


def conclusions(summary: FactualitySummary) -> list[str]:
    if not any(view["scored"] for view in summary["judges"].values()):
        return ["Nothing could be scored."]
    sentences = [describe(gain) for gain in summary["gains"]]
    if not sentences:
        sentences.append(f"No generator shows a gain over {summary['base']} at a Holm p below {LEVEL}.")
    for loss in summary["losses"]:
        scores = ", ".join(SCORES[name] for name in loss["scores"])
        sentences.append(f"{loss['system']} is worse under {loss['judge']}, in {scores}.")
    return sentences


def tables(summary: FactualitySummary) -> list[Table]:
    return [_table(summary, number, judge) for number, judge in enumerate(summary["judges"], 1)]


def _table(summary: FactualitySummary, number: int, judge: str) -> Table:
    view, rows = summary["judges"][judge], []
    for measure in view["measures"]:
        scale, title = (1, "") if measure in _COUNTS else (100, " %")
        for name, system in view["systems"].items():
            result, gap = system[measure], system[measure]["difference"]
            cells = _estimate(result, scale, "") + _estimate(gap, scale, "+")
            p = f"{gap['p_holm']:.2g}" if gap else "-"
            rows.append([(SCORES | HABITS)[measure] + title, name, *cells, p])
    failed = ", ".join(f"{system['failed']:,} of {name}" for name, system in view["systems"].items())
    note = f"{view['scored']:,} of {summary['prompts']:,} prompts. "
    if summary["k"]:
        note += f"K is {summary['k']}. "
    note += f"{sum(view['failures'].values()):,} of {view['calls']:,} calls failed."
    if view["scored"] < summary["prompts"]:
        note += f" Answers that could not be scored: {failed}."
    header = ["measure", "generator", "value", "95% interval", "difference", "its interval", "Holm p"]
    return Table(f"judge-{number}", f"As judged by {judge}", header, rows, note)


def _estimate(estimate: JsonObject | None, scale: int, sign: str) -> list[str]:
    if not estimate or estimate["value"] is None:
        return ["-", "-"]
    value, low, high = (f"{scale * estimate[key]:{sign}.2f}" for key in ("value", "low", "high"))
    return [value, f"[{low}, {high}]"]


def write_results(summary: FactualitySummary, views: Views, out: Path) -> None:
    rows = []
    for judge, view in views.items():
        for generator, answers in view.items():
            for judged in answers:
                rows.append(
                    {
                        "format_version": FORMAT_VERSION,
                        "judge": judge,
                        "generator": generator,
                        "id": judged.answer.id,
                        "question": judged.answer.question,
                        "response": judged.answer.response,
                        "failed": judged.is_failed,
                        "grade": judged.grade,
                        "claims": [asdict(claim) for claim in judged.claims],
                    }
                )
    write_jsonl(out / "verdicts.jsonl", rows)
    write_record(out / "factuality.json", dict(summary))
    for earlier in [*out.glob("judge-[0-9].md"), *out.glob("judge-[0-9].csv")]:
        earlier.unlink()
    export(tables(summary), out)
    page = render_page(
        Path(__file__).with_name("report.html"),
        base=summary["base"],
        conclusions=conclusions(summary),
        tables=tables(summary),
    )
    write_text(out / "report.html", page)
