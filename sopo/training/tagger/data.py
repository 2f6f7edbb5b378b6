"""Reads a tagger's data, and refuses bad input before any weights are loaded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sopo.config import Config, DataConfig
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.language import other_language
from sopo.data.dataset import fixed_sample
from sopo.data.sources import load_dataset
from sopo.engines.encoder import has_token_head
from sopo.engines.tagging import is_packed
from sopo.models.card import is_english_only
from sopo.models.predictors.encoders import TaggerInput, input_of
from sopo.models.predictors.reader_input import ReaderInput
from sopo.rl.packing import TrainingRow
from sopo.training.data import LengthFilter, TrainingData, require_errors, require_rows, sources_trained_on
from sopo.training.run.held_out import held_out
from sopo.training.run.identity import identity_of, models_of, prompt_of
from sopo.training.tagger.rows import reader_rows, tagged_rows
from sopo.training.tagger.student import starting_weights


@dataclass(frozen=True, kw_only=True)
class TaggerInputs(TrainingData):
    input: TaggerInput
    is_trained: bool  # Whether the starting model is a tagger already.
    only_language: str  # The code of the one language that the new model can read, if it is so limited.


def read_tagger_inputs(config: Config) -> TaggerInputs:
    start = starting_weights(config.student)
    model_input = input_of(prompt_of(config.student), start.vocabulary(), start.is_reader)
    shares_contexts = config.sft is not None and config.sft.share_contexts
    if shares_contexts and not (start.is_reader or is_packed(start.config())):
        raise InputError(f"sft.share_contexts needs a ModernBERT or a reader, and {start.base} is neither")
    source = config.data.source
    dataset = load_dataset(source).only(config.data.tasks)
    parts = dataset.parts(config.data.validation_share)
    parts = replace(
        parts,
        coldstart=parts.coldstart + parts.rl,
        rl=[],
        validation=fixed_sample(parts.validation, config.eval.validation_rows),
        test=held_out(config.eval, parts),
    )
    rows, skipped = _rows_by_source(config.data, parts.coldstart, model_input, shares_contexts)
    require_rows(source, {"test": parts.test, "validation": parts.validation, "training": rows})
    require_errors(source, "training", parts.coldstart)
    require_errors(source, "validation", parts.validation)
    return TaggerInputs(
        parts=parts,
        sft_rows=rows,
        skipped=skipped,
        provenance=dataset.provenance,
        identity=identity_of(config, dataset.identity) | models_of(config),
        trained_on=sources_trained_on(config.student.model, parts),
        input=model_input,
        is_trained=start.adapter is not None or has_token_head(start.config()),
        only_language=_only_language(config.student.model, parts.coldstart),
    )


def _rows_by_source(
    config: DataConfig, examples: Sequence[Example], model_input: TaggerInput, shares_contexts: bool
) -> tuple[list[list[TrainingRow]], list[str]]:
    """Returns the training rows of each source, and the names of the examples that are skipped."""
    limit = LengthFilter(config.source, "skip", model_input.window)
    by_source: dict[str, list[TrainingRow]] = {}
    for example in examples:
        # Unless it is told to skip them, a tagger learns long examples in windows.
        may_skip = config.overlong == "skip"
        if may_skip and not limit.admits(f"id {example.id}", len(model_input.whole(example).ids)):
            continue
        if isinstance(model_input, ReaderInput):
            rows = reader_rows(example, model_input)
        else:
            rows = tagged_rows(example, model_input, shares_contexts, config.source)
        for row in rows:
            by_source.setdefault(example.source_id, []).append(row)
    limit.report()
    return list(by_source.values()), limit.skipped


def _only_language(start: str, examples: Sequence[Example]) -> str:
    """Returns `en` if the starting model reads only English, and is about to learn from nothing else."""
    if is_english_only(start) and not any(other_language(example.response) for example in examples):
        return "en"
    return ""
