"""The rows of a public benchmark, from the Hugging Face hub or from files in its own form."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sopo.core.errors import InputError
from sopo.core.files import JsonObject, read_jsonl

Placed = tuple[str, JsonObject]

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


def find_files(path: Path, word: str, strict: bool = False) -> list[Path]:
    """The file itself, or a folder's files that have `word` in their names; failing that, its only file."""
    if path.is_file():
        return [path]
    files = sorted(file for file in path.rglob("*") if file.name.endswith(_SUFFIXES))
    named = [file for file in files if word in file.relative_to(path).as_posix()]
    alone = len(files) == 1 and not files[0].name.startswith(("train", "dev", "val"))
    if not (named or strict or alone):
        raise InputError(f"{path}: expected a JSONL or Parquet file, or a folder with one named for `{word}`")
    return named if named or strict else files


def from_files(paths: Sequence[Path]) -> list[Placed]:
    return [
        row for path in paths for row in (_parquet(path) if path.suffix == ".parquet" else read_jsonl(path))
    ]


def _parquet(path: Path) -> list[Placed]:
    from pyarrow import ArrowException, parquet

    try:
        rows = parquet.read_table(path).to_pylist()
    except (ArrowException, OSError) as error:
        raise InputError(f"{path}: {error}") from None
    return [(f"{path}, row {number}", row) for number, row in enumerate(rows, 1)]
