"""Systems side by side, each against the first."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from statistics import fmean, stdev

import numpy as np

from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.core.proportions import FEWEST_UNITS, holm
from sopo.core.spans import span_f1
from sopo.core.table import Table, percent
from sopo.eval.bootstrap import DRAWS, Array, Estimate, p_value, resample
from sopo.eval.metrics import false_alarm_rate
from sopo.eval.predictions import Prediction
from sopo.eval.primary import METRICS, mean_ratio
from sopo.eval.slices import slices
from sopo.experiments.accounts import recovery
from sopo.experiments.pairing import partners
from sopo.experiments.systems import Scored, System

HARD_F1 = 0.6  # the method's mark of success


def compare(
    compared: Sequence[System],
    scored: Scored,
    metric: str | None = None,
    unit: str = "source",
    draws: int = DRAWS,
) -> JsonObject:
    """Each system's score with its interval, and its difference from the first system's."""
    examples, metric = scored.examples, _choose_metric(scored, metric)
    tables = [[METRICS[metric].table(examples, answers) for answers in runs] for runs in scored.predictions]
    units = [example.source_id if unit == "source" else example.id for example in examples]
    samples = resample(tables, mean_ratio, units, draws)
    systems, count = [], len(set(units))

    def estimate_of(value: float, drawn: Array, least: float) -> JsonObject:
        return asdict(Estimate.of(value, drawn) if count >= FEWEST_UNITS else Estimate(value, least, 1.0))

    for each, runs, counts, sample in zip(compared, scored.predictions, tables, samples, strict=True):
        values = [float(mean_ratio(table.sum(0))) for table in counts]
        spread = {"values": values, "std": stdev(values) if len(values) > 1 else None}
        estimate = estimate_of(fmean(values), sample.clip(0, 1), 0.0)
        habits = _habits(examples, runs) | {"recovered": recovery(each)}
        systems.append({"name": each.name, **estimate, **spread, **habits, "difference": None})
    orders = [partners(each, compared[0]) for each in compared[1:]]
    gaps = []
    for ours, sample, order in zip(tables[1:], samples[1:], orders, strict=True):
        if order:
            gaps.append(_paired_gap(ours, [tables[0][place] for place in order], units, draws))
        else:
            gaps.append(sample - samples[0])
    raw = [p_value(gap, count) for gap in gaps]
    for system, gap, order, p, corrected in zip(systems[1:], gaps, orders, raw, holm(raw), strict=True):
        difference = estimate_of(system["value"] - systems[0]["value"], gap, -1.0)
        system["difference"] = {**difference, "p": p, "p_holm": corrected, "paired_seeds": bool(order)}
    method = {"metric": metric, "n": len(examples), "unit": unit, "units": count, "draws": draws}
    return method | {"split": scored.split, "systems": systems}


def _paired_gap(ours: Sequence[Array], theirs: Sequence[Array], units: Sequence[str], draws: int) -> Array:
    """Draws of the mean difference, whose error comes from the spread of the differences seed by seed."""

    def difference(sums: Array) -> Array:
        our_sums, their_sums = np.split(sums, 2, axis=-1)
        return mean_ratio(our_sums) - mean_ratio(their_sums)

    side_by_side = [np.hstack(pair) for pair in zip(ours, theirs, strict=True)]
    return resample([side_by_side], difference, units, draws)[0]


def has_spans(scored: Scored) -> bool:
    answers = (answers[e.id] for runs in scored.predictions for answers in runs for e in scored.examples)
    return all(e.label is None for e in scored.examples) and all(a.spans is not None for a in answers)


def _choose_metric(scored: Scored, wanted: str | None) -> str:
    if not METRICS[wanted or scored.metric].is_defined(scored.examples):
        if wanted:
            raise InputError(f"every row is faithful, so {wanted} is undefined")
        return "accuracy"
    if (wanted or scored.metric) != "span_f1" or has_spans(scored):
        return wanted or scored.metric
    if wanted:
        raise InputError("span_f1 needs spans, and the data or a system has only case labels")
    return "case_f1"


def _habits(examples: Sequence[Example], runs: Sequence[Mapping[str, Prediction]]) -> JsonObject:
    """What may explain a score: an apparent gain can be a shorter answer, or a readier flag."""
    answers = [run[example.id] for run in runs for example in examples]
    lengths = [answer.tokens for answer in answers if answer.tokens is not None]
    return {
        "tokens": fmean(lengths) if lengths else None,
        "flag_rate": fmean(answer.positive for answer in answers),
        "false_alarm_rate": false_alarm_rate((e, run[e.id]) for run in runs for e in examples),
        "failure_rate": fmean(answer.failure is not None for answer in answers),
    }


def hard_rows(scored: Scored) -> Scored:
    """The other systems, on the rows that every run of the last one fails."""
    *others, attempts = scored.predictions

    def fails(example: Example, answer: Prediction) -> bool:
        if answer.spans is None or example.label is not None:
            return not answer.judges_rightly(example)
        return bool(answer.failure) or span_f1(answer.spans, example.spans) < HARD_F1

    rows = [
        example for example in scored.examples if all(fails(example, run[example.id]) for run in attempts)
    ]
    if not rows:
        raise InputError("--hard leaves no rows: some attempt succeeds on each")
    return replace(scored, examples=rows, predictions=others)


def score_table(result: JsonObject, name: str = "scores", title: str = "Scores") -> Table:
    def interval(estimate: JsonObject, sign: str = "") -> str:
        return f"[{percent(estimate['low'], sign)}, {percent(estimate['high'], sign)}]"

    rows = []
    for system in result["systems"]:
        gap = system["difference"]
        rows.append(
            [
                *(system["name"], str(len(system["values"]))),
                *(percent(system["value"]), percent(system["std"]), interval(system)),
                *([percent(gap["value"], "+"), interval(gap, "+"), f"{gap['p_holm']:.4f}"] if gap else "---"),
                "-" if system["tokens"] is None else f"{system['tokens']:.1f}",
                *(percent(system[rate]) for rate in ("flag_rate", "false_alarm_rate", "failure_rate")),
            ]
        )
    header = ["system", "runs", METRICS[result["metric"]].title, "std", "95% interval", "difference"]
    header += ["its interval", "Holm p", "tokens", "flagged %", "false alarms %", "no answer %"]
    if any(system["recovered"] is not None for system in result["systems"]):
        header.append("recovered %")
        for row, system in zip(rows, result["systems"], strict=True):
            row.append(percent(system["recovered"]))
    note = (
        f"{result['n']:,} {result['split']} rows. Differences are from {result['systems'][0]['name']}. "
        f"Intervals come from {result['draws']:,} paired draws of the {result['units']:,} {result['unit']}s"
    )
    several = any(len(system["values"]) > 1 for system in result["systems"])
    note += ", and allow for the spread between runs by Student's t." if several else "."
    if paired := [s["name"] for s in result["systems"][1:] if s["difference"]["paired_seeds"]]:
        note += f" Seeds that share a cold start are paired for {', '.join(paired)}."
    if "recovered %" in header:
        note += " Recovered is the share of hints in training that were followed by a right answer."
    if result["units"] < FEWEST_UNITS:
        note += f" Fewer than {FEWEST_UNITS} can show nothing, so each interval is the whole range."
    return Table(name, title, header, rows, note)


def slice_table(names: Sequence[str], scored: Scored) -> Table:
    metric = METRICS["span_f1"]
    tasks = sorted({example.task for example in scored.examples} - {""})
    parts = {f"task {task}": [e for e in scored.examples if e.task == task] for task in tasks}
    rows = []
    for name, part in (parts | slices(scored.examples)).items():
        means = (fmean(metric.value(part, answers) for answers in runs) for runs in scored.predictions)
        cells = [percent(mean if metric.is_defined(part) else None) for mean in means]
        rows.append([name, f"{len(part):,}", *cells])
    return Table("slices", "Span F1 by slice", ["slice", "rows", *names], rows)
