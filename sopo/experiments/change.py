"""Says how a run changed the scores of the detector that it started from."""

from collections.abc import Iterator, Sequence

from sopo.core.example import Example
from sopo.core.proportions import FEWEST_UNITS
from sopo.core.table import counted, percent
from sopo.data.sources import load_parts
from sopo.eval.predictions import read_predictions
from sopo.eval.primary import METRICS
from sopo.experiments.comparison import Comparison, compare
from sopo.experiments.systems import Scored, System
from sopo.training.run.folder import RunFolder
from sopo.training.run.held_out import earlier_rows, held_out


def describe_change(run: RunFolder) -> Iterator[str]:
    """Yields a sentence about the held-out rows, and one about the rows of `eval.earlier`."""
    config = run.read_config()
    stages = ["base", "final" if config.train.steps else "sft"]

    def sentence(rows: str, examples: Sequence[Example], prefix: str) -> str:
        if not METRICS["span_f1"].is_defined(examples):
            return f"All {len(examples):,} {rows} are faithful, so they have no F1 that could show a change."
        scored = Scored(list(examples), split="", metric="span_f1", predictions=[])
        for stage in stages:
            file = run.path / "eval" / (prefix + stage) / "predictions.jsonl"
            scored.predictions.append([read_predictions(file, examples, partial=False)[0]])
        return _sentence(rows, compare([System(stage, []) for stage in stages], scored))

    if config.eval.split == "test":  # the validation rows chose the model and its threshold
        yield sentence("held-out rows", held_out(config.eval, load_parts(config.data)), "")
    if config.eval.earlier:
        yield sentence("rows of the earlier data", earlier_rows(config.eval), "earlier-")


def _sentence(rows: str, result: Comparison) -> str:
    before, after = result["systems"]
    gap = after["difference"]
    assert gap is not None
    title = METRICS[result["metric"]].title
    opening = (
        f"On {result['n']:,} {rows} from {counted(result['units'], 'source')}, {title} went from "
        f"{percent(before['value'])} to {percent(after['value'])}"
    )
    if result["units"] < FEWEST_UNITS:
        return f"{opening}. Fewer than {FEWEST_UNITS} sources are too few to tell whether that is chance."
    if gap["low"] > 0:
        verdict = "a gain"
    elif gap["high"] < 0:
        verdict = "a loss"
    elif gap["low"] == gap["high"]:
        verdict = "no change"
    else:
        verdict = "too few rows to tell"
    interval = f"{percent(gap['low'], '+')} to {percent(gap['high'], '+')}"
    return f"{opening} ({percent(gap['value'], '+')}; 95% interval {interval}): {verdict}."
