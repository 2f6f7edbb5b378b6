"""Reads a judge's reply. Each returns None for one that cannot be read."""

import json
import re
from collections.abc import Sequence

from sopo.core.chat import Reply
from sopo.core.sentences import distinct


def read_choice(reply: Reply, choices: Sequence[str]) -> str | None:
    """Returns the choice that ends the reply as a sentence of its own, or that opens it and is unopposed."""
    text, any_choice = reply.conclusion.replace("_", " ").lower(), "|".join(choices)
    lead = r"^|[.!\n]|\b(?:answer|verdict|grade)(?: is|\W*:)"
    if last := re.search(rf"(?:{lead})\W*({any_choice})[^\w?]*$", text):
        return last[1]
    first = re.match(rf"\W*(yes\b(?! or)|(?:{any_choice})\b(?! \w))", text)
    stated = set(re.findall(rf"\b({any_choice})\b(?![ -]\w)", text))
    return first[1] if first and first[1] in choices and stated <= {first[1]} else None


def read_claims(reply: Reply) -> list[str] | None:
    """Returns the reply's list of claims. Two different lists, or the prompt's own `...`, are no answer."""
    text, decoder = reply.conclusion, json.JSONDecoder(strict=False)
    try:
        claims, *others = (
            decoder.raw_decode(text, m.end())[0] for m in re.finditer(r'"claims"\s*:\s*', text)
        )
        is_text = isinstance(claims, list) and all(
            claim.encode() and re.search(r"\w", claim) for claim in claims
        )
    except (ValueError, AttributeError, RecursionError):
        return None
    return distinct(claims) if is_text and all(other == claims for other in others) else None
