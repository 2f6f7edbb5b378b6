"""Evaluates a local model or an endpoint on one or more sets, resumably."""

import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import fmean, stdev

from sopo.core.concurrency import run_async
from sopo.core.console import progress, say
from sopo.core.errors import InputError
from sopo.core.files import Row, lock_folder
from sopo.core.prompts import MUST_SHOW, Prompt
from sopo.core.signals import deferred_signals
from sopo.data.dataset import fixed_sample
from sopo.data.sources import load_dataset, select_split
from sopo.eval.folder import EvalFolder
from sopo.eval.inference import Predictor
from sopo.eval.opening import open_predictor
from sopo.models.card import weights_stamp
from sopo.models.opening import ModelOptions, find_card


@dataclass(frozen=True, kw_only=True)
class Evaluation(ModelOptions):
    data: list[str]
    runs: int
    out: Path
    split: str
    tasks: tuple[str, ...]
    limit: int


def evaluate(job: Evaluation) -> dict[str, list[Row]]:
    """Each source's scores in each run. The model loads once, after all the data has been checked."""
    datasets = {source: load_dataset(source).only(job.tasks) for source in job.data}
    rows = {
        source: fixed_sample(select_split(data, job.split), job.limit) for source, data in datasets.items()
    }
    card, places = find_card(job), _places(job)
    settings = {"model": job.model, "weights": weights_stamp(job.model), **card.settings}
    settings |= {"temperature": job.temperature, "precision": job.precision}
    prompt = Prompt(card.prompt, job.prompt or job.model, shows=MUST_SHOW[card.answer])
    predictor = cache(lambda: open_predictor(job, card, prompt, timed=True))
    results: dict[str, list[Row]] = {}
    with lock_folder(job.out):
        folders = [
            (source, seed, EvalFolder(path, rows[source], settings | {"seed": seed}))
            for source in job.data
            for seed, path in enumerate(places[source], job.seed)
        ]
        for source, seed, folder in folders:
            if folder.rows:
                say(f"{folder.path} has {len(folder.rows):,} of {len(folder.examples):,} rows already")
            if folder.missing:
                _fill(folder, replace(predictor(), seed=seed))
            origin = {"data": source, "split": job.split, "tasks": job.tasks}
            scores = folder.finish(datasets[source].provenance, datasets[source].metric, origin)
            results.setdefault(source, []).append(scores)
    return results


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


def _fill(folder: EvalFolder, inference: Predictor) -> None:
    folder.begin()
    with deferred_signals(), progress(str(folder.path), len(folder.examples), len(folder.rows)) as advance:

        def record(row: Row) -> None:
            folder.add(row)
            advance()

        run_async(inference.predict_all(folder.missing, record))


def summarise(results: dict[str, list[Row]]) -> Row:
    """The primary metric's mean and sample std over the runs."""
    sets = {}
    for source, runs in results.items():
        values = [scores["primary"]["value"] for scores in runs]
        spread = {"mean": fmean(values), "std": stdev(values) if len(values) > 1 else None}
        sets[source] = {"metric": runs[0]["primary"]["metric"], **spread, "runs": runs}
    return {"sets": sets}
