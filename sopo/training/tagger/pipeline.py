"""A tagger's whole run. Its only stage is the supervised one that a language model has as its cold start."""

from sopo.config import Config
from sopo.core.files import read_log
from sopo.core.signals import deferred_signals
from sopo.engines.ranks import join_ranks
from sopo.rl.loss import reader_losses, supervised_losses
from sopo.training.data import check_earlier_rows
from sopo.training.run.folder import RunFolder, Summary, summary_of
from sopo.training.run.model_card import write_model_card
from sopo.training.run.opening import has_work_left, opened
from sopo.training.scoring import Scorer
from sopo.training.supervised.sft import cold_start, needs_cold_start
from sopo.training.tagger.data import TaggerInputs, read_tagger_inputs
from sopo.training.tagger.student import TaggerStudent
from sopo.training.tagger.validation import tagger_validation


def train_tagger(config: Config, run: RunFolder, may_keep_start: bool = False) -> Summary:
    """Trains a tagger, and returns the run's summary.

    With `may_keep_start`, a run that goes on from a trained tagger ends with that one unless it is beaten.
    A round of self-play does not ask for this, since it is there to measure what its rows do.
    """
    ranks = join_ranks()
    inputs = read_tagger_inputs(config)
    with opened(run, config, inputs.identity, inputs.details), deferred_signals():
        if has_work_left(run, config.train):
            ranks.first(lambda: check_earlier_rows(config.eval, inputs.parts))
            summary = _run_stages(config, inputs, run, may_keep_start and inputs.is_trained)
            ranks.first(lambda: write_model_card(run, config, summary, inputs.only_language))
            ranks.first(lambda: run.write_summary(summary))
        return ranks.first(run.read_summary)


def _run_stages(config: Config, inputs: TaggerInputs, run: RunFolder, must_beat_start: bool) -> Summary:
    ranks, start = join_ranks(), config.student.model
    student = TaggerStudent(
        config.student, config.learner, config.lora, config.seed, inputs.input, ranks, inputs.trained_on
    )
    if needs_cold_start(run):
        validate = tagger_validation(student, config.eval, inputs.parts.validation, must_beat_start)
        objective = reader_losses if student.is_reader else supervised_losses
        cold_start(config, student, start, inputs.sft_rows, run, validate, objective)
    scorer = Scorer(student, config.eval, inputs.parts.test, inputs.provenance, run)
    scorer.score("sft", run.sft_model)
    ranks.first(lambda: run.publish_model(run.sft_model))
    if config.eval.base:
        scorer.score("base", start)

    summary = summary_of(config.train, None)
    shortfalls = [line.get("shortfall", "") for line in ranks.first(lambda: read_log(run.sft_validation))]
    if shortfalls and all(shortfalls):
        summary["shortfall"] = shortfalls[-1]
    return scorer.with_scores(summary)
