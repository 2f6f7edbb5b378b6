"""Scores a run's models, with the rows shared among its ranks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from sopo.config import EvalConfig
from sopo.core.concurrency import run_async
from sopo.core.console import progress, say
from sopo.core.detection import Detection
from sopo.core.example import Example
from sopo.core.files import JsonObject, copy_folder, read_record, remove_folder
from sopo.engines.ranks import join_ranks
from sopo.eval.baselines import flag_everything, word_overlap
from sopo.eval.folder import EvalFolder
from sopo.eval.inference import predict_all
from sopo.eval.metrics import Scores, score
from sopo.eval.rows import describe_cuts, describe_span_f1, prediction_row
from sopo.models.card import saved_threshold
from sopo.models.predictor import Predictor
from sopo.training.run.folder import RunFolder, Summary
from sopo.training.run.held_out import earlier_rows
from sopo.training.student import Trainee

_SEED = 1  # This is the default of `sopo eval`, which therefore gives the same answers.
_AT_ONCE = 256


@dataclass
class Scorer:
    """Scores each stage's model on the held-out rows, in `eval/STAGE` of the run folder."""

    student: Trainee
    config: EvalConfig
    examples: Sequence[Example]
    provenance: JsonObject
    run: RunFolder
    _scores: dict[str, Scores] = field(default_factory=dict)

    def score(self, stage: Literal["base", "sft", "final"], model: str | Path, step: int = 0) -> None:
        """Scores a model. For the final one, `step` is the RL step after which it was saved."""
        folders = self.run.path / "eval"
        is_cold_start_again = stage == "final" and step == 0 and "sft" in self._scores
        if is_cold_start_again and saved_threshold(model) == saved_threshold(self.run.sft_model):
            self.student.ranks.first(lambda: copy_folder(folders / "sft", folders / "final"))
        self._scores[stage] = self._evaluate(model, step, self.examples, self.provenance, folders / stage)
        if self.config.earlier:
            self._evaluate(model, step, earlier_rows(self.config), {}, folders / f"earlier-{stage}")

    def with_scores(self, summary: Summary) -> Summary:
        """Returns the summary with the scores of every stage, and those of two baselines."""
        scores = dict(self._scores)
        scores["final"] = scores.get("final") or scores["sft"]
        scores["flag_all"] = score(self.examples, flag_everything(self.examples))
        scores["word_overlap"] = score(self.examples, word_overlap(self.examples))
        span_f1: dict[str, float | None] = {"base": None, "sft": None}
        case_f1 = dict(span_f1)
        for name, result in scores.items():
            span_f1[name] = result["span"]["f1"] if result["span"] else None
            case_f1[name] = result["case"]["f1"]
        return {
            **summary,
            "n": len(self.examples),
            "span_f1": span_f1,
            "case_f1": case_f1,
            "false_alarm_rate": {name: result["false_alarm_rate"] for name, result in scores.items()},
            "failures": {name: result["failures"] for name, result in scores.items()},
        }

    def _evaluate(
        self, model: str | Path, step: int, examples: Sequence[Example], provenance: JsonObject, path: Path
    ) -> Scores:
        """Answers the rows that the folder at `path` lacks, and scores them all. The first rank writes it."""
        ranks = self.student.ranks
        settings = {"step": step, "temperature": self.config.temperature or None}  # Greedy is stored as None.
        folder: EvalFolder | None = None

        def begin() -> set[str]:
            nonlocal folder
            _remove_if_outdated(path, settings)
            folder = EvalFolder(path, examples, settings)
            folder.begin()
            return set(folder.rows)

        def keep(name: str, found: Detection) -> None:
            if folder is not None and name not in folder.rows:
                folder.add(prediction_row(name, found))

        def finish() -> Scores:
            assert folder is not None
            return folder.finish(provenance)

        done = ranks.first(begin)
        missing = [example for example in examples if example.id not in done]
        if missing:
            predictor = self.student.saved_predictor(model)
            # The first rank keeps its own answers as they come, and those of the others at the end.
            for name, found in predict_on_ranks(predictor, missing, f"scoring {path.name}", keep).items():
                keep(name, found)
        scores = ranks.first(finish)
        unanswered = f"no answer for {scores['failed']} of {scores['n']}{describe_cuts(scores)}"
        say(f"{path.name}: held-out span F1 {describe_span_f1(scores)}; {unanswered}")
        return scores


def _remove_if_outdated(path: Path, settings: JsonObject) -> None:
    """Removes an evaluation of another step's model, or at another temperature, as a resume can leave."""
    if not (path / "eval.json").exists():
        return
    earlier = read_record(path / "eval.json")
    if any(earlier.get(key) != value for key, value in settings.items()):
        remove_folder(path)


def predict_on_ranks(
    predictor: Predictor,
    examples: Sequence[Example],
    label: str,
    on_result: Callable[[str, Detection], None] | None = None,
) -> dict[str, Detection]:
    """Returns every example's Detection by its id. `on_result` is called with those of this rank.

    A source's examples go to one rank, which then computes their context once.
    """
    ranks = join_ranks()
    all_sources = sorted({example.source_id for example in examples})
    our_sources = set(all_sources[ranks.rank :: ranks.count])
    ours = [example for example in examples if example.source_id in our_sources]
    with progress(label, len(ours)) as advance:

        def record(name: str, found: Detection, _seconds: float) -> None:
            advance()
            if on_result:
                on_result(name, found)

        shares = ranks.each(lambda: run_async(predict_all(predictor, ours, _SEED, _AT_ONCE, record)))
    return {name: found for share in shares for name, found in share.items()}
