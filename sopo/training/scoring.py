"""Scores a run's models on all its ranks."""

from collections.abc import Callable, Sequence
from pathlib import Path

from sopo.core.concurrency import run_async
from sopo.core.console import progress, say
from sopo.core.detection import Detection
from sopo.core.example import Example
from sopo.core.files import JsonObject, read_record, remove_folder
from sopo.engines.ranks import join_ranks
from sopo.eval.folder import EvalFolder
from sopo.eval.inference import predict_all
from sopo.eval.rows import describe_cuts, describe_span_f1, prediction_row
from sopo.models.predictor import Predictor
from sopo.training.student import Trainee

_SEED = 1  # `sopo eval`'s default, so that it gives the same answers
_AT_ONCE = 256


def predict_on_ranks(
    predictor: Predictor,
    examples: Sequence[Example],
    label: str,
    on_result: Callable[[str, Detection], None] = lambda *_: None,
) -> dict[str, Detection]:
    """Sources are dealt out to the ranks. `on_result` sees this rank's."""
    ranks = join_ranks()
    sources = set(sorted({example.source_id for example in examples})[ranks.rank :: ranks.count])
    ours = [example for example in examples if example.source_id in sources]
    with progress(label, len(ours)) as advance:

        def record(name: str, found: Detection, _seconds: float) -> None:
            advance()
            on_result(name, found)

        shares = ranks.each(lambda: run_async(predict_all(predictor, ours, _SEED, _AT_ONCE, record)))
    return {name: found for share in shares for name, found in share.items()}


def evaluate(
    student: Trainee,
    model: str | Path,
    examples: Sequence[Example],
    provenance: JsonObject,
    path: Path,
    step: int,
) -> JsonObject:
    """The first rank keeps the folder."""
    folders: list[EvalFolder] = []
    temperature = student.config.eval.temperature or None  # a greedy folder names none
    settings = {"step": step, "temperature": temperature}

    def begin() -> set[str]:
        if (path / "eval.json").exists():
            earlier = read_record(path / "eval.json")
            if any(earlier.get(key) != value for key, value in settings.items()):
                remove_folder(path)  # the run has another final model by now, or another temperature
        folders.append(folder := EvalFolder(path, examples, settings))
        folder.begin()
        return set(folder.rows)

    def keep(name: str, found: Detection) -> None:
        if folders and name not in folders[0].rows:
            folders[0].add(prediction_row(name, found))

    done = student.ranks.first(begin)
    if missing := [example for example in examples if example.id not in done]:
        predictor = student.saved_predictor(model)
        for name, found in predict_on_ranks(predictor, missing, f"scoring {path.name}", keep).items():
            keep(name, found)
    scores = student.ranks.first(lambda: folders[0].finish(provenance))
    unanswered = f"no answer for {scores['failed']} of {scores['n']}{describe_cuts(scores)}"
    say(f"{path.name}: held-out span F1 {describe_span_f1(scores)}; {unanswered}")
    return scores
