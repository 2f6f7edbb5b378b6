"""Evaluates a local model or an endpoint on one or more sets, resumably."""

import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import fmean, stdev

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
from sopo.eval.rows import prediction_row
from sopo.eval.trained_on import read_sources, unseen_rows
from sopo.models.identity import identities
from sopo.models.kinds import recognise
from sopo.models.origin import Origin
from sopo.models.predictor import Predictor
from sopo.models.saved import with_saved_options
from sopo.models.served import Served
from sopo.models.spec import ModelSpec


@dataclass(frozen=True, kw_only=True)
class Evaluation(ModelSpec):
    data: list[str]
    runs: int
    out: Path
    split: str
    tasks: tuple[str, ...]
    limit: int


def evaluate(job: Evaluation) -> dict[str, list[JsonObject]]:
    """Each source's scores in each run. The model loads once, after all the data has been checked."""
    job = with_saved_options(job)
    datasets = {source: load_dataset(source).only(job.tasks) for source in job.data}
    rows = {source: _rows(job, source, data) for source, data in datasets.items()}
    detector, places, served = recognise(job), _places(job), Served()
    job = replace(job, served=served)
    settings = {"temperature": job.temperature, "precision": job.precision} | detector.settings
    settings["extra_body"] = derive_seed(job.extra_body) if job.extra_body else None  # it may hold a key
    if job.runs > 1 and not settings["temperature"]:
        say("Greedy runs differ only by rounding; pass --temperature to sample")
    known_as: list[JsonObject] = [
        {"weights": weights} if weights else {"weights": weights, "model": name}
        for name, weights in identities(job.model)
    ]
    predictor = cache(lambda: detector.open(job))
    results: dict[str, list[JsonObject]] = {}
    with lock_folder(job.out):
        folders = []
        for source in job.data:
            for seed, path in enumerate(places[source], job.seed):
                own = settings | {"seed": seed}
                folder = EvalFolder(path, rows[source], own, known_as, Origin.of(job, own))
                folders.append((source, seed, folder))
        if served.model:  # only a reply tells whether the name still means that model
            run_async(predictor().predict(rows[job.data[0]][0], job.seed, PROBE))
        for source, seed, folder in folders:
            if folder.rows:
                say(f"{folder.path} has {len(folder.rows):,} of {len(folder.examples):,} rows already")
            if folder.missing:
                predictor()  # one that does not load must not claim the folder
            folder.begin(model=job.model)
            if folder.missing:
                _fill(folder, predictor(), seed, job.concurrency)
            origin = {"data": source, "split": job.split, "tasks": job.tasks}
            scores = folder.finish(datasets[source].provenance, datasets[source].metric, origin)
            results.setdefault(source, []).append(scores)
    return results


def _rows(job: Evaluation, source: str, dataset: Dataset) -> list[Example]:
    examples = select_split(dataset, job.split)
    if job.split == "test":
        may_be_on_hub = job.base_url is None and "/" in job.model
        examples = unseen_rows(examples, read_sources(job.model, may_be_on_hub), source)
    return fixed_sample(examples, job.limit)


def _places(job: Evaluation) -> dict[str, list[Path]]:
    """One set, run once, is kept in `out` itself."""
    names = {source: Path(source.partition(":")[0]).name.partition(".")[0] for source in job.data}
    if len(set(names.values())) < len(job.data):
        raise InputError("two of the sets in --data have the same name; evaluate them apart")
    homes = {source: job.out / name if len(names) > 1 else job.out for source, name in names.items()}
    results = [*job.out.glob("eval.json"), *job.out.glob("*/eval.json"), *job.out.glob("*/run-*/eval.json")]
    for folder in (path.parent for path in results):
        is_run = re.fullmatch(r"run-\d+", folder.name) is not None and folder != job.out
        home = folder.parent if is_run else folder
        if (home in homes.values() and is_run != (job.runs > 1)) or (home == job.out and len(homes) > 1):
            raise InputError(f"{job.out} holds an evaluation with other --runs or --data; choose a new --out")
    return {
        source: [home / f"run-{number}" for number in range(1, job.runs + 1)] if job.runs > 1 else [home]
        for source, home in homes.items()
    }


def _fill(folder: EvalFolder, predictor: Predictor, seed: int, at_once: int) -> None:
    with deferred_signals(), progress(str(folder.path), len(folder.examples), len(folder.rows)) as advance:

        def record(name: str, found: Detection, seconds: float) -> None:
            folder.add(prediction_row(name, found) | {"seconds": seconds, "concurrency": at_once})
            advance()

        run_async(predict_all(predictor, folder.missing, seed, at_once, record))


def summarise(results: dict[str, list[JsonObject]]) -> JsonObject:
    """The primary metric's mean and sample std over the runs, or None where it is undefined."""
    sets = {}
    for source, runs in results.items():
        values = [scores["primary"]["value"] for scores in runs if scores["primary"]["value"] is not None]
        spread = {
            "mean": fmean(values) if values else None,
            "std": stdev(values) if len(values) > 1 else None,
        }
        sets[source] = {"metric": runs[0]["primary"]["metric"], **spread, "runs": runs}
    return {"sets": sets}
