"""Span labels as Label Studio and doccano export them."""

import re
from itertools import accumulate, product
from typing import Any

from sopo.core.errors import InputError
from sopo.core.example import Span
from sopo.core.files import JsonObject
from sopo.data.fields import read_spans
from sopo.data.meanings import Meanings

_ENDS = ("start", "end")
_UNITS = {"utf-32-le": 4, "utf-16-le": 2, "utf-8": 1}  # in bytes
_COUNTED_DIFFERENTLY = re.compile("\r\n|[\U00010000-\U0010ffff]")


def read_labels(value: list[Any], response: str, place: str, meanings: Meanings) -> tuple[Span, ...]:
    """The spans whose labels mark a fault."""
    if any(isinstance(item, dict) and "result" in item for item in value):
        return _agreed(value, response, place, meanings)
    faults = [item for item in map(_as_region, value) if meanings.mark_a_fault(label_names(item), place)]
    return read_spans([_in_code_points(item, response, place) for item in faults], response, place)


def label_names(span: Any) -> set[str]:
    """What a span is labelled as, if it says."""
    given = span.get("labels", span.get("label")) if isinstance(span, dict) else None
    return {str(name) for name in (given if isinstance(given, list) else [given]) if name not in (None, "")}


def _agreed(annotations: list[Any], response: str, place: str, meanings: Meanings) -> tuple[Span, ...]:
    """Label Studio's full export has one annotation for each person who saw the task."""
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
    """Doccano's two forms are read as Label Studio's regions without a text."""
    if isinstance(item, dict) and "start_offset" in item:
        item = [item["start_offset"], item.get("end_offset"), str(item.get("label") or "")]
    if isinstance(item, list) and len(item) == 3 and isinstance(item[2], str):
        item = {"start": item[0], "end": item[1], "labels": item[2:]}
    return item


def _in_code_points(item: Any, response: str, place: str) -> Any:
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
    """Label Studio has counted in each unit, with or without CRs, and writes a line break as `\\n`."""
    wanted = region["text"].replace("\\n", "\n").replace("\r", "")
    for skipped, (codec, unit) in product(("", "\r"), _UNITS.items()):
        sums = accumulate((0 if c == skipped else len(c.encode(codec)) // unit for c in response), initial=0)
        offsets: dict[Any, int] = {count: offset for offset, count in reversed(list(enumerate(sums)))}
        start, end = (offsets.get(region.get(key)) if type(region.get(key)) is int else None for key in _ENDS)
        if start is not None and response[start:end].replace("\\n", "\n").replace("\r", "") == wanted:
            return {"start": start, "end": end}
    return region
