"""The record, in a model's folder, of the sources that trained it or chose it. It holds only their hashes."""

from collections.abc import Collection, Iterable
from pathlib import Path

from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import read_record, write_record
from sopo.core.seeds import digest
from sopo.models import card


def source_hash(example: Example) -> str:
    """Hash a source's id with its context, since two files may give one id to different sources."""
    return digest((example.source_id, example.context))[:16]


def read_sources(model: str, from_hub: bool) -> set[str]:
    """Return the hashes of the sources that this model has seen, as far as it has a record of them."""
    path = card.find_file(model, card.SOURCES_FILE, from_hub and _may_have_sources(model))
    return set(read_record(path)["sources"]) if path else set()


def _may_have_sources(model: str) -> bool:
    """Tell whether the hub is worth asking for the record. Other models then still work offline."""
    if not card.find_optional_file(model, card.FILE):
        return False
    found = card.read_card(model, from_hub=True)
    return found is not None and found.may_have_sources


def write_sources(folder: Path, sources: Collection[str]) -> None:
    if sources:
        write_record(folder / card.SOURCES_FILE, {"sources": sorted(sources)})


def sources_after(start: str, examples: Iterable[Example]) -> set[str]:
    """Return the sources that the model `start` has seen once it is trained on these examples too."""
    return read_sources(start, from_hub=True) | set(map(source_hash, examples))


def unseen_rows(examples: list[Example], seen: Collection[str], origin: str) -> list[Example]:
    """Return the rows that can test a model which has `seen` these sources. `origin` names the rows."""
    unseen = [example for example in examples if source_hash(example) not in seen]
    if not unseen:
        raise InputError(
            f"{origin}: the model was trained on the sources of all {len(examples):,} rows, so they cannot "
            "test it; give it other rows, or score training rows with --split train"
        )
    if trained := len(examples) - len(unseen):
        say(f"{origin}: leaving out {trained:,} of {len(examples):,} rows, whose sources trained the model")
    return unseen
