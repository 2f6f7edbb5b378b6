"""What turns a tree's scores into one probability, and how a run keeps it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from sopo.config import JudgeConfig
from sopo.core.errors import InputError
from sopo.core.files import JsonObject, read_record, write_record
from sopo.core.migrations import upgrade_calibration
from sopo.core.verdicts import UNTUNED_THRESHOLD
from sopo.models.identity import identities
from sopo.recipes.btprop.tree import Curve, Emissions, Node, posterior

FILE = "calibration.json"


@dataclass(frozen=True)
class Calibration:
    emissions: Emissions | Curve = field(default_factory=Emissions)
    weight: float | None = None  # The posterior's weight in the blend, if one was fitted.
    # As a detector, it flags a sentence that is this likely to be false.
    threshold: float = UNTUNED_THRESHOLD

    @classmethod
    def unfitted(cls) -> "Calibration":
        """Takes the judge's scores as they are. Only labels can show that the tree deserves any weight."""
        return cls(Curve(slope=1.0, middle=0.0), weight=0.0)

    def alone(self, score: float) -> float:
        """Returns the posterior of a claim with no tree, which puts the judge's score on the same scale."""
        return posterior(Node("", score), self.emissions)

    def blend(self, score: float, believed: float) -> float:
        alone = self.alone(score)
        return believed if self.weight is None else alone + self.weight * (believed - alone)

    def with_blend(self, rows: Sequence[JsonObject]) -> "Calibration":
        """Fits the blend's weight, from 0 to 1, with the least squared error on these scored claims."""
        alone = np.array([self.alone(row["prior"]) for row in rows])
        moves, errors = (np.array([row[key] for row in rows]) - alone for key in ("posterior", "supported"))
        weight = np.clip(moves @ errors / (moves @ moves), 0, 1) if moves.any() else 0
        return replace(self, weight=float(weight))

    def with_threshold(self, rows: Sequence[JsonObject], false_share: float) -> "Calibration":
        """Fits the threshold with the best F1 on these claims, were `false_share` of them false."""
        doubts = np.array([1 - self.blend(row["prior"], row["posterior"]) for row in rows])
        is_false = np.array([not row["supported"] for row in rows])
        levels = np.unique(doubts)
        if len(levels) < 2 or len(set(is_false)) < 2:
            return self

        def f1(threshold: float) -> float:
            hits = false_share * np.mean(doubts[is_false] >= threshold)
            false_alarms = (1 - false_share) * np.mean(doubts[~is_false] >= threshold)
            return float(2 * hits / (false_share + hits + false_alarms))

        return replace(self, threshold=float(max((levels[:-1] + levels[1:]) / 2, key=f1)))

    def write(self, folder: Path, judge: JudgeConfig) -> None:
        record = {"emissions": asdict(self.emissions), "blend_weight": self.weight, "judge": judge.model}
        write_record(folder / FILE, record | {"threshold": self.threshold, "judge_content": _content(judge)})

    @classmethod
    def read(cls, folder: Path, judge: JudgeConfig) -> "Calibration":
        if not (folder / FILE).is_file():
            raise InputError(f"{folder} is not a finished run of `sopo btprop train`")
        record = upgrade_calibration(read_record(folder / FILE))
        if record["judge"] != judge.model:
            raise InputError(f"{folder} was fitted to the scores of {record['judge']}, not of {judge.model}")
        if record["judge_content"] and record["judge_content"] != _content(judge):
            raise InputError(f"{judge.model} has changed since {folder} was fitted; train in a new folder")
        kind = Curve if "slope" in record["emissions"] else Emissions
        return cls(kind(**record["emissions"]), record["blend_weight"], record["threshold"])


def _content(judge: JudgeConfig) -> list[str]:
    return identities(judge.model, from_hub=not judge.base_url)[0].weights
