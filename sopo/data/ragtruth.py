"""RAGTruth (github.com/ParticleMedia/RAGTruth) in its official two-file form."""

import hashlib
from functools import cache
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.request import urlopen

from filelock import FileLock

from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import JsonObject, cache_folder, content_hash, read_jsonl, whole_file
from sopo.data.dataset import Dataset
from sopo.data.fields import read_context, read_id, read_spans, read_string, required

REVISION = "c103204b9ce28d6bbad859304bf30de72b8ed8fe"
URL = f"https://raw.githubusercontent.com/ParticleMedia/RAGTruth/{REVISION}/dataset"
BLOB_IDS = {
    "response.jsonl": "f9ae5913fb9976684f3e13be3cd3465062db54cc",
    "source_info.jsonl": "119277774009f110aa58596b93f9512f62594a89",
}


def read_ragtruth(folder: Path) -> Dataset:
    """Reads the two files from a folder.

    A faulty training row is skipped. A faulty test row is an error, since leaving it out would change scores.
    """
    paths = {name: _find(folder, name) for name in BLOB_IDS}
    sources = {
        read_id(row, "source_id", place): (row, place)
        for place, row in read_jsonl(paths["source_info.jsonl"])
    }
    rows: dict[str, list[tuple[str, JsonObject]]] = {"train": [], "test": []}
    for place, row in read_jsonl(paths["response.jsonl"]):
        if row.get("split") not in ("train", "test"):
            raise InputError(f"{place}: `split` must be train or test")
        rows[row["split"]].append((place, row))
    seen: set[str] = set()
    read_source = cache(lambda source_id: _read_source(*sources[source_id]))

    def read(place: str, row: JsonObject) -> Example:
        name, source_id = read_id(row, "id", place), read_id(row, "source_id", place)
        if source_id not in sources:
            raise InputError(f"{place}: source {source_id} is not in {paths['source_info.jsonl']}")
        if name in seen:
            raise InputError(f"{place}: id {name} appears twice")
        seen.add(name)
        response = read_string(required(row, "response", place), "response", place)
        spans = read_spans(required(row, "labels", place), response, place)
        texts = {"response": response, **read_source(source_id)}
        return Example(id=name, spans=spans, source_id=source_id, columns=_further_columns(row), **texts)

    test = [read(place, row) for place, row in rows["test"]]
    train, skipped = [], []
    tested = {example.source_id for example in test}
    for place, row in rows["train"]:
        try:
            example = read(place, row)
            if example.source_id in tested:
                raise InputError(f"{place}: source {example.source_id} is in the test split too")
            train.append(example)
        except InputError as error:
            skipped.append(str(error))
    hashes = {name: content_hash(path) for name, path in paths.items()}
    # Both kinds count in published scores.
    notes: JsonObject = {"implicit_true_counted": True, "due_to_null_counted": True}
    if skipped:
        notes["skipped_training_rows"] = skipped
        first = "\n  ".join(skipped[:10])
        say(f"Skipping {len(skipped):,} training rows, which a run's run.json lists:\n  {first}")
    return Dataset(train, test, hashes, notes=notes)


def _further_columns(row: JsonObject) -> JsonObject:
    """Returns the generator's details, and each gold span's type and note in reading order."""
    described = [label for label in row["labels"] if isinstance(label, dict) and "label_type" in label]
    labels = sorted(described, key=lambda label: (int(label["start"]), int(label["end"])))
    return {
        **{name: row[name] for name in ("model", "temperature", "quality") if name in row},
        "label_types": [label["label_type"] for label in labels],
        "label_notes": [label.get("meta") or "" for label in labels],
    }


def _find(folder: Path, name: str) -> Path:
    for path in (folder / name, folder / f"{name}.gz", folder / "dataset" / name):
        if path.is_file():
            return path
    raise InputError(f"{folder}: no {name} or {name}.gz")


def read_sources(path: Path) -> dict[str, JsonObject]:
    return {read_id(row, "source_id", place): _read_source(row, place) for place, row in read_jsonl(path)}


def split_source(info: JsonObject, place: str) -> tuple[Any, str]:
    """Returns a QA source's passages and its question."""
    question = read_string(required(info, "question", place), "question", place)
    return required(info, "passages", place), question


def _read_source(row: JsonObject, place: str) -> dict[str, Any]:
    task, info = required(row, "task_type", place), required(row, "source_info", place)
    question = None
    if task == "QA" and isinstance(info, dict):
        info, question = split_source(info, place)
    return {"task": str(task), "question": question, "context": read_context(info, place).strip()}


def download_ragtruth() -> Path:
    """Downloads both files into the cache, checks their git blob ids, and returns their folder."""
    folder = cache_folder() / f"ragtruth-{REVISION[:8]}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        for name, expected in BLOB_IDS.items():
            path = folder / name
            if path.is_file() and _blob_id(path.read_bytes()) == expected:
                continue
            content = _fetch(f"{URL}/{name}")
            found = _blob_id(content)
            if found != expected:
                raise InputError(f"{URL}/{name}: the download has blob id {found}, not {expected}")
            with whole_file(path) as file:
                file.write(content)
    return folder


def _fetch(url: str) -> bytes:
    say(f"Downloading {url}")
    try:
        with urlopen(url, timeout=60) as response:
            return bytes(response.read())
    except (OSError, HTTPException) as error:
        raise InputError(
            f"{url}: {error}. Put {' and '.join(BLOB_IDS)} in a folder and use ragtruth:FOLDER"
        ) from None


def _blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()
