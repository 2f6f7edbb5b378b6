"""Writes the default detector's training and validation rows; detector/README.md has the whole recipe.

python data/detector_rows DATA ROUND OUT.jsonl
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

from claims import answer_rows, claim_rows, silence
from edits import names_in, plant
from overviews import overview_rows
from public import common_rows, extra_ragtruth_rows, factcg_claims
from quantities import quantity_rows
from written import written_sources

from sopo.core.example import Example
from sopo.core.files import write_jsonl
from sopo.core.seeds import derive_random
from sopo.data.dataset import Dataset
from sopo.data.labelled import labelled_row, source_of
from sopo.data.ragtruth import read_ragtruth, read_sources

Source = list[Example]  # the rows that share a context

_HELD_OUT = 0.04  # of the sources of each set but RAGTruth
_HELD_OUT_QA = 0.1
_NOT_VALIDATED = ("templates", "factcg", "tabfact", "ragbench")  # RAGBench's sources share passages
_SCARCE_COPIES = 2
_MOST_ROWS = 12  # of one source in a round
_PUBLIC = ("defacto", "diasumfact", "qa_feedback", "ragbench", "storysumm", "summedits", "tabfact")
# The share of each set's sources that each round takes. A round goes on where the one before stopped.
_SHARES = {
    "QA": (0.5, 0.35, 0.3, 0.2),
    "Summary": (0.0, 0.0, 0.5, 0.0),
    "Data2txt": (0.0, 0.0, 0.5, 1.0),
    "defacto": (0.15, 0.15, 0.1, 0.05),
    "diasumfact": (0.5, 0.2, 0.0, 0.0),
    "factcg": (0.12, 0.1, 0.04, 0.0),
    "qa_feedback": (0.1, 0.05, 0.0, 0.0),
    "quantities": (0.5, 1.0, 0.3, 0.2),
    "ragbench": (0.08, 0.04, 0.02, 0.0),
    "storysumm": (0.5, 0.2, 0.0, 0.0),
    "summedits": (1.0, 0.5, 0.0, 0.0),
    "tabfact": (0.03, 0.03, 0.0, 0.0),
    "templates": (0.08, 0.04, 0.0, 0.0),
    "written-answers": (0.5, 0.7, 0.2, 0.1),
    "written-chats": (0.5, 0.8, 0.2, 0.0),
    "written-claims": (0.5, 1.0, 0.25, 0.0),
    "written-facts": (0.5, 0.8, 0.2, 0.0),
    "written-late": (0.0, 0.0, 0.0, 1.0),
    "written-overviews": (0.5, 0.3, 0.2, 0.0),
    "written-records": (0.5, 1.0, 0.25, 0.15),
    "written-summaries": (0.45, 0.4, 0.15, 0.1),
    "written-support": (0.5, 0.8, 0.25, 0.0),
}
_QUANTITIES = 600  # sources


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the files that data/README.md lists")
    parser.add_argument("round", type=int, choices=range(1, len(_SHARES["QA"]) + 1))
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    ragtruth = read_ragtruth(arguments.data / "ragtruth")
    validation, _ = gather(arguments.data, ragtruth, derive_random("validation"))  # the same in each round
    _, sources = gather(arguments.data, ragtruth, derive_random("round", arguments.round))
    sources = [source for source in sources if _is_due(source[0], arguments.round)]
    taken = range(1, arguments.round + 1)
    validation = [
        row
        for row in validation
        if row.task not in ("Summary", "Data2txt") or not any(_is_due(row, each) for each in taken)
    ]
    rows = [_row(row, f"validation-{number}", "validation") for number, row in enumerate(validation)]
    rows += [_row(row, row.id, "test") for row in ragtruth.test]
    for number, source in enumerate(sources):
        for index, row in enumerate(source):
            rows.append(_row(replace(row, source_id=f"train-{number}"), f"train-{number}-{index}", "train"))
    write_jsonl(arguments.out, rows)
    print(f"{sum(map(len, sources)):,} training and {len(validation):,} validation rows")


def _is_due(row: Example, round_number: int) -> bool:
    """Tells whether a round takes the row's source."""
    *earlier, share = _SHARES[row.task][:round_number]
    place = derive_random("place", row.source_id).random()
    return (place - sum(earlier)) % 1 < share


def _row(example: Example, name: str, split: str) -> dict[str, object]:
    kinds = {"label_types": example.columns.get("label_types", [])}
    return labelled_row(replace(example, id=name, columns=kinds)) | {"split": split}


def gather(data: Path, ragtruth: Dataset, draw: Random) -> tuple[list[Example], list[Source]]:
    """Returns the validation rows, and all the training rows by source."""
    parts = ragtruth.only(["QA"]).parts(_HELD_OUT_QA)
    summaries = [row for row in ragtruth.train if row.task == "Summary"]
    scarce = [*summaries, *extra_ragtruth_rows(data)]  # they validate, until a late round takes them
    validation = parts.validation + scarce
    unseen = {row.source_id for row in ragtruth.test + validation}
    names = sorted({name for claim in factcg_claims(data) for name in names_in(claim.document)})
    real = _by_source(parts.coldstart + parts.rl) + _by_source(scarce) * _SCARCE_COPIES
    training = [_varied(source, names, draw) for source in real]
    for source in _other_sources(data, unseen, names, draw):
        task, name = source[0].task, source[0].source_id
        if derive_random("held out", name).random() < _HELD_OUT:
            if task not in _NOT_VALIDATED:
                validation += source[:_MOST_ROWS]
        else:
            training.append(draw.sample(source, min(len(source), _MOST_ROWS)))
    training += [list(quantity_rows(draw)) for _ in range(_QUANTITIES)]
    return validation, training


def _other_sources(data: Path, unseen: set[str], names: Sequence[str], draw: Random) -> Iterator[Source]:
    """Yields every source but RAGTruth's labelled ones. None has the context of an `unseen` source."""
    known = read_sources(data / "ragtruth/source_info.jsonl.gz")
    usable = {name: source for name, source in known.items() if name not in unseen}
    yield from written_sources(usable, draw)
    for name in _PUBLIC:
        yield from _by_source(common_rows(data, name))
    for claim in factcg_claims(data):
        rows = [
            *claim_rows(claim, names, draw),
            *(answer_rows(claim, names, draw) if draw.random() < 0.2 else ()),
        ]
        yield [replace(row, task="factcg", source_id=source_of(claim.document)) for row in rows]
    for name, source in usable.items():
        if source["task"] == "Data2txt":
            overviews = overview_rows(json.loads(source["context"]), names, draw)
            yield [replace(row, task="templates", source_id=name) for row in overviews]


def _varied(source: Source, names: Sequence[str], draw: Random) -> Source:
    """Plants an edit in some real responses, and now and then adds a refusal."""
    rows = [plant(row, names, draw) if draw.random() < 0.1 else row for row in source]
    if draw.random() < 0.1:
        rows.append(replace(rows[0], response=silence(draw), spans=(), columns={}))
    return rows


def _by_source(rows: Iterable[Example]) -> list[Source]:
    sources = defaultdict(list)
    for row in rows:
        sources[row.source_id].append(row)
    return [sources[name] for name in sorted(sources)]


if __name__ == "__main__":
    main()
