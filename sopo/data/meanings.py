"""What a label's name or value means. Where that is unknown, the user must say."""

import re
from collections.abc import Iterable
from typing import Any

from sopo.core.errors import InputError
from sopo.data.fields import BOOLEANS
from sopo.data.userfiles.columns import plain
from sopo.data.userfiles.record import FileOptions

UNMARKED = "[]"  # as a label: a row in which nothing is marked
# Whether each word means hallucinated. As a column's name, it is what yes means there.
VERDICTS = dict.fromkeys(("hallucinated", "hallucination", "unfaithful", "unsupported", "ungrounded"), True)
VERDICTS |= dict.fromkeys(("faithful", "supported", "grounded", "clean", "nothallucinated"), False)
QUALITIES = dict.fromkeys(("faithfulness", "groundedness"), False)  # which may also name a judge's score
_ANSWERS = BOOLEANS | {"yes": True, "no": False}
# The plain names of spans that plainly mark a fault, with RAGTruth's among them.
_FAULTS = re.compile(
    r"(evident|subtle|intrinsic|extrinsic|factual)?(hallucinations?|conflict|baseless(info)?|contradict(ion|ed|ory)"
    r"|fabricat(ion|ed)|invented|madeup|notsupported|wrong|incorrect|false|error)"
)


def asked(name: str) -> str:
    """What a column or control asks: `Is faithful` and `has_hallucination` ask by their last word."""
    return plain(name).removeprefix("is").removeprefix("has")


def is_answer(label: Any) -> bool:
    """Whether it is a bare yes or no."""
    return _word(label) in _ANSWERS


def _word(label: Any) -> str:
    return str(label).strip().casefold()


class Meanings:
    def __init__(self, options: FileOptions) -> None:
        self._options = options
        self._given = {_word(label): True for label in options.hallucinated}
        for label in options.faithful:
            if self._given.setdefault(_word(label), False):
                raise InputError(f"the label {label} cannot mean both hallucinated and faithful")

    def verdict(self, name: str, label: Any) -> bool | None:
        """Whether `label`, in the column or control `name`, means hallucinated; None if that is unknown."""
        word, question = _word(label), (VERDICTS | QUALITIES).get(asked(name))
        if word in _ANSWERS and question is not None:
            return _ANSWERS[word] == question
        if word in self._given:
            return self._given[word]
        if word not in _ANSWERS:
            return VERDICTS.get(plain(word))
        # The meaning of yes settles that of no.
        stated = ((_ANSWERS[other], meaning) for other, meaning in self._given.items() if other in _ANSWERS)
        return next((meaning == (answer == _ANSWERS[word]) for answer, meaning in stated), None)

    def is_declared_faithful(self, label: str) -> bool:
        return self._given.get(_word(label)) is False

    def mark_a_fault(self, names: Iterable[str], place: str) -> bool:
        """Whether a span with these names is unsupported text. So is one without a name."""
        faults = []
        for name in sorted(names):
            is_plain = VERDICTS.get(plain(name)) or _FAULTS.fullmatch(plain(name))
            if _word(name) not in self._given and not is_plain:
                raise self.unknown(
                    place, f"a span is labelled `{name:.60}`, which may not mark a fault", name
                )
            faults.append(self._given.get(_word(name), True))
        return any(faults) or not faults

    def unknown(self, place: str, cause: str, label: str) -> InputError:
        advice = self._options.advise("hallucinated", f"{label:.60}", "say what it means with")
        return InputError(f"{place}: {cause}{advice}" + (advice and f" or FILE?faithful={label:.60}"))
