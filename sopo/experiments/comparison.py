"""Scores systems side by side, and compares each with the first."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean, stdev
from typing import TypedDict

import numpy as np

from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import content_hash
from sopo.core.proportions import FEWEST_UNITS, holm
from sopo.core.spans import span_f1
from sopo.core.table import Table, counted, percent
from sopo.eval.bootstrap import DRAWS, Array, Estimate, p_value, resample
from sopo.eval.predictions import Prediction
from sopo.eval.primary import METRICS, false_alarm_rate, mean_ratio
from sopo.eval.slices import slices
from sopo.experiments.accounts import recovery
from sopo.experiments.systems import Member, Scored, System

HARD_F1 = 0.6  # the method's mark of success


class Interval(TypedDict):
    """A value and the ends of its 95% interval."""

    value: float
    low: float
    high: float


class Difference(Interval):
    """A system's score less the first system's."""

    p: float
    p_holm: float  # corrected for the number of systems
    paired_seeds: bool


class SystemScore(Interval):
    """A system's mean score over its runs, and the habits that may explain it.

    An apparent gain can be no more than a shorter answer, or a readier flag.
    """

    name: str
    values: list[float]  # the score of each run
    std: float | None  # None for a single run
    tokens: float | None  # the mean length of an answer
    flag_rate: float
    false_alarm_rate: float | None
    failure_rate: float
    recovered: float | None  # the share of hints in training that were followed by a right answer
    difference: Difference | None  # None for the first system


class Comparison(TypedDict):
    """The result of `compare`, which `sopo compare --json` prints."""

    metric: str
    n: int  # the number of rows
    unit: str  # what the bootstrap resamples: "source" or "example"
    units: int
    draws: int
    split: str
    systems: list[SystemScore]


def compare(
    compared: Sequence[System],
    scored: Scored,
    metric: str | None = None,
    unit: str = "source",
    draws: int = DRAWS,
    paired: bool = False,
) -> Comparison:
    """Returns each system's score with its interval, and its difference from the first system's.

    If `paired`, the systems' members pair off in their order, whatever is known of their seeds.
    """
    metric = _choose_metric(scored, metric)
    examples = _faithful_rows(compared, scored) if METRICS[metric].only_faithful else scored.examples
    units = [example.source_id if unit == "source" else example.id for example in examples]
    unit_count = len(set(units))
    # For each run of each system, the counts that every row adds to the metric.
    tables = [[METRICS[metric].table(examples, answers) for answers in runs] for runs in scored.predictions]
    samples = resample(tables, mean_ratio, units, draws)

    scores = []
    for system, runs, run_tables, sample in zip(compared, scored.predictions, tables, samples, strict=True):
        values = [float(mean_ratio(table.sum(0))) for table in run_tables]
        interval = _interval(fmean(values), sample.clip(0, 1), unit_count, lowest=0.0)
        scores.append(_system_score(system, interval, values, examples, runs))

    differences = []
    for index in range(1, len(compared)):
        pair_off = _partners_in_order if paired else _partners
        partners = pair_off(compared[index], compared[0])
        if partners:
            gaps = _paired_gap(tables[index], [tables[0][place] for place in partners], units, draws)
        else:
            gaps = samples[index] - samples[0]
        interval = _interval(scores[index]["value"] - scores[0]["value"], gaps, unit_count, lowest=-1.0)
        p = p_value(gaps, unit_count)
        differences.append(Difference(**interval, p=p, p_holm=p, paired_seeds=bool(partners)))
    corrected = holm([difference["p"] for difference in differences])
    for score, difference, p_holm in zip(scores[1:], differences, corrected, strict=True):
        difference["p_holm"] = p_holm
        score["difference"] = difference

    return Comparison(
        metric=metric,
        n=len(examples),
        unit=unit,
        units=unit_count,
        draws=draws,
        split=scored.split,
        systems=scores,
    )


def _faithful_rows(compared: Sequence[System], scored: Scored) -> list[Example]:
    """Returns the faithful rows. A run that answered none of them is refused, since it would look perfect."""
    rows = [example for example in scored.examples if not example.hallucinated]
    if not rows:
        raise InputError("no row is faithful, so the false-alarm rate is undefined")
    for system, runs in zip(compared, scored.predictions, strict=True):
        for run in runs:
            if all(run[example.id].failure for example in rows):
                raise InputError(f"{system.name} answered no faithful row, so it has no false-alarm rate")
    return rows


def _interval(value: float, draws: Array, unit_count: int, lowest: float) -> Interval:
    """Returns the bootstrap's interval, or the whole range if the units are too few to show anything."""
    if unit_count < FEWEST_UNITS:
        return Interval(value=value, low=lowest, high=1.0)
    estimate = Estimate.of(value, draws)
    return Interval(value=estimate.value, low=estimate.low, high=estimate.high)


