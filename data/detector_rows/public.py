"""Reads the public data sets. data/README.md says where each comes from."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from claims import Claim

from sopo.core.example import Example, Span
from sopo.core.files import read_jsonl
from sopo.data.ragtruth import read_sources


def common_rows(data: Path, name: str) -> Iterator[Example]:
    """Yields the rows of one of the sets that share a format."""
    for _, row in read_jsonl(data / name / "rows.jsonl.gz"):
        known = {key: row[key] for key in ("id", "source_id", "question", "context", "response")}
        spans = tuple(sorted(Span(span["start"], span["end"]) for span in row["spans"]))
        yield Example(**known, task=name, spans=spans)


def extra_ragtruth_rows(data: Path) -> Iterator[Example]:
    sources = read_sources(data / "ragtruth/source_info.jsonl.gz")
    for _, row in read_jsonl(data / "ragtruth_extra/response.jsonl.gz"):
        labels = sorted(row["labels"], key=lambda label: (label["start"], label["end"]))
        yield Example(
            **{key: row[key] for key in ("id", "source_id", "response")},
            **sources[row["source_id"]],
            spans=tuple(Span(label["start"], label["end"]) for label in labels),
            columns={"label_types": [label["label_type"] for label in labels]},
        )


def factcg_claims(data: Path) -> list[Claim]:
    documents: dict[str, dict[int, str]] = defaultdict(dict)
    for _, row in read_jsonl(data / "factcg/cg2c_doc.jsonl.gz"):
        documents[row["text_b"][0]][row["orig_label"]] = row["text_a"]
    return [Claim(text, pair[1], pair[0]) for text, pair in documents.items()]
