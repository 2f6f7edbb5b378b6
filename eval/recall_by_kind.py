"""Prints how many of RAGTruth's labelled spans a detector touches, for each of their types.

python eval/recall_by_kind.py PREDICTIONS.jsonl RAGTRUTH_FOLDER
"""

import sys
from collections import Counter
from pathlib import Path

from sopo.core.files import read_jsonl
from sopo.data.ragtruth import read_ragtruth


def main(predictions: Path, folder: Path) -> None:
    flagged = {str(row["id"]): row["spans"] for _, row in read_jsonl(predictions)}
    labelled, touched = Counter[str](), Counter[str]()
    for example in read_ragtruth(folder).test:
        for gold, kind in zip(sorted(example.spans), example.columns["label_types"], strict=True):
            labelled[kind] += 1
            touched[kind] += any(start < gold.end and gold.start < end for start, end in flagged[example.id])
    for kind, count in labelled.most_common():
        print(f"{kind}: {touched[kind]} of {count} ({touched[kind] / count:.0%})")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
