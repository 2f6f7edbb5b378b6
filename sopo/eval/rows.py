"""The rows of predictions.jsonl, and their scores."""

from collections.abc import Iterable, Sequence
from statistics import fmean, median

from sopo.core.detection import UNREAD, DetectedSpan, Detection, Traced
from sopo.core.example import Example
from sopo.core.files import FORMAT_VERSION, JsonObject
from sopo.eval.metrics import Cost, Scores, score
from sopo.eval.predictions import read_prediction


def prediction_row(name: str, found: Detection) -> JsonObject:
    """Return the line of predictions.jsonl for the example with this id."""
    row: JsonObject = {"format_version": FORMAT_VERSION, "id": name, "status": found.status}
    row["spans"] = [_span_fields(span) for span in found.spans]
    if found.failure:
        row |= {"failure": found.failure, "error": found.error}
    else:
        row |= {"unlocated": list(found.unlocated), "ambiguous": list(found.ambiguous)}
    if found.score is not None:
        row["score"] = found.score
    if isinstance(found, Traced):
        row |= _reply_fields(found)
    return row


def _span_fields(span: DetectedSpan) -> JsonObject:
    fields: JsonObject = {"start": span.start, "end": span.end, "text": span.text}
    if span.kind:
        fields["kind"] = span.kind
    return fields


def _reply_fields(found: Traced) -> JsonObject:
    reply = found.reply
    row: JsonObject = {"output": reply.text, "prompt_tokens": reply.prompt_tokens, "tokens": reply.tokens}
    if found.parts is not None:
        row["sentences"] = [
            {"start": part.start, "end": part.end, "probability": part.agreement} for part in found.parts
        ]
    if reply.reasoning:
        row["reasoning"] = reply.reasoning
    if reply.cut:
        row["cut"] = True
    return row


def score_rows(examples: Sequence[Example], rows: Iterable[JsonObject], metric: str = "span_f1") -> Scores:
    """Score lines of predictions.jsonl against their examples."""
    by_id = {example.id: example for example in examples}
    rows = list(rows)
    predictions = {row["id"]: read_prediction(row, by_id[row["id"]], f"id {row['id']}") for row in rows}
    scores = score(examples, predictions, metric)
    scores["cut"] = sum(row.get("cut", False) for row in rows)
    return scores


def cost(rows: Iterable[JsonObject]) -> Cost:
    """Return the mean tokens of these lines, and the latency of those that ran at the last concurrency."""
    rows = list(rows)
    result: Cost = {"prompt_tokens": None, "tokens": None}
    if answered := [row for row in rows if "tokens" in row]:
        result["prompt_tokens"] = fmean(row["prompt_tokens"] for row in answered)
        result["tokens"] = fmean(row["tokens"] for row in answered)
    if timed := [row for row in rows if "seconds" in row and row.get("failure") not in UNREAD]:
        concurrency = timed[-1]["concurrency"]
        seconds = sorted(row["seconds"] for row in timed if row["concurrency"] == concurrency)
        result["concurrency"] = concurrency
        result["latency_seconds"] = {
            "mean": fmean(seconds),
            "median": median(seconds),
            "p95": seconds[int(0.95 * len(seconds))],
        }
    return result


def describe_span_f1(scores: Scores) -> str:
    f1 = scores["span"]["f1"] if scores["span"] else None
    return "undefined, since no row has a span" if f1 is None else f"{f1:.2%}"


def describe_cuts(scores: Scores | JsonObject) -> str:
    """Return a clause on the answers that the token limit stopped, or "" if there are none."""
    if not scores.get("cut"):
        return ""
    return f"; {scores['cut']} of {scores['n']} cut by the token limit"
