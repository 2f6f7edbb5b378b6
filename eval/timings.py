"""Times the features that check and score logs, on a small input and on one a hundred times as large.

python eval/timings.py RAGTRUTH_FOLDER

It prints half of the table in docs/results.md. A floor is the least that any program would have to do.
"""

import csv
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
import openpyxl
import pyarrow
import pyarrow.parquet

from sopo import Detector
from sopo.bench.processes import serving
from sopo.bench.slow_teacher import slow_teacher
from sopo.core.answer import format_answer
from sopo.core.files import JsonObject, write_jsonl
from sopo.core.seeds import derive_random
from sopo.data.ragtruth import read_ragtruth

SMALL = 50  # rows; the default detector gets one
RULE = "--model word-overlap"
Job = Callable[[], object]
Feature = tuple[str, Job, Job | None]  # Its name, the job that uses it, and the job that is its floor.


def log_rows(folder: Path, count: int) -> list[JsonObject]:
    """Returns RAGTruth's training rows in a fixed random order. A number keeps any repeats distinct."""
    examples = read_ragtruth(folder).train
    drawn = islice(cycle(derive_random("timings").sample(examples, len(examples))), count)
    return [
        {
            "id": f"row-{number}",
            "context": f"{example.context} ({number})",
            "response": example.response,
            "spans": [list(span) for span in example.spans],
        }
        for number, example in enumerate(drawn)
    ]


def write_files(rows: list[JsonObject], folder: Path) -> None:
    write_jsonl(folder / "labelled.jsonl", rows)
    logs = [{name: row[name] for name in ("id", "context", "response")} for row in rows]
    table = [list(logs[0]), *(list(row.values()) for row in logs)]
    write_jsonl(folder / "log.jsonl", logs)
    (folder / "log.json").write_text(json.dumps(logs))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(logs), folder / "log.parquet")
    with (folder / "log.csv").open("w", newline="") as file:
        csv.writer(file).writerows(table)
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for cells in table:
        sheet.append([cell.translate(dict.fromkeys(range(32), " ")) for cell in cells])
    book.save(folder / "log.xlsx")
    write_jsonl(folder / "answers.jsonl", ({"id": row["id"], "response": row["response"]} for row in rows))
    (folder / "pages").mkdir()
    for row in rows:
        (folder / "pages" / f"{row['id']}.txt").write_text(row["context"])


def parsers(folder: Path) -> dict[str, Job]:
    """Returns, for each format, a job that only parses the log."""
    return {
        "jsonl": lambda: list(map(json.loads, (folder / "log.jsonl").open())),
        "json": lambda: json.loads((folder / "log.json").read_text()),
        "csv": lambda: list(csv.reader((folder / "log.csv").open(newline=""))),
        "parquet": lambda: pyarrow.parquet.read_table(folder / "log.parquet").to_pylist(),
        "xlsx": lambda: list(openpyxl.load_workbook(folder / "log.xlsx", read_only=True).active.values),
    }


def post_each(client: httpx2.Client, path: str, rows: list[JsonObject]) -> None:
    for row in rows:
        client.post(path, json={"context": row["context"], "response": row["response"]}).raise_for_status()


def features(ragtruth: Path, folder: Path, scale: int) -> Iterator[Feature]:
    rows = log_rows(ragtruth, SMALL * scale)
    few = rows[:scale]

    def command(line: str, floor: Job | None) -> Feature:
        words = [sys.executable, "-m", "sopo", *line.replace("URL", url).split()]
        return (
            f"`sopo {line}`",
            partial(subprocess.run, words, cwd=folder, check=True, capture_output=True),
            floor,
        )

    write_files(rows, folder)
    write_jsonl(folder / "few.jsonl", few)
    parse = parsers(folder)
    with slow_teacher(0, format_answer([])) as url, httpx2.Client(base_url=url, trust_env=False) as bare:
        for ending, parser in parse.items():
            yield command(f"detect log.{ending} {RULE} --dry-run", parser)
        yield command(f"detect log.jsonl {RULE} --out a.jsonl --allow-failed 1", parse["jsonl"])
        yield command(
            f"detect log.jsonl {RULE} --out b.jsonl --allow-failed 1 --report b.html", parse["jsonl"]
        )
        yield command(f"detect answers.jsonl {RULE} --corpus pages --allow-failed 1", parse["jsonl"])
        calls = partial(post_each, bare, "/chat/completions", rows)
        yield command("detect log.jsonl --model judge --base-url URL --prompt brief", calls)
        yield command("compare a.jsonl b.jsonl --allow-failed 1", parse["jsonl"])
        yield command("score a.jsonl --data labelled.jsonl", parse["jsonl"])
        yield command("compare a.jsonl flag-everything --data labelled.jsonl", parse["jsonl"])
        yield (
            '`Detector("word-overlap").detect_batch`',
            partial(Detector("word-overlap").detect_batch, rows),
            None,
        )
        with serving(RULE.split()) as (_, client):
            yield f"`sopo serve {RULE}`", partial(post_each, client, "/detect", rows), calls
        yield command("detect few.jsonl", None)
    yield "`Detector().detect_batch`", partial(Detector().detect_batch, few), None
    with serving([]) as (_, client):
        yield "`sopo serve`", partial(post_each, client, "/detect", few), None


def seconds(job: Job | None) -> str:
    if job is None:
        return ""
    started = time.perf_counter()
    job()
    return f"{time.perf_counter() - started:.2f}"


def print_table(features_at: Callable[[Path, int], Iterator[Feature]]) -> None:
    """Times the features that a function yields for an empty folder, at the scales 1 and 100."""
    with TemporaryDirectory() as scratch:
        small = {name: seconds(job) for name, job, _ in features_at(Path(scratch), 1)}
    print("| Feature | Small | Large | Floor of the large |\n| --- | --- | --- | --- |")
    with TemporaryDirectory() as scratch:
        for name, job, floor in features_at(Path(scratch), 100):
            print(f"| {name} | {small[name]} | {seconds(job)} | {seconds(floor)} |", flush=True)


if __name__ == "__main__":
    print_table(partial(features, Path(sys.argv[1])))
