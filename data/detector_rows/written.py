"""Rows of the model-written, model-labelled responses in texts/. data/README.md gives their form."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

from sopo.core.example import Example, Span
from sopo.data.labelled import source_of

_CHOICE = re.compile(r"\{([^{}|]*)\|([!?]?)([^{}|]*)\}")
_KINDS = {"!": "contradicted", "?": "unmentioned", "": "unknown"}


def written_sources(sources: Mapping[str, Mapping[str, Any]], draw: Random) -> Iterator[list[Example]]:
    """Yields the rows of each entry. `sources` are RAGTruth's, and an entry with any other id is left out."""
    for path in sorted(Path(__file__).with_name("texts").glob("*.txt")):
        for entry in re.split(r"^##(?= \d+$|$)", path.read_text("utf-8"), flags=re.MULTILINE)[1:]:
            name, _, body = entry.partition("\n")
            texts = [text.strip() for text in body.split("\n---\n")]
            if name.strip() in sources:
                row = Example(id="", response="", **sources[name.strip()])
            elif name:
                continue
            else:
                context, _, question = texts.pop(0).partition("\n? ")
                row = Example(id="", context=context, question=question or None, response="")
            genre = path.stem.partition("-")[0]
            row = replace(row, task=f"written-{genre}", source_id=name.strip() or source_of(row.context))
            rows = [each for text in texts for each in _pair(row, text, draw)]
            yield draw.sample(rows, len(rows))


def _pair(row: Example, text: str, draw: Random) -> list[Example]:
    """Returns two rows that differ only in their errors, so that only the context tells them apart."""
    count = len(_CHOICE.findall(text))
    if not count:
        return [replace(row, response=text)]
    wrong = [draw.random() < 0.4 for _ in range(count)]
    wrong[draw.randrange(count)] = True
    others_wrong = draw.random() < 0.2  # most real responses are wholly faithful
    return [_chosen(row, text, wrong), _chosen(row, text, [others_wrong and not each for each in wrong])]


def _chosen(row: Example, text: str, wrong: Sequence[bool]) -> Example:
    response, *rest = _CHOICE.split(text)
    spans, kinds = [], []
    choices = zip(wrong, rest[::4], rest[1::4], rest[2::4], rest[3::4], strict=True)
    for is_wrong, true, mark, false, after in choices:
        if is_wrong and (claim := false.lstrip(" \n,;")):
            end = len(response) + len(false)
            spans.append(Span(end - len(claim), end))
            kinds.append(_KINDS[mark] if true else "unmentioned")
        response += (false if is_wrong else true) + after
    return replace(row, response=response, spans=tuple(spans), columns={"label_types": kinds})
