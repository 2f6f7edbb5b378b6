"""Reads span labels as Label Studio and doccano export them."""

import re
from itertools import product
from typing import Any

from sopo.core.errors import InputError
from sopo.core.example import Span
from sopo.core.files import JsonObject
from sopo.data.fields import read_spans
from sopo.data.meanings import Meanings

_UNITS = {"utf-32-le": 4, "utf-16-le": 2, "utf-8": 1}  # in bytes
_COUNTED_DIFFERENTLY = re.compile("\r\n|[\U00010000-\U0010ffff]")


def read_labels(value: list[Any], response: str, place: str, meanings: Meanings) -> tuple[Span, ...]:
    """Returns the spans whose labels mark a fault."""
    if any(isinstance(item, dict) and "result" in item for item in value):
        return _agreed(value, response, place, meanings)
    faults = [item for item in map(_as_region, value) if meanings.mark_a_fault(label_names(item), place)]
    return read_spans([_in_code_points(item, response, place) for item in faults], response, place)


def label_names(span: Any) -> set[str]:
    """Returns the names that a span is labelled with, if it has any."""
    given = span.get("labels", span.get("label")) if isinstance(span, dict) else None
    return {str(name) for name in (given if isinstance(given, list) else [given]) if name not in (None, "")}


def _agreed(annotations: list[Any], response: str, place: str, meanings: Meanings) -> tuple[Span, ...]:
    """Returns the spans on which a task's annotations agree. Label Studio has one for each annotator."""
    try:
        kept = [item for item in annotations if not item.get("was_cancelled")]
        kept = [item for item in kept if item.get("ground_truth")] or kept
        regions = [[r["value"] for r in item["result"] if "start" in r.get("value", ())] for item in kept]
    except (AttributeError, LookupError, TypeError):
        raise InputError(f"{place}: `annotations` is not in Label Studio's form") from None
    versions = {read_labels(spans, response, place, meanings) for spans in regions}
    if len(versions) != 1:
        cause = "its annotations differ; mark one as ground truth" if versions else "the task was skipped"
        raise InputError(f"{place}: {cause}")
    return versions.pop()


def _as_region(item: Any) -> Any:
    """Rewrites either of doccano's forms of a span as a region of Label Studio without a text."""
    if isinstance(item, dict) and "start_offset" in item:
        item = [item["start_offset"], item.get("end_offset"), str(item.get("label") or "")]
    if isinstance(item, list) and len(item) == 3 and isinstance(item[2], str):
        item = {"start": item[0], "end": item[1], "labels": item[2:]}
    return item


def _in_code_points(item: Any, response: str, place: str) -> Any:
    """Converts a labelling tool's offsets to code points, or refuses them if their unit is in doubt."""
    if not (isinstance(item, dict) and isinstance(item.get("labels"), list)):
        return item
    if isinstance(item.get("text"), str):
        return _recount(item, response)
    found = _COUNTED_DIFFERENTLY.search(response)
    if found and isinstance(item.get("end"), int) and found.start() < item["end"]:
        raise InputError(
            f"{place}: labelling tools differ in how they count {found[0]!r}, and a span after it has no "
            'text to check its offsets against; give it as {"start", "end", "text"}, in code points'
        )
    return item


def _recount(region: JsonObject, response: str) -> JsonObject:
    """Finds the way of counting under which a region's offsets give its text.

    Versions of Label Studio have counted in each of `_UNITS`, with or without carriage returns.
    """
    if not (type(region.get("start")) is int and type(region.get("end")) is int):
        return region
    for skipped, codec in product(("", "\r"), _UNITS):
        offsets = _offsets_by_count(response, codec, skipped)
        start, end = offsets.get(region["start"]), offsets.get(region["end"])
        if start is not None and _folded(response[start:end]) == _folded(region["text"]):
            return {"start": start, "end": end}
    return region


def _offsets_by_count(response: str, codec: str, skipped: str) -> dict[int, int]:
    """Maps each count of the codec's units, without the `skipped` character, to its offset in code points."""
    offsets, count = {0: 0}, 0
    for offset, character in enumerate(response, 1):
        if character != skipped:
            count += len(character.encode(codec)) // _UNITS[codec]
        offsets.setdefault(count, offset)
    return offsets


def _folded(text: str) -> str:
    """Makes line breaks alike, since Label Studio writes one as a backslash and an n."""
    return text.replace("\\n", "\n").replace("\r", "")
