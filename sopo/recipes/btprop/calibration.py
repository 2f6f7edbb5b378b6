"""What turns a tree's scores into one probability, and how a run keeps it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from sopo.core.errors import InputError
from sopo.core.files import Row, read_record, write_record
from sopo.recipes.btprop.tree import Curve, Emissions, Node, posterior

FILE = "calibration.json"


@dataclass(frozen=True)
class Calibration:
    emissions: Emissions | Curve = field(default_factory=Emissions)
    weight: float | None = None  # of the posterior in the blend, if one was fitted

    def alone(self, score: float) -> float:
        """The judge's score on the posterior's scale."""
        return posterior(Node("", score), self.emissions)

    def blend(self, score: float, believed: float) -> float:
        alone = self.alone(score)
        return believed if self.weight is None else alone + self.weight * (believed - alone)

    def with_blend(self, rows: Sequence[Row]) -> "Calibration":
        """The weight from 0 to 1 with the least squared error on these scored claims."""
        alone = np.array([self.alone(row["prior"]) for row in rows])
        moves, errors = (np.array([row[key] for row in rows]) - alone for key in ("posterior", "supported"))
        weight = np.clip(moves @ errors / (moves @ moves), 0, 1) if moves.any() else 0
        return replace(self, weight=float(weight))

    def write(self, folder: Path, judge: str) -> None:
        record = {"emissions": asdict(self.emissions), "blend_weight": self.weight, "judge": judge}
        write_record(folder / FILE, record)

    @classmethod
    def read(cls, folder: Path, judge: str) -> "Calibration":
        if not (folder / FILE).is_file():
            raise InputError(f"{folder} is not a finished run of `sopo btprop train`")
        record = read_record(folder / FILE)
        if record["judge"] != judge:
            raise InputError(f"{folder} was fitted to the scores of {record['judge']}, not of {judge}")
        kind = Curve if "slope" in record["emissions"] else Emissions
        return cls(kind(**record["emissions"]), record["blend_weight"])
