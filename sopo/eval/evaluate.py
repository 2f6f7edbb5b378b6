"""Evaluates a model on one or more sets of labelled rows, and resumes an evaluation that was stopped."""

import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple, TypedDict

from sopo.core.chat import PROBE
from sopo.core.concurrency import run_async
from sopo.core.console import progress, say
from sopo.core.detection import Detection
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import JsonObject, lock_folder
from sopo.core.seeds import derive_seed
from sopo.core.signals import deferred_signals
from sopo.data.dataset import Dataset, fixed_sample
from sopo.data.sources import load_dataset, select_split
from sopo.eval.folder import EvalFolder
from sopo.eval.inference import predict_all
from sopo.eval.metrics import Scores
from sopo.eval.rows import prediction_row
from sopo.eval.trained_on import read_sources, unseen_rows
from sopo.models.identity import identities
from sopo.models.kinds import recognise
from sopo.models.origin import Origin
from sopo.models.predictor import Predictor, Recognised
from sopo.models.saved import with_saved_options
from sopo.models.served import Served
from sopo.models.spec import ModelSpec


@dataclass(frozen=True, kw_only=True)
class Evaluation(ModelSpec):
    """A model, and the flags of `sopo eval` that say what it is scored on."""

    data: list[str]
    runs: int
    out: Path
    split: str
    tasks: tuple[str, ...]
    limit: int


class SetScores(TypedDict):
    """The runs on one set, with the mean and sample standard deviation of their primary metric."""

    metric: str
    mean: float | None
    std: float | None
    runs: list[Scores]


class _Run(NamedTuple):
    source: str
    seed: int
    folder: EvalFolder


def evaluate(job: Evaluation) -> dict[str, SetScores]:
    """Return the scores on each source. The model loads once, after all data and folders are checked."""
    job = with_saved_options(job)
    datasets = {source: load_dataset(source).only(job.tasks) for source in job.data}
    examples = {source: _examples(job, source, dataset) for source, dataset in datasets.items()}
    model = recognise(job)
    served = Served()
    job = replace(job, served=served)
    settings = _settings(job, model)
    if job.runs > 1 and not settings["temperature"]:
        say("Greedy runs differ only by rounding; pass --temperature to sample")
    paths = _paths(job)

    @cache
    def load() -> Predictor:
        return model.open(job)

    results: dict[str, list[Scores]] = {source: [] for source in job.data}
    with lock_folder(job.out):
        runs = [
            _Run(source, seed, _open_folder(job, path, examples[source], settings | {"seed": seed}))
            for source in job.data
            for seed, path in enumerate(paths[source], start=job.seed)
        ]
        if served.model:
            # Only a reply shows whether the endpoint still serves the model that gave the earlier answers.
            run_async(load().predict(runs[0].folder.examples[0], job.seed, PROBE))
        for source, seed, folder in runs:
            if folder.rows:
                say(f"{folder.path} has {len(folder.rows):,} of {len(folder.examples):,} rows already")
            # A model that fails to load must not claim the folder, so it loads first.
            predictor = load() if folder.missing else None
            folder.begin(model=job.model)
            if predictor:
                _fill(folder, predictor, seed, job.concurrency)
            flags = {"data": source, "split": job.split, "tasks": job.tasks}
            results[source].append(folder.finish(datasets[source].provenance, datasets[source].metric, flags))
    return {source: _summarise(scores) for source, scores in results.items()}


def _examples(job: Evaluation, source: str, dataset: Dataset) -> list[Example]:
    """Return the rows to score. Test rows whose sources trained the model are left out."""
    examples = select_split(dataset, job.split)
    if job.split == "test":
        may_be_on_hub = job.base_url is None and "/" in job.model
        examples = unseen_rows(examples, read_sources(job.model, may_be_on_hub), source)
    return fixed_sample(examples, job.limit)


def _settings(job: Evaluation, model: Recognised) -> JsonObject:
    """Return the settings that decide the verdicts, as eval.json stores them."""
    settings = {"temperature": job.temperature, "precision": job.precision} | model.settings
    settings["extra_body"] = derive_seed(job.extra_body) if job.extra_body else None  # it may hold a key
    return settings


def _open_folder(job: Evaluation, path: Path, examples: list[Example], settings: JsonObject) -> EvalFolder:
    known_as: list[JsonObject] = []
    for name, weights in identities(job.model):
        known_as.append({"weights": weights} if weights else {"weights": [], "model": name})
    return EvalFolder(path, examples, settings, known_as, Origin.of(job, settings))


def _paths(job: Evaluation) -> dict[str, list[Path]]:
    """Return the folder of each run on each source.

    Several sources get a folder each under --out, and several runs get run-1, run-2 and so on under that.
    """
    if len(job.data) == 1:
        homes = {job.data[0]: job.out}
    else:
        homes = {source: job.out / _set_name(source) for source in job.data}
    if len(set(homes.values())) < len(job.data):
        raise InputError("two of the sets in --data have the same name; evaluate them apart")
    _refuse_other_layout(job, list(homes.values()))
    if job.runs == 1:
        return {source: [home] for source, home in homes.items()}
    names = [f"run-{number}" for number in range(1, job.runs + 1)]
    return {source: [home / name for name in names] for source, home in homes.items()}


def _set_name(source: str) -> str:
    """Return `ragtruth` for `ragtruth:FOLDER`, and `dev` for `data/dev.jsonl.gz`."""
    return Path(source.partition(":")[0]).name.partition(".")[0]


def _refuse_other_layout(job: Evaluation, homes: list[Path]) -> None:
    """Refuse an --out whose results lie where this job would put folders, or the other way round."""
    for pattern in ("eval.json", "*/eval.json", "*/run-*/eval.json"):
        for record in job.out.glob(pattern):
            folder = record.parent
            is_one_of_several = folder != job.out and re.fullmatch(r"run-\d+", folder.name) is not None
            home = folder.parent if is_one_of_several else folder
            has_other_runs = home in homes and is_one_of_several != (job.runs > 1)
            has_other_sets = home == job.out and len(homes) > 1
            if has_other_runs or has_other_sets:
                raise InputError(
                    f"{job.out} holds an evaluation with other --runs or --data; choose a new --out"
                )


def _fill(folder: EvalFolder, predictor: Predictor, seed: int, at_once: int) -> None:
    """Predict the folder's missing rows, and store each as it arrives."""
    with deferred_signals(), progress(str(folder.path), len(folder.examples), len(folder.rows)) as advance:

        def record(name: str, found: Detection, seconds: float) -> None:
            folder.add(prediction_row(name, found) | {"seconds": seconds, "concurrency": at_once})
            advance()

        run_async(predict_all(predictor, folder.missing, seed, at_once, record))


def _summarise(runs: list[Scores]) -> SetScores:
    values = [scores["primary"]["value"] for scores in runs]
    defined = [value for value in values if value is not None]
    return {
        "metric": runs[0]["primary"]["metric"],
        "mean": fmean(defined) if defined else None,
        "std": stdev(defined) if len(defined) > 1 else None,
        "runs": runs,
    }
