"""Rows of the model-written, model-labelled responses in texts/. data/README.md gives their form."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

from sopo.core.example import Example, Span

_CHOICE = re.compile(r"\{([^{}|]*)\|([^{}|]*)\}")


def written_sources(sources: Mapping[str, Mapping[str, Any]], draw: Random) -> Iterator[list[Example]]:
    """`sources` are RAGTruth's, by id. An entry without an id brings its own context."""
    for path in sorted(Path(__file__).with_name("texts").glob("*.txt")):
        for entry in re.split(r"^##(?= \d+$|$)", path.read_text("utf-8"), flags=re.MULTILINE)[1:]:
            name, _, body = entry.partition("\n")
            texts = [text.strip() for text in body.split("\n---\n")]
            if name:
                row = Example(id="", response="", **sources[name.strip()])
            else:
                context, _, question = texts.pop(0).partition("\n? ")
                row = Example(id="", task="Short", context=context, question=question or None, response="")
            rows = [each for text in texts for each in _pair(row, text, draw)]
            yield draw.sample(rows, len(rows))


def _pair(row: Example, text: str, draw: Random) -> list[Example]:
    """Two rows that differ only in what is wrong, so that nothing but the context tells them apart."""
    share = draw.random()  # so that some rows are wholly faithful
    wrong = [draw.random() < share for _ in _CHOICE.finditer(text)]
    return [_chosen(row, text, wrong), _chosen(row, text, [not each for each in wrong])]


def _chosen(row: Example, text: str, wrong: Sequence[bool]) -> Example:
    response, *rest = _CHOICE.split(text)
    spans = []
    for is_wrong, true, false, after in zip(wrong, rest[::3], rest[1::3], rest[2::3], strict=True):
        if is_wrong and (claim := false.lstrip(" \n,;")):
            end = len(response) + len(false)
            spans.append(Span(end - len(claim), end))
        response += (false if is_wrong else true) + after
    return replace(row, response=response, spans=tuple(spans))
