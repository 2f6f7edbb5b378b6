"""Writes the default detector's training and validation rows; detector/README.md has the whole recipe.

python data/detector_rows DATA ROUND OUT.jsonl
"""

import argparse
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import TypeVar

from claims import Claim, answer_rows, claim_rows, silence
from edits import names_in, plant
from excerpts import evidence_rows, extract_rows
from overviews import overview_rows
from written import written_sources

from sopo.core.example import Example, Span
from sopo.core.files import read_jsonl, write_jsonl
from sopo.core.seeds import derive_random
from sopo.core.sentences import sentence_spans
from sopo.data.dataset import Dataset
from sopo.data.labelled import labelled_row
from sopo.data.ragtruth import read_ragtruth, read_sources

Item = TypeVar("Item")

_SHARES = 3  # each of the first rounds has its own third of the sources
_WRITTEN_ROUND = 4  # which has written texts in place of templates and extracts
_LAST_ROUND = 5
_VALIDATION_SHARE = 0.05
_RECORDS, _ARTICLES, _CLAIMS, _ANSWERS, _GAMES = 80, 60, 130, 30, 10  # sources in a round


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds ragtruth/, ragtruth_extra/, factcg/ and quintd/")
    parser.add_argument("round", type=int, choices=range(1, _LAST_ROUND + 1))
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    ragtruth = read_ragtruth(arguments.data / "ragtruth")
    validation, sources = gather(arguments.data, ragtruth, arguments.round)
    rows = [labelled_row(row) | {"split": "validation"} for row in validation]
    rows += [labelled_row(row) | {"split": "test"} for row in ragtruth.test]
    for number, source in enumerate(sources):
        for index, row in enumerate(source):
            named = replace(row, id=f"train-{number}-{index}", source_id=f"train-{number}")
            rows.append(labelled_row(named) | {"split": "train"})
    write_jsonl(arguments.out, rows)
    print(f"{sum(map(len, sources)):,} training and {len(validation):,} validation rows")


def gather(data: Path, ragtruth: Dataset, number: int) -> tuple[list[Example], list[list[Example]]]:
    """Returns the validation rows, and the round's training rows by source."""
    draw = derive_random("round", number)
    parts, extra = ragtruth.only(["QA"]).parts(_VALIDATION_SHARE), list(_extra_rows(data))
    validation = parts.validation + extra
    unseen = {row.source_id for row in ragtruth.test + validation}
    sources = defaultdict(list)
    for _, row in read_jsonl(data / "ragtruth/source_info.jsonl.gz"):
        if row["source_id"] not in unseen:
            sources[row["task_type"]].append(row["source_info"])
    claims = _claims(data / "factcg/cg2c_doc.jsonl.gz")
    names = sorted({name for claim in claims for name in names_in(claim.document)})

    def share(items: Sequence[Item]) -> list[Item]:
        return Random(0).sample(items, len(items))[min(number, _SHARES) - 1 :: _SHARES]

    summaries = _by_source(
        row for row in ragtruth.train if row.task == "Summary" and row.source_id not in unseen
    )
    real = share(_by_source(parts.coldstart + parts.rl)) + summaries
    faithful = [row for rows in real for row in [row for row in rows if not row.spans][:1]]
    faithful += [
        Example(id="", context=claim.document, response=claim.text) for claim in share(claims)[_CLAIMS:]
    ]
    made: list[Iterable[Example]] = [_varied(rows, names, draw) for rows in real]
    if number >= _WRITTEN_ROUND:
        known = read_sources(data / "ragtruth/source_info.jsonl.gz")
        made += written_sources({name: known[name] for name in known.keys() - unseen}, draw)
        whole = [list(rows) for rows in made]
        if number == _WRITTEN_ROUND:
            return validation, whole
        evidence = [list(evidence_rows(row, names, draw)) for row in draw.sample(faithful, 90)]
        return validation, _mostly_faithful(whole, draw) + [rows for rows in evidence if rows]
    made += [
        *(overview_rows(record, names, draw) for record in share(sources["Data2txt"])[:_RECORDS]),
        *(extract_rows(article, names, draw) for article in share(sources["Summary"])[:_ARTICLES]),
        *(evidence_rows(row, names, draw) for row in faithful),
        *(claim_rows(claim, names, draw) for claim in share(claims)[:_CLAIMS]),
        *(answer_rows(claim, names, draw) for claim in share(claims)[_CLAIMS : _CLAIMS + _ANSWERS]),
        *share(_by_source(_games(data / "quintd/rows.jsonl.gz")))[:_GAMES],
    ]
    return validation, [list(rows) for rows in made]


def _mostly_faithful(sources: list[list[Example]], draw: Random) -> list[list[Example]]:
    """Drops most wrong short rows. With half of them wrong, the detector doubts every short answer."""
    short = [rows for rows in sources if rows[0].task == "Short"]
    long = [rows for rows in sources if rows[0].task != "Short"]
    kept = [
        [row for row in rows if not row.spans or draw.random() < 0.15] for rows in draw.sample(short, 130)
    ]
    return [rows for rows in kept if rows] + [rows[:3] for rows in draw.sample(long, 24)]


def _varied(rows: list[Example], names: Sequence[str], draw: Random) -> Iterator[Example]:
    """Real responses, some with a planted edit, and now and then a short one."""
    for row in rows:
        planted_share = 0.5 if row.task == "Summary" else 0.3
        yield plant(row, names, draw) if draw.random() < planted_share else row
    row = draw.choice(rows)
    if draw.random() < 0.06:
        yield replace(row, response=silence(draw), spans=())
    elif draw.random() < 0.25:
        start, end = draw.choice(sentence_spans(row.response))
        inside = [
            Span(max(a, start) - start, min(b, end) - start) for a, b in row.spans if a < end and start < b
        ]
        yield replace(row, response=row.response[start:end], spans=tuple(inside))


def _by_source(rows: Iterable[Example]) -> list[list[Example]]:
    sources = defaultdict(list)
    for row in rows:
        sources[row.source_id].append(row)
    return [sources[name] for name in sorted(sources)]


def _extra_rows(data: Path) -> Iterator[Example]:
    sources = read_sources(data / "ragtruth/source_info.jsonl.gz")
    for _, row in read_jsonl(data / "ragtruth_extra/response.jsonl.gz"):
        spans = tuple(sorted(Span(label["start"], label["end"]) for label in row["labels"]))
        known = {key: row[key] for key in ("id", "source_id", "response")}
        yield Example(**known, spans=spans, **sources[row["source_id"]])


def _claims(path: Path) -> list[Claim]:
    documents: dict[str, dict[int, str]] = defaultdict(dict)
    for _, row in read_jsonl(path):
        documents[row["text_b"][0]][row["orig_label"]] = row["text_a"]
    return [Claim(text, pair[1], pair[0]) for text, pair in documents.items()]


def _games(path: Path) -> Iterator[Example]:
    """Yields Quintd's ice hockey rows, which are its shortest. GPT-4's labels miss less than the crowd's."""
    for _, row in read_jsonl(path):
        for labels in (each["labels"] for each in row["annotations"] if each["kind"] == "model"):
            wrong = [label for label in labels if label["label_type"] in ("Incorrect", "Not checkable")]
            if row["domain"] == "ice_hockey":
                yield Example(
                    id="",
                    task="Game",
                    source_id=row["group"],
                    context=row["context"].split("```")[1].strip(),
                    response=row["response"],
                    spans=tuple(sorted(Span(label["start"], label["end"]) for label in wrong)),
                )


if __name__ == "__main__":
    main()
