"""Training a token tagger, which learns from labels alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sopo.config import Config
from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import JsonObject, read_log
from sopo.core.language import other_language
from sopo.core.prompts import student_prompt
from sopo.core.proportions import FEWEST_UNITS
from sopo.core.verdicts import UNTUNED_THRESHOLD
from sopo.data.dataset import fixed_sample
from sopo.data.sources import load_dataset
from sopo.engines.encoder import has_token_head
from sopo.engines.learning.learner import Learner
from sopo.engines.ranks import Ranks
from sopo.engines.tagging import is_packed
from sopo.models.card import is_english_only, read_card
from sopo.models.predictors.tag_input import TagInput
from sopo.models.predictors.tagger import Tagger, at_threshold
from sopo.rl.packing import TrainingRow
from sopo.training.checks.preflight import LengthFilter, require_errors, require_rows
from sopo.training.held_out_job import HeldOutJob, details_of
from sopo.training.run.folder import RunFolder, earlier_validation_rows, held_out
from sopo.training.run.identity import identity_of
from sopo.training.run.models import models_of
from sopo.training.starting_tagger import StartingTagger
from sopo.training.supervised.sft import ValidateStep
from sopo.training.supervised.tags import tagged_rows
from sopo.training.tagger_student import TaggerStudent, starting_weights
from sopo.training.validation import Validation, validate_predictor


@dataclass
class TaggerJob(HeldOutJob[TaggerStudent]):
    input: TagInput
    must_beat_start: bool

    def student(self, ranks: Ranks) -> TaggerStudent:
        return TaggerStudent(self.config, self.input, ranks, self.trained_on)

    def cold_start_validation(self, student: TaggerStudent) -> ValidateStep:
        start, rows = self.config.student.model, self.parts.validation
        encoder, card = student.encoder(start), read_card(start, from_hub=True)
        kept = {}
        if card and (flawed := len({row.source_id for row in rows if row.spans})) < FEWEST_UNITS:
            say(f"Only {flawed} validation sources have a span, so the threshold stays {card.threshold:.3g}")
            kept = {"threshold": card.threshold}
        rival = self._starting_tagger(student)

        def validate(learner: Learner, _step: int) -> Validation:
            encoder.adopt(learner.weights())
            tagger = Tagger(self.input, encoder, UNTUNED_THRESHOLD)
            if rival is None:
                return validate_predictor(tagger, rows, kept, at_threshold)
            result = validate_predictor(tagger, rows, kept, at_threshold, rival.scores["case"]["f1"])
            shortfall = rival.shortfall(Tagger(self.input, encoder, result.threshold), result.record)
            return replace(result, shortfall=shortfall)

        return validate

    def summarise(self, summary: JsonObject) -> JsonObject:
        shortfalls = [line.get("shortfall") for line in read_log(self.run.sft_validation)]
        kept_start = {"shortfall": shortfalls[-1]} if shortfalls and all(shortfalls) else {}
        return super().summarise(summary | kept_start)

    def only_language(self) -> str:
        """A model that read only English goes on doing so, unless it has learnt from other text."""
        if not is_english_only(self.config.student.model):
            return ""
        return "" if any(other_language(each.response) for each in self.parts.coldstart) else "en"

    def _starting_tagger(self, student: TaggerStudent) -> StartingTagger | None:
        if not self.must_beat_start:
            return None
        earlier = earlier_validation_rows(self.config) if self.config.eval.earlier else []
        return StartingTagger(
            student.saved_predictor(self.config.student.model), self.parts.validation, earlier
        )


def tagger_job(config: Config, out: Path, may_keep_start: bool = False) -> TaggerJob:
    """Reads and checks all that it can before the model loads.

    With `may_keep_start`, a run that goes on from a trained tagger ends with that one unless it is beaten.
    A round of self-play does not, since it is there to measure what its rows do.
    """
    start, card = starting_weights(config), read_card(config.student.model, from_hub=True)
    prompt = config.student.prompt or (card.prompt if card else "lettucedetect")
    reader = TagInput(student_prompt(prompt, "tags"), start)
    if config.sft and config.sft.share_contexts and not is_packed(start.config()):
        raise InputError(f"sft.share_contexts needs a ModernBERT, and {start.base} is none")
    dataset = load_dataset(config.data.source).only(config.data.tasks)
    parts = dataset.parts(config.data.validation_share)
    parts = replace(
        parts,
        coldstart=parts.coldstart + parts.rl,
        rl=[],
        validation=fixed_sample(parts.validation, config.eval.validation_rows),
        test=held_out(config, parts),
    )
    limit = LengthFilter(config, window=reader.window)
    rows = _rows_by_source(config, parts.coldstart, reader, limit)
    limit.report()
    require_rows(config, {"test": parts.test, "validation": parts.validation, "training": rows})
    require_errors(config, "training", parts.coldstart)
    require_errors(config, "validation", parts.validation)
    identity = identity_of(config, dataset.identity) | models_of(config)
    identity["student prompt"] = reader.prompt.text
    details: JsonObject = details_of(parts, dataset.provenance, limit.skipped)
    is_trained = start.adapter is not None or has_token_head(start.config())
    material = rows, identity, details, parts, dataset.provenance
    return TaggerJob(config, RunFolder(out), *material, reader, may_keep_start and is_trained)


def _rows_by_source(
    config: Config, examples: Sequence[Example], reader: TagInput, limit: LengthFilter
) -> list[list[TrainingRow]]:
    shares = config.sft is not None and config.sft.share_contexts
    sources: dict[str, list[TrainingRow]] = {}
    for example in examples:
        if config.data.overlong == "skip" and not limit.admits(
            f"id {example.id}", len(reader.whole(example).ids)
        ):
            continue
        for row in tagged_rows(example, reader, shares, config.data.source):
            sources.setdefault(example.source_id, []).append(row)
    return list(sources.values())
