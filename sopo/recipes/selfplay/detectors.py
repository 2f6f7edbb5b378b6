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
from sopo.training.pipeline import train
from sopo.training.supervised.dialogues import GoldTargets


@dataclass(frozen=True)
class Detectors:
    config: SelfPlayConfig
    pools: Pools

    def cold_start(self, folder: Path) -> None:
        config, labelled = self.config, self.pools.labelled
        assert config.sft
        sft: JsonObject = {}
        if config.student.form.writes_text:
            dialogues = config.sft.dialogues
            if not dialogues:
                targets = GoldTargets(
                    student_prompt(config.student.prompt), config.sft, config.rollout, config.seed
                )
                gold = [dialogue.to_row() for dialogue in targets.dialogues(labelled)]
                dialogues = write_beside(folder, "dialogues", gold)
            sft = {"dialogues": dialogues, "revise_share": 0, "clean_share": 1}
        rows = [*(stored(example, "train") for example in labelled), *scoring_rows(self.pools)]
        split = "validation" if config.student.form.is_encoder and not config.eval.base else "test"
        self._run(folder, rows, scores_start=False, split=split, sft=sft, train={"steps": 0})

    def next_round(self, model: str | Path, planted: Sequence[Example], seed: int, folder: Path) -> None:
        """Trains `model` for a round, by RL or for a tagger by SFT. The control gets no `planted` rows."""
        rows, sft = mix(self.config, self.pools, planted, seed), self.config.sft
        changes: JsonObject = {"seed": seed, "student": {"model": str(model)}}
        stage = sft if self.config.student.form.is_encoder else None
        self._run(folder, rows, scores_start=model == self.config.student.model, sft=stage, **changes)

    def frozen(self, model: str | Path, calls: Path | None) -> Predictor:
        """Loads a detector for the generator to play against."""
        config, rules = self.config, self.config.rollout
        if config.student.form.writes_text:
            chat = frozen_chat(
                config.student, config.sampler, model, rules.max_turn_tokens, rules.temperature, calls
            )
            return QuotePredictor(chat, student_prompt(config.student.prompt))
        spec = ModelSpec(
            model=str(model), precision=config.student.precision, cache_gb=config.sampler.cache_gb
        )
        return recognise(spec).open(spec)

    def _run(
        self, folder: Path, rows: list[JsonObject], scores_start: bool, split: str = "test", **changes: Any
    ) -> None:
        data: JsonObject = {"source": write_beside(folder, "data", rows), "tasks": (), "validation_share": 0}
        data["overlong"] = "skip"  # A planted row that has outgrown the limit must stop nothing.
        # Verdicts have no file of dialogues, so all the rows go to whichever stage this run has.
        if self.config.student.form.judges_sentences:
            data["cold_start_share"] = 1 - 1e-9 if changes["sft"] is not None else 1e-9
        scoring = {"split": split, "base": scores_start or bool(self.config.eval.earlier)}
        train(self.config.detector_stage(data=data, eval=scoring, **changes), folder)
