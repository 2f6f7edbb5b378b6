"""The loop of docs/review.md on quintd's wikidata, with its crowd workers' labels for the reviewer's.

python eval/review_loop.py QUINTD_ROWS.jsonl.gz FOLDER
"""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

from sopo.core.files import JsonObject, read_jsonl, write_jsonl
from sopo.core.seeds import derive_seed

REVIEWED = (50, 200)


def sopo(line: str, folder: Path) -> None:
    print(f"$ sopo {line}", flush=True)
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "sopo", *line.split()], cwd=folder, check=True)
    print(f"{(time.perf_counter() - started) / 60:.1f} minutes", flush=True)


def labelled(row: JsonObject) -> JsonObject:
    labels = next(each["labels"] for each in row["annotations"] if each["kind"] == "human")
    spans = [[s["start"], s["end"]] for s in labels if s["label_type"] in ("Incorrect", "Not checkable")]
    kept = {name: row[name] for name in ("id", "context", "response", "model")}
    return kept | {"source_id": row["group"], "spans": spans}


def main(source: Path, folder: Path) -> None:
    rows = [labelled(row) for _, row in read_jsonl(source) if row["domain"] == "wikidata"]
    rows.sort(key=lambda row: derive_seed(row["source_id"]))
    logs, unseen = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    assert not {row["source_id"] for row in logs} & {row["source_id"] for row in unseen}
    write_jsonl(folder / "logs.jsonl", ({k: v for k, v in row.items() if k != "spans"} for row in logs))
    write_jsonl(folder / "unseen.jsonl", unseen)

    sopo("detect logs.jsonl --by model --out checked.jsonl --report review.html", folder)
    page = re.findall(r'application/json">(.*?)</script>', (folder / "review.html").read_text())[0]
    by_id = {row["id"]: row for row in logs}
    in_order = [by_id[row["label"]["id"]] for row in json.loads(page)["rows"]]
    sopo("eval --data unseen.jsonl --out after-0", folder)
    for count in REVIEWED:
        write_jsonl(folder / f"reviewed-{count}.jsonl", in_order[:count])
        sopo(f"train tune --data.source reviewed-{count}.jsonl --out run-{count}", folder)
        sopo(f"eval --model run-{count}/model --data unseen.jsonl --out after-{count}", folder)
    systems = " ".join(f"after-{count}" for count in (0, *REVIEWED))
    sopo(f"compare {systems} word-overlap flag-everything", folder)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
