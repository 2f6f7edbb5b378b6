"""Reads a judge's reply. Each returns None for one that cannot be read."""

import json
import re
from collections.abc import Sequence

from sopo.core.chat import Reply

_NO_CLAIM = re.compile(
    r"\W*$|#|.*:\W*$"  # a rule or a heading
    r"|(\w+, )?(i (do not|don.t) know|i (cannot|can.t)|(i am |i.m )?(unable to|sorry))\b"
    r"|(\w+, )?the (\w+ )?(passages?|context|text) (do|does)( not|n.t) (provide|contain|mention)",
    re.IGNORECASE,
)
_LIST_MARK = re.compile(r"^[ \t]*(?:[-*\u2022]|\d+[.)])[ \t]+", re.MULTILINE)
# Not after an initial or a short title, such as U.S., Dr. or Jan.
_END = re.compile(
    r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[A-Z][a-z]\.)(?<!\b[A-Z][a-z]{2}\.) +(?![ a-z])|(?<=\u3002)|\n"
)


def _conclusion(reply: Reply) -> str:
    text = reply.text.rpartition("</think>")[2].strip()
    return "" if reply.may_be_reasoning or text.startswith("<think>") else text


def read_choice(reply: Reply, choices: Sequence[str]) -> str | None:
    """The choice must close the reply as a sentence of its own, or open it and stand unopposed."""
    text, any_choice = _conclusion(reply).replace("_", " ").lower(), "|".join(choices)
    lead = r"^|[.!\n]|\b(?:answer|verdict|grade)(?: is|\W*:)"
    if last := re.search(rf"(?:{lead})\W*({any_choice})[^\w?]*$", text):
        return last[1]
    first = re.match(rf"\W*(yes\b(?! or)|(?:{any_choice})\b(?! \w))", text)
    stated = set(re.findall(rf"\b({any_choice})\b(?![ -]\w)", text))
    return first[1] if first and first[1] in choices and stated <= {first[1]} else None


def read_claims(reply: Reply) -> list[str] | None:
    """Two different lists, or the prompt's own `...`, are no answer."""
    text, decoder = _conclusion(reply), json.JSONDecoder(strict=False)
    try:
        claims, *others = (
            decoder.raw_decode(text, m.end())[0] for m in re.finditer(r'"claims"\s*:\s*', text)
        )
        is_text = isinstance(claims, list) and all(
            claim.encode() and re.search(r"\w", claim) for claim in claims
        )
    except (ValueError, AttributeError, RecursionError):
        return None
    return _distinct(claims) if is_text and all(other == claims for other in others) else None


def sentences(response: str) -> list[str]:
    """Claims without a model: each sentence that is neither a heading nor, in English, a refusal."""
    texts = map(str.strip, _END.split(_LIST_MARK.sub("", response)))
    return _distinct([text for text in texts if not _NO_CLAIM.match(text)])


def _distinct(claims: Sequence[str]) -> list[str]:
    """Saying a true thing twice earns nothing."""
    return list({claim.strip().casefold(): claim.strip() for claim in claims if claim.strip()}.values())
