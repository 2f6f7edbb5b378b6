"""Span labels as Label Studio and doccano export them."""

import re
from itertools import accumulate, product
from typing import Any

from sopo.core.errors import InputError
from sopo.core.example import Span
from sopo.core.files import Row
from sopo.data.fields import read_spans

_ENDS = ("start", "end")
_UNITS = {"utf-32-le": 4, "utf-16-le": 2, "utf-8": 1}  # in bytes
_COUNTED_DIFFERENTLY = re.compile("\r\n|[\U00010000-\U0010ffff]")


def read_labels(value: list[Any], response: str, place: str, names: set[str]) -> tuple[Span, ...]:
    """The labels' names are added to `names`."""
    if any(isinstance(item, dict) and "result" in item for item in value):
        return _agreed(value, response, place, names)
    return read_spans([_convert(item, response, place, names) for item in value], response, place)


def _agreed(annotations: list[Any], response: str, place: str, names: set[str]) -> tuple[Span, ...]:
    """Label Studio's full export has one annotation for each person who saw the task."""
    try:
        kept = [item for item in annotations if not item.get("was_cancelled")]
        kept = [item for item in kept if item.get("ground_truth")] or kept
        regions = [[r["value"] for r in item["result"] if "start" in r.get("value", ())] for item in kept]
    except (AttributeError, LookupError, TypeError):
        raise InputError(f"{place}: `annotations` is not in Label Studio's form") from None
    versions = {read_labels(spans, response, place, names) for spans in regions}
    if len(versions) != 1:
        cause = "its annotations differ; mark one as ground truth" if versions else "the task was skipped"
        raise InputError(f"{place}: {cause}")
    return versions.pop()


def _convert(item: Any, response: str, place: str, names: set[str]) -> Any:
    """Doccano's two forms are read as Label Studio's regions without a text."""
    if isinstance(item, dict) and "start_offset" in item:
        item = [item["start_offset"], item.get("end_offset"), str(item.get("label"))]
    if isinstance(item, list) and len(item) == 3 and isinstance(item[2], str):
        item = {"start": item[0], "end": item[1], "labels": item[2:]}
    if not (isinstance(item, dict) and isinstance(item.get("labels"), list)):
        return item
    names.update(map(str, item["labels"]))
    if isinstance(item.get("text"), str):
        return _recount(item, response)
    found = _COUNTED_DIFFERENTLY.search(response)
    if found and isinstance(item.get("end"), int) and found.start() < item["end"]:
        raise InputError(
            f"{place}: labelling tools differ in how they count {found[0]!r}, and a span after it has no "
            'text to check its offsets against; give it as {"start", "end", "text"}, in code points'
        )
    return item


def _recount(region: Row, response: str) -> Row:
    """Label Studio has counted in each unit, with or without CRs, and writes a line break as `\\n`."""
    wanted = region["text"].replace("\\n", "\n").replace("\r", "")
    for skipped, (codec, unit) in product(("", "\r"), _UNITS.items()):
        sums = accumulate((0 if c == skipped else len(c.encode(codec)) // unit for c in response), initial=0)
        offsets: dict[Any, int] = {count: offset for offset, count in reversed(list(enumerate(sums)))}
        start, end = (offsets.get(region.get(key)) if type(region.get(key)) is int else None for key in _ENDS)
        if start is not None and response[start:end].replace("\\n", "\n").replace("\r", "") == wanted:
            return {"start": start, "end": end}
    return region
