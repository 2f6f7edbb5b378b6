"""Scoring claims, and the experiment that trains the paraphrase generator."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import JsonObject, write_jsonl, write_record
from sopo.core.seeds import digest
from sopo.engines.loading import load_renderer
from sopo.engines.ranks import join_ranks
from sopo.recipes.btprop.calibration import FILE, Calibration
from sopo.recipes.btprop.claims import Claims, sample
from sopo.recipes.btprop.metrics import ClaimsSummary
from sopo.recipes.btprop.scoring import Scorer, summarise
from sopo.recipes.btprop.task import ParaphraseTask
from sopo.recipes.btprop.tree import Curve
from sopo.recipes.config import BtpropConfig
from sopo.recipes.folder import recipe_folder, train_stage
from sopo.training.data import check_packages, check_room
from sopo.training.run.folder import RunFolder
from sopo.training.task import run_task

_FILES = ("btprop.claims", "btprop.corpus")  # These are judged by their content.


def score_claims(config: BtpropConfig, out: Path) -> ClaimsSummary:
    if join_ranks().count > 1:
        raise InputError("`sopo btprop score` runs in one process; leave out the launcher")
    claims, settings = Claims(config), config.btprop
    chosen = claims.in_order if settings.claims else _parts(config, claims)["test"]
    fit = Calibration.unfitted() if settings.fit_emissions else Calibration()
    generator = None
    if settings.trained:
        fit = Calibration.read(Path(settings.trained), config.judge)
        generator = RunFolder(Path(settings.trained) / "generator").model
    scorer = Scorer(config, claims, out)
    # Replies and verdicts are kept by their texts, so new claims can use the same folder.
    with recipe_folder(out, config, {"task": "btprop score"}, ["btprop.*", "data.*", "eval.*"]):
        scorer.keep_verdicts()
        rows = scorer.score(claims.with_evidence(chosen), fit, generator)
        data = claims.dataset
        fitted_on = {claim.id for claim in data.train + data.validation if settings.claims and data.test}
        if generator:
            return _finish(out, {"trained": rows}, fit.weight, fitted_on)
        return _finish(out, {"untrained": rows}, None, fitted_on)


def train_generator(config: BtpropConfig, out: Path) -> ClaimsSummary | None:
    """Returns the summary on the first rank."""
    ranks, claims, origin = join_ranks(), Claims(config), config.btprop.claims or config.data.source
    if "paraphrases" not in config.btprop.kinds or config.btprop.trained or not config.train.steps:
        raise InputError(
            "training needs paraphrases in btprop.kinds, train.steps above 0 and no btprop.trained"
        )
    parts = {name: claims.with_evidence(part) for name, part in _parts(config, claims).items()}
    for name, part in parts.items():
        if unlabelled := [claim.id for claim in part if claim.label is None]:
            raise InputError(f"{origin}: training needs labels, and id {unlabelled[0]} has none")
        if len({claim.label for claim in part if claim.context}) < 2:
            raise InputError(f"{origin}: the {name} part needs both true and false claims with evidence")
    if config.eval.split == "validation":
        say("The blend is fitted on the validation part, so its scores there are optimistic")
    stage = config.stage(train={"method": "grpo"}, rollout={"max_turns": 1})
    check_packages(stage.log, stage.sampler)
    check_room(stage, load_renderer(config.student.model).window)
    scorer = Scorer(config, claims, out)
    prompts = {kind: prompt.text for kind, prompt in scorer.edges.prompts.items()}
    identity = {"task": "btprop train", "claims or their evidence": digest(parts), "prompts": prompts}
    with recipe_folder(out, config, identity, _FILES):
        scorer.keep_verdicts()
        priors = ranks.first(lambda: scorer.priors(parts["training"]))
        training = [claim for claim in parts["training"] if claim.id in priors]
        if skipped := len(parts["training"]) - len(training):
            say(f"Skipping {skipped:,} training claims that have no evidence or no verdict")
        truths = [not claim.hallucinated for claim in training]
        is_fitted = config.btprop.fit_emissions
        fit = Calibration(Curve.fit(list(priors.values()), truths)) if is_fitted else Calibration()
        if (out / FILE).exists():  # A finished run keeps the emissions that its generator was trained with.
            fit = Calibration(Calibration.read(out, config.judge).emissions)
        task = ParaphraseTask(scorer.edges, fit.emissions, priors)
        generator = train_stage(out / "generator", lambda folder: run_task(stage, task, training, folder))
        summary = ranks.first(lambda: _evaluate(scorer, parts, fit, generator))
    return summary if ranks.rank == 0 else None


def _parts(config: BtpropConfig, claims: Claims) -> dict[str, list[Example]]:
    parts, balance = claims.dataset.parts(config.data.validation_share), config.btprop.balance
    return {
        "training": sample(parts.coldstart + parts.rl, config.btprop.train_claims, balance),
        "validation": sample(parts.validation, config.eval.validation_rows, balance),
        "test": sample(getattr(parts, config.eval.split), config.eval.test_rows, balance),
    }


def _evaluate(
    scorer: Scorer, parts: Mapping[str, list[Example]], fit: Calibration, generator: Path
) -> ClaimsSummary:
    say("Fitting the blend, and scoring the held-out claims before and after training")
    rows = scorer.score(parts["validation"], fit, generator)
    write_jsonl(scorer.out / "validation.jsonl", rows)
    scored = [row for row in rows if row["status"] == "scored"]
    blended = fit.with_blend(scored).with_threshold(scored, _false_share(scorer))
    blended.write(scorer.out, scorer.config.judge)
    runs = {"untrained": scorer.score(parts["test"], fit)}
    write_jsonl(scorer.out / "untrained.jsonl", runs["untrained"])
    runs["trained"] = scorer.score(parts["test"], blended, generator)
    return _finish(scorer.out, runs, blended.weight)


def _false_share(scorer: Scorer) -> float:
    """Returns the share of false claims in the whole validation part, before any balancing."""
    claims = scorer.claims.dataset.parts(scorer.config.data.validation_share).validation
    return fmean(claim.hallucinated for claim in claims if claim.label is not None)


def _finish(
    out: Path, runs: Mapping[str, Sequence[JsonObject]], weight: float | None, fitted_on: Collection[str] = ()
) -> ClaimsSummary:
    write_jsonl(out / "scores.jsonl", list(runs.values())[-1])
    summary = summarise(runs, weight, fitted_on)
    write_record(out / "summary.json", dict(summary))
    return summary
