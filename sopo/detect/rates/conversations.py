"""Counts by conversation.

The turns of a conversation have different contexts, but they tend to share a verdict, so every interval
and test takes them together as one context. That is the context of the last checked turn, which holds all
that the model had seen. Conversations about the same passages are thereby taken together too.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sopo.core.store import Store
from sopo.detect.rates.rate import Interval, Outcome, Rate, count_on_disk
from sopo.detect.rates.verdicts import Verdict

# A conversation has the last of these that any of its turns has.
_OUTCOMES: list[Outcome] = ["error", "clean", "ungrounded", "hallucinated"]


@dataclass(frozen=True, kw_only=True)
class ConversationRate:
    count: int
    checked: int  # the conversations with a turn that was checked, or was ungrounded
    flagged: int  # those with a flagged turn
    rate: float | None
    interval: Interval | None


class Conversations:
    """Keeps each conversation's source and outcome, on disk. Turns may be added in any order."""

    def __init__(self) -> None:
        self._known = Store()

    def add(self, verdict: Verdict, position: int) -> None:
        """Notes a row, which is at `position` in its file. One outside any conversation is passed over."""
        if verdict.conversation is None:
            return
        is_checked = verdict.outcome in ("clean", "hallucinated")
        record = {
            "key": verdict.conversation,
            "source": verdict.source,
            "position": position if is_checked else -1,
            "outcome": verdict.outcome,
        }
        if earlier := self._known.get(verdict.conversation):
            outcome = max(earlier["outcome"], verdict.outcome, key=_OUTCOMES.index)
            later = max(earlier, record, key=lambda each: each["position"])
            record = later | {"outcome": outcome}
        self._known.remember(record)

    def source_of(self, verdict: Verdict) -> str:
        """Returns the source under which a row is counted, once all the rows have been added."""
        known = None if verdict.conversation is None else self._known.get(verdict.conversation)
        return str(known["source"]) if known else verdict.source

    def summary(self) -> ConversationRate | None:
        """Returns the share of conversations with a flagged turn, or None if there is no conversation."""
        rate, contexts = Rate(), Store()
        for known in self._known:
            count_on_disk(rate, known["outcome"], contexts, key=known["source"])
        counts = rate.summary()
        if not counts.rows:
            return None
        return ConversationRate(
            count=counts.rows,
            checked=counts.checked + counts.ungrounded,
            flagged=counts.hallucinated + counts.ungrounded,
            rate=counts.rate,
            interval=counts.interval,
        )


def pool_turns(verdicts: Sequence[Verdict]) -> tuple[list[Verdict], ConversationRate | None]:
    """Returns the verdicts with one source for each conversation, and the rate of the conversations."""
    conversations = Conversations()
    for position, verdict in enumerate(verdicts):
        conversations.add(verdict, position)
    pooled = [verdict._replace(source=conversations.source_of(verdict)) for verdict in verdicts]
    return pooled, conversations.summary()
