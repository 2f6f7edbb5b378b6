"""The rows of a public benchmark, from the Hugging Face hub or from files in its own form."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sopo.core.errors import InputError
from sopo.core.files import JsonObject, read_jsonl

Placed = tuple[str, JsonObject]  # a row after its place, such as "FILE, line 3", for messages

_SUFFIXES = (".jsonl", ".json", ".jsonl.gz", ".json.gz", ".parquet")


def from_hub(name: str, repository: str, split: str, subset: str | None = None) -> Any:
    import datasets

    try:
        return datasets.load_dataset(repository, subset, split=split)
    except Exception as error:  # the hub's client, its HTTP library and the file system each have their own
        cause = str(error).strip().partition("\n")[0]
        advice = f"Download its files from huggingface.co/datasets/{repository}, and use {name}:PATH"
        if "gated" in cause.lower():
            advice = f"Accept its terms at huggingface.co/datasets/{repository}, then run `hf auth login`"
        raise InputError(f"cannot get {repository} from the hub. {advice}\nThe cause: {cause}") from None


def find_files(path: Path, word: str) -> list[Path]:
    """Returns the file itself, or a folder's files with `word` in their names, or else its only file."""
    if path.is_file():
        return [path]
    if named := files_named(path, word):
        return named
    files = files_named(path, "")
    if len(files) == 1 and not files[0].name.startswith(("train", "dev", "val")):
        return files
    raise InputError(f"{path}: expected a JSONL or Parquet file, or a folder with one named for `{word}`")


def files_named(folder: Path, word: str) -> list[Path]:
    """Returns the data files below a folder that have `word` in their paths."""
    files = sorted(file for file in folder.rglob("*") if file.name.endswith(_SUFFIXES))
    return [file for file in files if word in file.relative_to(folder).as_posix()]


def from_files(paths: Sequence[Path]) -> list[Placed]:
    rows: list[Placed] = []
    for path in paths:
        rows += _parquet(path) if path.suffix == ".parquet" else read_jsonl(path)
    return rows


def _parquet(path: Path) -> list[Placed]:
    from pyarrow import ArrowException, parquet

    try:
        rows = parquet.read_table(path).to_pylist()
    except (ArrowException, OSError) as error:
        raise InputError(f"{path}: {error}") from None
    return [(f"{path}, row {number}", row) for number, row in enumerate(rows, 1)]
