"""Scores factuality training over several seeds, from the published answers and their verdicts.

python eval/factuality_seeds.py RAGTRUTH_FOLDER [RUN...]

With runs of `sopo generator`, one for each seed, it first replaces the published files with theirs.
"""

import sys
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np

from sopo.core.example import Example
from sopo.core.files import JsonObject, read_jsonl, read_record, write_jsonl
from sopo.core.sentences import sentences
from sopo.data.ragtruth import read_ragtruth
from sopo.eval.bootstrap import ratio
from sopo.recipes.factuality.judging import Claim, Judged
from sopo.recipes.factuality.scores import measures

PUBLISHED = Path(__file__).parent / "published" / "factuality"
COLUMNS = [  # Each has a title, the number of its judge and a measure.
    ("Precision", 0, "precision"),
    ("F1@K", 0, "f1_at_k"),
    ("Precision, second judge", 1, "precision"),
    ("Copied", 0, "copied"),
    ("Empty claims", 0, "empty"),
    ("Cut off", 0, "cut"),
]


def publish(run: Path, path: Path) -> None:
    """Writes a run's answers with each judge's verdicts, and without the data set's own text."""
    rows: dict[tuple[str, str], JsonObject] = {}
    k = read_record(run / "audit" / "factuality.json")["k"]
    for _, verdict in read_jsonl(run / "audit" / "verdicts.jsonl"):
        assert not verdict["failed"]
        row = {name: verdict[name] for name in ("generator", "id", "response")} | {"k": k, "supported": []}
        row = rows.setdefault((row["generator"], row["id"]), row)
        row["supported"].append([claim["supported"] for claim in verdict["claims"]])
    for generator in {generator for generator, _ in rows}:
        for _, answer in read_jsonl(run / "answers" / f"{generator}.jsonl"):
            rows[generator, answer["id"]]["cut"] = answer["cut"]
    write_jsonl(path, rows.values())


def cells_of(rows: list[JsonObject], prompts: dict[str, Example]) -> list[str]:
    """Returns the value of each column for one generator's answers."""
    cells = [f"{median(len(row['response'].split()) for row in rows):.0f}"]
    for _, judge, measure in COLUMNS:
        sums_and_counts = []
        for row in rows:
            verdicts = zip(sentences(row["response"]), row["supported"][judge], strict=True)
            claims = [Claim(text, is_supported, True) for text, is_supported in verdicts]
            judged = Judged(replace(prompts[row["id"]], response=row["response"]), False, claims)
            values = measures(judged, row["k"], has_relevance=False) | {"cut": (row["cut"], 1)}
            sums_and_counts.append(values[measure])
        cells.append(f"{100 * ratio(np.sum(sums_and_counts, axis=0)):.0f}")
    return cells


def main(ragtruth: Path, runs: list[Path]) -> None:
    for seed, run in enumerate(runs, 1):
        publish(run, PUBLISHED / f"seed-{seed}.jsonl")
    prompts = {example.id: example for example in read_ragtruth(ragtruth).test}
    seeds = [[row for _, row in read_jsonl(path)] for path in sorted(PUBLISHED.glob("seed-*.jsonl"))]
    header = ["Generator", "Median words", *(title for title, _, _ in COLUMNS)]
    lines = [header, ["---"] * len(header)]
    for name in dict.fromkeys(row["generator"] for row in seeds[0]):
        by_seed = [cells_of([row for row in rows if row["generator"] == name], prompts) for rows in seeds]
        lines.append([name, *(", ".join(column) for column in zip(*by_seed, strict=True))])
    for line in lines:
        print(f"| {' | '.join(line)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(run) for run in sys.argv[2:]])