def _system_score(
    system: System,
    interval: Interval,
    values: list[float],
    examples: Sequence[Example],
    runs: Sequence[Mapping[str, Prediction]],
) -> SystemScore:
    pairs = [(example, run[example.id]) for run in runs for example in examples]
    answers = [answer for _, answer in pairs]
    lengths = [answer.tokens for answer in answers if answer.tokens is not None]
    return SystemScore(
        name=system.name,
        **interval,
        values=values,
        std=stdev(values) if len(values) > 1 else None,
        tokens=fmean(lengths) if lengths else None,
        flag_rate=fmean(answer.positive for answer in answers),
        false_alarm_rate=false_alarm_rate(pairs),
        failure_rate=fmean(answer.failure is not None for answer in answers),
        recovered=recovery(system),
        difference=None,
    )


def _partners(system: System, baseline: System) -> list[int] | None:
    """Returns the place in `baseline` of each member's partner, or None unless all the members pair off.

    Partners have the same seed and the same cold start, and so share their luck.
    """
    ours = [_seed_and_start(member) for member in system.members]
    theirs = [_seed_and_start(member) for member in baseline.members]
    if len(ours) < 2 or None in ours or len(set(ours)) < len(ours):
        return None
    if len(ours) != len(theirs) or set(ours) != set(theirs):
        return None
    return [theirs.index(origin) for origin in ours]


def _partners_in_order(system: System, baseline: System) -> list[int] | None:
    """Pairs each member with the one at the same place in `baseline`. A single run or a rule has no pairs."""
    ours, theirs = len(system.members), len(baseline.members)
    if min(ours, theirs) < 2:
        return None
    if ours != theirs:
        raise InputError(f"cannot pair {ours} runs of {system.name} with {theirs} of {baseline.name}")
    return list(range(ours))


def _seed_and_start(member: Member) -> tuple[int, str] | None:
    """Returns a run's seed and a name for the model that its RL began with, or None if it had no RL."""
    run = member.run
    if run is None:
        return None
    config = run.read_config()
    if not config.train.steps:
        return None
    if run.sft_metrics.exists():  # a reused cold start keeps its log, so the log's hash identifies it
        return config.seed, content_hash(run.sft_metrics)
    return config.seed, config.student.model


def _paired_gap(ours: Sequence[Array], theirs: Sequence[Array], units: Sequence[str], draws: int) -> Array:
    """Returns draws of the mean difference. Its error comes from how the pairs' differences spread."""

    def difference(sums: Array) -> Array:
        our_sums, their_sums = np.split(sums, 2, axis=-1)
        return mean_ratio(our_sums) - mean_ratio(their_sums)

    side_by_side = [np.hstack(pair) for pair in zip(ours, theirs, strict=True)]
    return resample([side_by_side], difference, units, draws)[0]


def has_spans(scored: Scored) -> bool:
    """Whether all the rows and all the answers have spans, and not only a label for the whole response."""
    if any(example.label is not None for example in scored.examples):
        return False
    runs = [run for system_runs in scored.predictions for run in system_runs]
    return all(run[example.id].spans is not None for run in runs for example in scored.examples)


