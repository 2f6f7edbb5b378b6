"""Reads a judge's reply. Each returns None for one that cannot be read."""

import json
import re
from collections.abc import Sequence

from sopo.core.chat import Reply

_REFUSAL = re.compile(
    r"\b(i (do not|don.t) know|i (cannot|can.t|am unable to|.m unable to) \w+|unable to answer|i.m sorry)\b",
    re.IGNORECASE,
)


def _conclusion(reply: Reply) -> str:
    text = reply.text.rpartition("</think>")[2].strip()
    return "" if reply.may_be_reasoning or text.startswith("<think>") else text


def read_choice(reply: Reply, choices: Sequence[str]) -> str | None:
    """The choice must be the whole last line, or open the reply. `not right` or `No doubt` is neither."""
    text = _conclusion(reply).replace("_", " ")
    choice = rf"\W*(?:(?:final )?(?:answer|verdict|grade)\W+)?({'|'.join(choices)})"
    last = re.fullmatch(rf"{choice}\W*", text.rpartition("\n")[2], re.IGNORECASE)
    found = last or re.match(rf"{choice}[*\"']*(?:[.,:;!\n]| [-\u2013\u2014(]| *\n)", text, re.IGNORECASE)
    return found[1].lower() if found else None


def read_claims(reply: Reply) -> list[str] | None:
    text = _conclusion(reply)
    starts = [match.end() for match in re.finditer(r'"claims"\s*:\s*', text)]
    try:
        claims = json.JSONDecoder(strict=False).raw_decode(text, starts[-1])[0]
        for claim in claims:
            claim.encode()
    except (ValueError, IndexError, TypeError, AttributeError, RecursionError):
        return None
    return _distinct(claims) if isinstance(claims, list) else None


def sentences(response: str) -> list[str]:
    """Claims without a model: each sentence that is neither a heading nor a refusal."""
    unlisted = re.sub(r"(?m)^[ \t]*(?:[-*\u2022]|\d+[.)])[ \t]+", "", response)
    texts = map(str.strip, re.split(r"(?<=[.!?]) +(?![ a-z])|(?<=\u3002)|\n", unlisted))
    return _distinct([t for t in texts if re.search(r"\w", t) and t[-1] != ":" and not _REFUSAL.search(t)])


def _distinct(claims: Sequence[str]) -> list[str]:
    """Saying a true thing twice earns nothing."""
    return list({claim.strip().casefold(): claim.strip() for claim in claims if claim.strip()}.values())
