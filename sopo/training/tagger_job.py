"""Training a token tagger, which learns from labels alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sopo.config import Config, StudentConfig
from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import Row
from sopo.core.prompts import student_prompt
from sopo.core.proportions import FEWEST_UNITS
from sopo.core.verdicts import UNTUNED_THRESHOLD
from sopo.data.dataset import fixed_sample
from sopo.data.sources import load_dataset
from sopo.engines.learning.learner import Learner
from sopo.engines.ranks import Ranks
from sopo.engines.tagging import is_packed
from sopo.models.card import read_card
from sopo.models.checkers.tag_input import TagInput
from sopo.models.checkers.tagger import Tagger, at_threshold
from sopo.models.identity import identities
from sopo.rl.packing import TrainingRow, tagged_row
from sopo.training.checks.preflight import LengthFilter, require_rows
from sopo.training.held_out_job import HeldOutJob, details_of
from sopo.training.run.folder import RunFolder, held_out
from sopo.training.run.identity import identity_of
from sopo.training.supervised.sft import ValidateStep
from sopo.training.tagger_student import TaggerStudent, starting_weights
from sopo.training.validation import Validation, validate_predictor


@dataclass
class TaggerJob(HeldOutJob[TaggerStudent]):
    input: TagInput

    def student(self, ranks: Ranks) -> TaggerStudent:
        return TaggerStudent(self.config, self.input, ranks)

    def cold_start_validation(self, student: TaggerStudent) -> ValidateStep:
        start, rows = self.config.student.model, self.parts.validation
        encoder, card = student.encoder(start), read_card(start, from_hub=True)
        kept = {}
        if card and (flawed := len({row.source_id for row in rows if row.spans})) < FEWEST_UNITS:
            say(f"Only {flawed} validation sources have a span, so the threshold stays {card.threshold:.3g}")
            kept = {"threshold": card.threshold}

        def validate(learner: Learner, _step: int) -> Validation:
            encoder.adopt(learner.weights())
            tagger = Tagger(self.input, encoder, UNTUNED_THRESHOLD)
            return validate_predictor(tagger, rows, kept, at_threshold)

        return validate


def tagger_job(config: Config, out: Path) -> TaggerJob:
    """Reads and checks all that it can before the model loads."""
    start, card = starting_weights(config), read_card(config.student.model, from_hub=True)
    keeps_prompt = card and config.student.prompt == StudentConfig().prompt
    reader = TagInput(
        student_prompt(card.prompt if card and keeps_prompt else config.student.prompt, "tags"), start
    )
    shares = config.sft is not None and config.sft.share_contexts
    if shares and not is_packed(start.config()):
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
    rows = _rows_by_source(parts.coldstart, reader, limit, shares)
    limit.report()
    require_rows(config, {"test": parts.test, "validation": parts.validation, "training": rows})
    if not any(example.spans for example in parts.coldstart):
        raise InputError(
            f"{config.data.source}: no training row has a span, so the tagger would learn to flag nothing"
        )
    identity = identity_of(config, dataset.hashes) | {"student prompt": reader.prompt.text}
    identity["starting model"] = identities(config.student.model)[0].weights or None
    details: Row = details_of(parts, dataset.provenance, limit.skipped)
    return TaggerJob(config, RunFolder(out), rows, identity, details, parts, dataset.provenance, reader)


def _rows_by_source(
    examples: Sequence[Example], reader: TagInput, limit: LengthFilter, shares: bool
) -> list[list[TrainingRow]]:
    sources: dict[str, list[TrainingRow]] = {}
    for example in examples:
        read = reader.whole(example)
        if read.places and limit.admits(f"id {example.id}", len(read.ids)):
            labels = {index: _is_unsupported(example, *span) for index, span in read.places.items()}
            sources.setdefault(example.source_id, []).append(tagged_row(read.ids, labels, shares))
    return list(sources.values())


def _is_unsupported(example: Example, start: int, end: int) -> bool:
    """The space that opens a token does not tie it to the span before."""
    start = end - (len(example.response[start:end].lstrip()) or end - start)
    return any(span.start < end and start < span.end for span in example.spans)
