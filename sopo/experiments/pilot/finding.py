"""A pilot's figures with their intervals, and what they show in plain words."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import StatisticsError, correlation, fmean
from typing import Literal

from sopo.core.files import JsonObject
from sopo.core.proportions import newcombe, wilson
from sopo.core.table import Table, percent
from sopo.eval.bootstrap import Estimate
from sopo.experiments.pilot.hints import FEEDBACK
from sopo.experiments.pilot.race import CEILING

Verdict = Literal["guidance helps", "hints do not help", "grpo is better", "too little to tell"]

# A hint does not help if it is shown to add less than this to the recovery after "try again".
USEFUL_GAIN = 0.1
_FEEDBACK_NAMES = dict(
    zip(FEEDBACK, ("the teacher's hint", '"try again"', "a leak of the answer"), strict=True)
)


@dataclass(frozen=True)
class HintFigures:
    groups: int
    attempts: int  # Failed first turns that were given a second.
    groups_failed: Estimate
    # The share that recover after each kind of feedback, if there were attempts.
    recovered: dict[str, Estimate]
    gain: Estimate | None  # What the teacher's hint adds to the recovery after "try again".
    without_hint: int = 0  # Attempts whose hint was withheld or whose call failed.


@dataclass(frozen=True)
class TrainingFigures:
    method: str
    rows: int
    span_f1: dict[str, Estimate]  # The keys are `start`, `grpo` and `guided`.
    lead: Estimate  # The guided method's span F1 less GRPO's.
    steps: dict[str, int]  # Here and in `flops`, the keys are `grpo` and `guided`.
    flops: dict[str, float]


def hint_figures(rows: Sequence[JsonObject]) -> HintFigures:
    """Sums up the trial of hints. An interval counts each source once, as its prompts are not independent."""
    tried = [row for row in rows if "teacher" in row]
    groups_failed = _share([row["group_failed"] for row in rows], _sources(rows))
    if not tried:
        return HintFigures(len(rows), 0, groups_failed, {}, None)
    sources = _sources(tried)
    outcomes = {kind: [row[kind]["recovered"] for row in tried] for kind in FEEDBACK}
    recovered = {kind: _share(each, sources) for kind, each in outcomes.items()}
    try:
        alike = correlation(outcomes["teacher"], outcomes["try_again"])
    except StatisticsError:  # One of them never varies.
        alike = 0.0
    alike *= max(1 - 2 / sources, 0)  # A few attempts that agree by chance must not close the interval.
    control, taught = recovered["try_again"].value, recovered["teacher"].value
    interval = newcombe((control * sources, sources), (taught * sources, sources), alike)
    without_hint = sum(row["teacher"]["feedback"]["text"] is None for row in tried)
    gain = Estimate(taught - control, *interval)
    return HintFigures(len(rows), len(tried), groups_failed, recovered, gain, without_hint)


def _sources(rows: Sequence[JsonObject]) -> int:
    return len({row["source_id"] for row in rows})


def _share(outcomes: Sequence[bool], sources: int) -> Estimate:
    share = fmean(outcomes)
    return Estimate(share, *wilson(share * sources, sources))


@dataclass(frozen=True)
class Finding:
    hints: HintFigures
    training: TrainingFigures

    @property
    def verdict(self) -> Verdict:
        gain, lead = self.hints.gain, self.training.lead
        if gain and gain.low > 0 and lead.low > 0:
            return "guidance helps"
        if gain and gain.high < USEFUL_GAIN:
            return "hints do not help"
        return "grpo is better" if lead.high < 0 else "too little to tell"

    def text(self) -> str:
        opening = {
            "guidance helps": "Guidance helps on this task.",
            "hints do not help": "Hints do not help this student.",
            "grpo is better": "GRPO does better than guidance at this cost.",
            "too little to tell": "There is too little to tell.",
        }
        sentences = [opening[self.verdict], self._about_hints(), self._about_training()]
        best = max(self.training.span_f1[name].value for name in ("grpo", "guided"))
        if self.verdict == "too little to tell" and best < CEILING:
            sentences.append("The same command with more --minutes goes on.")
        return " ".join(sentences)

    def _about_hints(self) -> str:
        gain = self.hints.gain
        if gain is None:
            return "No first answer was both wrong and readable, so no hint could be tried."
        text = f'Against "try again", the teacher\'s hint changes recovery by {_points(gain)}.'
        if self.hints.without_hint:
            text += (
                f" That counts {self.hints.without_hint:,} of {self.hints.attempts:,} attempts as failed "
                "because their hint was withheld as a leak, or never came."
            )
        if self.verdict != "hints do not help":
            return text
        if self.hints.recovered["leak"].low > self.hints.recovered["try_again"].high:
            return f"{text} A leak does help, so the student reads feedback: try another teacher or prompt."
        return f"{text} Even a leak is not shown to help, so give the cold start more dialogues with hints."

    def _about_training(self) -> str:
        training = self.training
        text = f"At equal FLOPs, {training.method} differs from GRPO by {_points(training.lead)} of span F1."
        return f"{text} This is one seed, with one learning rate for both methods."

    def tables(self) -> list[Table]:
        hints, training = self.hints, self.training
        rows = [["whole groups that fail", f"{hints.groups:,}", *_cells(hints.groups_failed)]]
        for kind, share in hints.recovered.items():
            rows.append(
                [
                    f"attempts that recover after {_FEEDBACK_NAMES[kind]}",
                    f"{hints.attempts:,}",
                    *_cells(share),
                ]
            )
        at_start = Table("start", "The starting model", ["share of", "count", "%", "95% interval"], rows)
        names = {"start": "starting model", "grpo": "grpo", "guided": training.method}
        rows = [
            [
                name,
                f"{training.steps.get(key, 0):,}",
                f"{training.flops.get(key, 0):.3g}",
                *_cells(training.span_f1[key]),
            ]
            for key, name in names.items()
        ]
        header = ["model", "steps", "FLOPs", "span F1", "95% interval"]
        note = f"Scores are on {training.rows:,} validation rows."
        return [at_start, Table("training", "Training at equal FLOPs", header, rows, note)]

    def to_row(self) -> JsonObject:
        recovered = {kind: self.hints.recovered.get(kind) for kind in FEEDBACK}
        return {
            "verdict": self.verdict,
            "finding": self.text(),
            "groups_failed": self.hints.groups_failed.value,
            "recovered": {kind: share and share.value for kind, share in recovered.items()},
            "span_f1": {name: score.value for name, score in self.training.span_f1.items()},
            "hints": asdict(self.hints),
            "training": asdict(self.training),
        }


def _cells(estimate: Estimate) -> list[str]:
    return [percent(estimate.value), f"[{percent(estimate.low)}, {percent(estimate.high)}]"]


def _points(gap: Estimate) -> str:
    return f"{100 * gap.value:+.1f} points (95% interval {100 * gap.low:+.1f} to {100 * gap.high:+.1f})"
