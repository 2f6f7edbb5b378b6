"""The detector's stages, each an ordinary run, and the detector that they leave for the generator to face."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.core.prompts import student_prompt
from sopo.models.kinds import recognise
from sopo.models.predictor import Predictor
from sopo.models.predictors.quotes import QuotePredictor
from sopo.models.spec import ModelSpec
from sopo.recipes.config import SelfPlayConfig
from sopo.recipes.frozen import frozen_chat
from sopo.recipes.selfplay.rows import Pools, mix, scoring_rows, stored, write_beside
from sopo.training.detector_job import train
from sopo.training.supervised.dialogues import gold_dialogues


@dataclass(frozen=True)
class Detectors:
    config: SelfPlayConfig
    pools: Pools

    def cold_start(self, folder: Path) -> None:
        config, labelled = self.config, self.pools.labelled
        assert config.sft
        sft: JsonObject = {}
        if config.student.answer == "quotes":
            gold = gold_dialogues(config, labelled, student_prompt(config.student.prompt))
            given = config.sft.dialogues or write_beside(folder, "dialogues", [d.to_row() for _, d in gold])
            sft = {"dialogues": given, "revise_share": 0, "clean_share": 1}
        rows = [*(stored(example, "train") for example in labelled), *scoring_rows(self.pools)]
        split = "test" if config.eval.base or config.student.answer != "tags" else "validation"
        self._run(folder, rows, scores_start=False, split=split, sft=sft, train={"steps": 0})

    def next_round(self, model: str | Path, planted: Sequence[Example], seed: int, folder: Path) -> None:
        """The control has no `planted` rows. A tagger's steps are those of its cold start again."""
        rows, sft = mix(self.config, self.pools, planted, seed), self.config.sft
        changes: JsonObject = {"seed": seed, "student": {"model": str(model)}}
        stage = sft if self.config.student.answer == "tags" else None
        self._run(folder, rows, scores_start=model == self.config.student.model, sft=stage, **changes)

    def frozen(self, model: str | Path, calls: Path | None) -> Predictor:
        config, rules = self.config, self.config.rollout
        if config.student.answer == "quotes":
            chat = frozen_chat(config, model, rules.max_turn_tokens, rules.temperature, calls)
            return QuotePredictor(chat, student_prompt(config.student.prompt))
        spec = ModelSpec(
            model=str(model), precision=config.student.precision, cache_gb=config.sampler.cache_gb
        )
        return recognise(spec).open(spec)

    def _run(
        self, folder: Path, rows: list[JsonObject], scores_start: bool, split: str = "test", **changes: Any
    ) -> None:
        data: JsonObject = {"source": write_beside(folder, "data", rows), "tasks": (), "validation_share": 0}
        data["overlong"] = "skip"  # a planted row that has outgrown the limit must stop nothing
        if self.config.student.answer == "verdicts":  # each stage has one use for its rows
            data["cold_start_share"] = 1 - 1e-9 if changes["sft"] is not None else 1e-9
        scoring = {"split": split, "base": scores_start or bool(self.config.eval.earlier)}
        train(self.config.detector_stage(data=data, eval=scoring, **changes), folder)
