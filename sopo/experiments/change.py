"""What a run changed in the detector that it went on from."""

from collections.abc import Iterator, Sequence

from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.core.proportions import FEWEST_UNITS
from sopo.core.table import percent
from sopo.data.sources import load_parts
from sopo.eval.predictions import read_predictions
from sopo.eval.primary import METRICS
from sopo.experiments.comparison import compare
from sopo.experiments.systems import Scored, System
from sopo.training.run.folder import RunFolder, earlier_rows, held_out


def describe_change(run: RunFolder) -> Iterator[str]:
    """A sentence for the held-out rows, and one for `eval.earlier`."""
    config = run.read_config()
    stages = ["base", "final" if config.train.steps else "sft"]

    def sentence(rows: str, examples: Sequence[Example], prefix: str) -> str:
        if not METRICS["span_f1"].is_defined(examples):
            return f"All {len(examples):,} {rows} are faithful, so they have no F1 that could show a change."
        files = [run.path / "eval" / (prefix + stage) / "predictions.jsonl" for stage in stages]
        answers = (read_predictions(file, examples, partial=False)[0] for file in files)
        result = compare(
            [System(stage, []) for stage in stages],
            Scored(list(examples), "", "span_f1", [[each] for each in answers]),
        )
        return _sentence(rows, result)

    if config.eval.split == "test":  # the validation rows chose the model and its threshold
        yield sentence("held-out rows", held_out(config, load_parts(config.data)), "")
    if config.eval.earlier:
        yield sentence("rows of the earlier data", earlier_rows(config), "earlier-")


def _sentence(rows: str, result: JsonObject) -> str:
    before, after = result["systems"]
    gap, title = after["difference"], METRICS[result["metric"]].title
    opening = (
        f"On {result['n']:,} {rows} from {result['units']:,} sources, {title} went from "
        f"{percent(before['value'])} to {percent(after['value'])}"
    )
    if result["units"] < FEWEST_UNITS:
        return f"{opening}. Fewer than {FEWEST_UNITS} sources are too few to tell whether that is chance."
    verdict = "a gain" if gap["low"] > 0 else "a loss" if gap["high"] < 0 else "too few rows to tell"
    interval = f"{percent(gap['low'], '+')} to {percent(gap['high'], '+')}"
    return f"{opening} ({percent(gap['value'], '+')}; 95% interval {interval}): {verdict}."
