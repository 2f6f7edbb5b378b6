"""The rows of predictions.jsonl, and their scores."""

from collections.abc import Iterable, Sequence
from statistics import fmean, median

from sopo.core.detection import UNREAD, Detection, Traced
from sopo.core.example import Example
from sopo.core.files import FORMAT_VERSION, JsonObject
from sopo.eval.metrics import score
from sopo.eval.predictions import read_prediction


def prediction_row(name: str, found: Detection) -> JsonObject:
    row: JsonObject = {"format_version": FORMAT_VERSION, "id": name, "status": found.status}
    row["spans"] = [{"start": span.start, "end": span.end, "text": span.text} for span in found.spans]
    if found.failure:
        row |= {"failure": found.failure, "error": found.error}
    else:
        row |= {"unlocated": list(found.unlocated), "ambiguous": list(found.ambiguous)}
    if found.score is not None:
        row["score"] = found.score
    return row | _trace(found) if isinstance(found, Traced) else row


def _trace(found: Traced) -> JsonObject:
    reply = found.reply
    row: JsonObject = {"output": reply.text, "prompt_tokens": reply.prompt_tokens, "tokens": reply.tokens}
    if found.parts is not None:
        row["sentences"] = [{"start": s.start, "end": s.end, "probability": s.agreement} for s in found.parts]
    return row | {name: value for name in ("reasoning", "cut") if (value := getattr(reply, name))}


def cost(rows: Iterable[JsonObject]) -> JsonObject:
    """Latency counts only the rows that ran at the last concurrency used."""
    rows = list(rows)
    answered = [row for row in rows if "tokens" in row]
    result: JsonObject = {
        key: fmean(row[key] for row in answered) if answered else None for key in ("prompt_tokens", "tokens")
    }
    if timed := [row for row in rows if "seconds" in row and row.get("failure") not in UNREAD]:
        concurrency = timed[-1]["concurrency"]
        seconds = sorted(row["seconds"] for row in timed if row["concurrency"] == concurrency)
        spread = {"mean": fmean(seconds), "median": median(seconds), "p95": seconds[int(0.95 * len(seconds))]}
        result |= {"concurrency": concurrency, "latency_seconds": spread}
    return result


def score_rows(
    examples: Sequence[Example], rows: Iterable[JsonObject], metric: str = "span_f1"
) -> JsonObject:
    by_id, rows = {example.id: example for example in examples}, list(rows)
    predictions = {row["id"]: read_prediction(row, by_id[row["id"]], f"id {row['id']}") for row in rows}
    return score(examples, predictions, metric) | {"cut": sum(row.get("cut", False) for row in rows)}


def describe_span_f1(scores: JsonObject) -> str:
    return (
        "undefined, since no row has a span"
        if scores["span"]["f1"] is None
        else f"{scores['span']['f1']:.2%}"
    )


def describe_cuts(scores: JsonObject) -> str:
    return f"; {scores['cut']} of {scores['n']} cut by the token limit" if scores.get("cut") else ""