def _choose_metric(scored: Scored, wanted: str | None) -> str:
    """Returns the wanted metric, or else the data's own, or else the nearest one that these rows allow."""
    metric = wanted or scored.metric
    if not METRICS[metric].is_defined(scored.examples):
        if wanted:
            raise InputError(f"every row is faithful, so {wanted} is undefined")
        return "accuracy"
    if metric == "span_f1" and not has_spans(scored):
        if wanted:
            raise InputError("span_f1 needs spans, and the data or a system has only case labels")
        return "case_f1"
    return metric


def hard_rows(scored: Scored) -> Scored:
    """Keeps the rows that every run of the last system fails, and drops that system."""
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


def score_table(result: Comparison, name: str = "scores", title: str = "Scores") -> Table:
    systems = result["systems"]
    shows_recovery = any(system["recovered"] is not None for system in systems)
    header = ["system", "runs", METRICS[result["metric"]].title, "std", "95% interval", "difference"]
    header += ["its interval", "Holm p", "tokens", "flagged %", "false alarms %", "no answer %"]
    if shows_recovery:
        header.append("recovered %")
    rows = [_score_row(system, shows_recovery) for system in systems]
    return Table(name, title, header, rows, _score_note(result, shows_recovery))


def _score_row(system: SystemScore, shows_recovery: bool) -> list[str]:
    row = [system["name"], str(len(system["values"]))]
    row += [percent(system["value"]), percent(system["std"]), _interval_cell(system)]
    if gap := system["difference"]:
        row += [percent(gap["value"], "+"), _interval_cell(gap, "+"), f"{gap['p_holm']:.4f}"]
    else:
        row += ["-", "-", "-"]
    row.append("-" if system["tokens"] is None else f"{system['tokens']:.1f}")
    row += [
        percent(system["flag_rate"]),
        percent(system["false_alarm_rate"]),
        percent(system["failure_rate"]),
    ]
    if shows_recovery:
        row.append(percent(system["recovered"]))
    return row


def _interval_cell(interval: Interval, sign: str = "") -> str:
    return f"[{percent(interval['low'], sign)}, {percent(interval['high'], sign)}]"


def _score_note(result: Comparison, shows_recovery: bool) -> str:
    systems = result["systems"]
    units = counted(result["units"], result["unit"])
    rows = "rows that are faithful" if METRICS[result["metric"]].only_faithful else "rows"
    note = (
        f"{result['n']:,} {result['split']} {rows}. Differences are from {systems[0]['name']}. "
        f"Intervals come from {result['draws']:,} paired draws of the {units}"
    )
    has_several_runs = any(len(system["values"]) > 1 for system in systems)
    note += ", and allow for the spread between runs by Student's t." if has_several_runs else "."
    paired = [each["name"] for each in systems if each["difference"] and each["difference"]["paired_seeds"]]
    if paired:
        note += f" Seeds that share a cold start are paired for {', '.join(paired)}."
    if shows_recovery:
        note += " Recovered is the share of hints in training that were followed by a right answer."
    if result["units"] < FEWEST_UNITS:
        note += f" Fewer than {FEWEST_UNITS} can show nothing, so each interval is the whole range."
    return note


def slice_table(names: Sequence[str], scored: Scored) -> Table:
    """Tabulates each system's span F1 on each task, and on each kind of hard case."""
    metric = METRICS["span_f1"]
    tasks = sorted({example.task for example in scored.examples} - {""})
    parts = {f"task {task}": [e for e in scored.examples if e.task == task] for task in tasks}
    rows = []
    for name, part in (parts | slices(scored.examples)).items():
        means = (fmean(metric.value(part, answers) for answers in runs) for runs in scored.predictions)
        cells = [percent(mean if metric.is_defined(part) else None) for mean in means]
        rows.append([name, f"{len(part):,}", *cells])
    return Table("slices", "Span F1 by slice", ["slice", "rows", *names], rows)
