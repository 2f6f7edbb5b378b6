"""Span labels as Label Studio and doccano export them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate, product
from typing import Any

from sopo.core.errors import InputError
from sopo.core.example import Span
from sopo.core.files import Row
from sopo.data.fields import read_spans

_ENDS = ("start", "end")
# A character in code points, UTF-16 units and bytes.
_SIZES: list[Callable[[str], int]] = [len, lambda c: 1 + (c > "\uffff"), lambda c: len(c.encode())]
_COUNTED_DIFFERENTLY = re.compile("\r\n|[\U00010000-\U0010ffff]")


@dataclass
class Seen:
    """What a file's labels say beside their offsets."""

    names: set[str] = field(default_factory=set)
    choices_without_spans: set[str] = field(default_factory=set)


def read_labels(value: Any, response: str, place: str, seen: Seen) -> tuple[Span, ...]:
    if not isinstance(value, list):
        return read_spans(value, response, place)
    if any(isinstance(item, dict) and "result" in item for item in value):
        return _agreed(value, response, place, seen)
    return read_spans([_convert(item, response, place, seen.names) for item in value], response, place)


def _agreed(annotations: list[Any], response: str, place: str, seen: Seen) -> tuple[Span, ...]:
    """Label Studio's full export has one annotation for each person who saw the task."""
    try:
        kept = [item for item in annotations if not item.get("was_cancelled")]
        kept = [item for item in kept if item.get("ground_truth")] or kept
        regions = [[r["value"] for r in item["result"] if "start" in r.get("value", ())] for item in kept]
        if not any(regions):
            values = (r.get("value", {}) for item in kept for r in item["result"])
            seen.choices_without_spans.update(str(c) for value in values for c in value.get("choices", ()))
    except (AttributeError, LookupError, TypeError):
        raise InputError(f"{place}: `annotations` is not in Label Studio's form") from None
    versions = {read_labels(spans, response, place, seen) for spans in regions}
    if len(versions) != 1:
        cause = "its annotations differ; mark one as ground truth" if versions else "the task was skipped"
        raise InputError(f"{place}: {cause}")
    return versions.pop()


def _convert(item: Any, response: str, place: str, names: set[str]) -> Any:
    if isinstance(item, dict) and "start_offset" in item:
        item = [item["start_offset"], item.get("end_offset"), str(item.get("label"))]
    if isinstance(item, list) and len(item) == 3 and isinstance(item[2], str):
        names.add(item[2])
        _refuse_if_uncertain(item[1], response, place)
        return item[:2]
    if isinstance(item, dict) and isinstance(item.get("labels"), list):
        names.update(map(str, item["labels"]))
        if isinstance(item.get("text"), str):
            return _recount(item, response)
        _refuse_if_uncertain(item.get("end"), response, place)
    return item


def _refuse_if_uncertain(end: Any, response: str, place: str) -> None:
    found = _COUNTED_DIFFERENTLY.search(response)
    if found and isinstance(end, int) and found.start() < end:
        raise InputError(
            f"{place}: labelling tools differ in how they count {found[0]!r}, and a span after it has no "
            'text to check its offsets against; give it as {"start", "end", "text"}, in code points'
        )


def _recount(region: Row, response: str) -> Row:
    """Label Studio has counted in each unit, with or without CRs, and writes a line break as `\\n`."""
    wanted = region["text"].replace("\\n", "\n").replace("\r", "")
    for skipped, size in product(("", "\r"), _SIZES):
        counts = accumulate((0 if c == skipped else size(c) for c in response), initial=0)
        offsets: dict[Any, int] = {count: offset for offset, count in reversed(list(enumerate(counts)))}
        start, end = (offsets.get(region.get(key)) if type(region.get(key)) is int else None for key in _ENDS)
        if start is not None and response[start:end].replace("\\n", "\n").replace("\r", "") == wanted:
            return {"start": start, "end": end}
    return region
