"""The page on which a person corrects a batch's verdicts: one HTML file, which needs no server."""

from collections import deque
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from sopo.core.detection import Detection
from sopo.core.example import Example
from sopo.core.files import JsonObject, write_text
from sopo.core.pages import render_page
from sopo.core.seeds import derive_seed, digest
from sopo.detect.logs import Item
from sopo.detect.rates.tally import Tally, rate_tables
from sopo.detect.results.checked import Checked
from sopo.detect.results.labels import label_row

CLEAN_SHARE = 0.2
MOST_ROWS = 5000
_MOST_CHARACTERS = 50_000_000  # a browser reads the rows as one string, with six for each escaped one
_MOST_REASONING = 10_000


class _Rank(NamedTuple):
    doubt: float  # the lowest comes first
    lot: int
    position: int
    characters: int


def write_review(checked: Checked, tally: Tally, out: Path, title: str, clean_share: float) -> None:
    order = _choose(checked, clean_share)
    chosen = set(order)
    rows = {
        item.position: _row(item, found, example)
        for item, found, example in checked.labelled()
        if item.position in chosen
    }
    contexts: dict[str, list[str]] = {}  # each once, however many rows share it
    for row in rows.values():
        contexts[row["label"]["source_id"]], row["label"]["context"] = row["label"]["context"], None
    summary = tally.summary()
    page = render_page(
        Path(__file__).with_suffix(".html"),
        title=title,
        summary=summary,
        tables=rate_tables(summary),
        failed=tally.failed,
        data={"rows": [rows[position] for position in order], "contexts": contexts},
    )
    write_text(out, page)


def _choose(checked: Checked, clean_share: float) -> list[int]:
    """The flags by score, with clean rows drawn at random among them. A repeated text is shown once."""
    ranks: dict[str, dict[str, _Rank]] = {"hallucinated": {}, "clean": {}}
    for item, found, example in checked.labelled():
        score, key = (found.score or 0.0) * (found.status != "clean"), _key(example)
        size = len(example.shown) + min(len(found.reasoning), _MOST_REASONING)
        kept = ranks[found.status]
        kept.setdefault(key, _Rank(-score, derive_seed(key), item.position, size))
        if len(kept) > 2 * MOST_ROWS:  # so that memory does not grow with the batch
            ranks[found.status] = dict(sorted(kept.items(), key=itemgetter(1))[:MOST_ROWS])
    flagged = sorted(ranks["hallucinated"].values())
    clean = sorted(rank for key, rank in ranks["clean"].items() if key not in ranks["hallucinated"])
    order, room = [], _MOST_CHARACTERS
    for rank in _mix(flagged, clean, clean_share)[:MOST_ROWS]:
        if (room := room - rank.characters) < 0:
            break
        order.append(rank.position)
    return order


def _mix(flagged: Sequence[_Rank], clean: Sequence[_Rank], share: float) -> list[_Rank]:
    """`share` of any first part is clean, until either kind runs out."""
    mixed, flags, cleans = list[_Rank](), deque(flagged), deque(clean)
    while flags and cleans:
        taken = len(clean) - len(cleans)
        is_due = taken + 1 <= share * (len(mixed) + 1) + 1e-9
        mixed.append((cleans if is_due else flags).popleft())
    return [*mixed, *flags, *cleans]


def _key(example: Example) -> str:
    """A decision is stored under the row's text, so no other data can take its place."""
    return digest([example.context, example.question, example.response])[:24]


def _row(item: Item, found: Detection, example: Example) -> JsonObject:
    place = f"{item.file}, row {item.number:,}" if item.file else f"row {item.number:,}"
    return {
        "key": _key(example),
        "label": label_row(example, "reviewer") | {"spans": None},  # the page fills them in
        "place": " · ".join([place, *item.groups]),
        "found": found.to_dict() | {"reasoning": found.reasoning[:_MOST_REASONING]},
    }
