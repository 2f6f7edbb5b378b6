"""Works out what a label's name or value means. Where that is unknown, the user must say."""

import re
from collections.abc import Iterable
from typing import Any

from sopo.core.errors import InputError
from sopo.data.fields import BOOLEANS
from sopo.data.userfiles.cells import plain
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
    """Returns what a column or control asks, such as `faithful` for `Is faithful`."""
    return plain(name).removeprefix("is").removeprefix("has")


def is_answer(label: Any) -> bool:
    """Tells whether a label is a bare yes or no."""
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
        """Tells whether `label`, in the column or control `name`, means hallucinated. None means unknown."""
        word = _word(label)
        yes_means_hallucinated = (VERDICTS | QUALITIES).get(asked(name))
        if word in _ANSWERS and yes_means_hallucinated is not None:
            return _ANSWERS[word] == yes_means_hallucinated
        if word in self._given:
            return self._given[word]
        if word not in _ANSWERS:
            return VERDICTS.get(plain(word))
        # If the user has said what yes means, no means the opposite, and the other way round.
        for other, meaning in self._given.items():
            if other in _ANSWERS:
                return meaning if _ANSWERS[other] == _ANSWERS[word] else not meaning
        return None

    def is_declared_faithful(self, label: str) -> bool:
        return self._given.get(_word(label)) is False

    def mark_a_fault(self, names: Iterable[str], place: str) -> bool:
        """Tells whether a span with these names is unsupported text, as one without a name is."""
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
        if advice:
            advice += f" or FILE?faithful={label:.60}"
        return InputError(f"{place}: {cause}{advice}")
