"""A job that trains a detector, and scores its models on held-out rows."""

from dataclasses import dataclass, field
from pathlib import Path

from sopo.core.errors import InputError
from sopo.core.files import JsonObject, copy_folder
from sopo.data.dataset import Parts
from sopo.eval.baselines import flag_everything, word_overlap
from sopo.eval.metrics import score
from sopo.eval.trained_on import source_hash, sources_after
from sopo.models.card import saved_threshold
from sopo.training.pipeline import AnyStudent, Job
from sopo.training.run.folder import earlier_rows, earlier_validation_rows
from sopo.training.run.model_card import write_model_card
from sopo.training.scoring import evaluate


def details_of(parts: Parts, provenance: JsonObject, skipped: list[str]) -> JsonObject:
    sizes = {name: len(rows) for name, rows in vars(parts).items()}
    return {"data": provenance, "rows": sizes, "skipped": skipped}


@dataclass
class HeldOutJob(Job[AnyStudent]):
    parts: Parts
    provenance: JsonObject
    _scores: dict[str, JsonObject] = field(default_factory=dict, init=False)

    @property
    def trained_on(self) -> set[str]:
        """The sources that cannot test the run's models."""
        parts = self.parts
        return sources_after(self.config.student.model, parts.coldstart + parts.rl + parts.validation)

    def only_language(self) -> str:
        """The code of the one language that the run's model can read, if it is so limited."""
        return ""

    def check(self) -> None:
        super().check()
        if self.config.eval.earlier:
            trained = set(map(source_hash, self.parts.coldstart + self.parts.rl))
            for example in earlier_rows(self.config) + earlier_validation_rows(self.config):
                if source_hash(example) in trained:
                    raise InputError(
                        f"{self.config.eval.earlier}, id {example.id}: this run trains on its source, so it "
                        "cannot show what is forgotten; take it out of data.source, or change eval.earlier"
                    )

    def score(self, student: AnyStudent, stage: str, model: str | Path, step: int = 0) -> None:
        folder = self.run.path / "eval" / stage
        kept_cold_start = stage == "final" and self.config.sft and not step
        if kept_cold_start and saved_threshold(model) == saved_threshold(self.run.sft_model):
            student.ranks.first(lambda: copy_folder(folder.with_name("sft"), folder))
        self._scores[stage] = evaluate(student, model, self.parts.test, self.provenance, folder, step)
        if self.config.eval.earlier:
            evaluate(
                student, model, earlier_rows(self.config), {}, folder.with_name(f"earlier-{stage}"), step
            )

    def summarise(self, summary: JsonObject) -> JsonObject:
        test, scores = self.parts.test, dict(self._scores)
        scores["final"] = scores.get("final") or scores["sft"]
        scores["flag_all"] = score(test, flag_everything(test))
        scores["word_overlap"] = score(test, word_overlap(test))
        summary = summary | {"n": len(test)}
        for kind in ("span", "case"):
            summary[f"{kind}_f1"] = {"base": None, "sft": None} | {
                name: result[kind]["f1"] for name, result in scores.items()
            }
        summary["false_alarm_rate"] = {name: result["false_alarm_rate"] for name, result in scores.items()}
        summary["failures"] = {name: result["failures"] for name, result in scores.items()}
        write_model_card(self.run, self.config, summary, self.only_language())
        return summary
