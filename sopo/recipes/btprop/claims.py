"""Claims with their evidence, as Examples: the response is the claim, and the context its pages."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.seeds import derive_seed
from sopo.core.sentences import claim_spans
from sopo.core.spans import count_characters
from sopo.data.dataset import Dataset
from sopo.data.fields import as_id, read_split, read_string
from sopo.data.sources import load_dataset
from sopo.data.userfiles.cells import plain
from sopo.data.userfiles.record import FileOptions, Record
from sopo.data.userfiles.table import UserTable
from sopo.recipes.btprop.corpus import Corpus, context_pages, read_pages
from sopo.recipes.config import BtpropConfig

_ALIASES = {
    "id": ("id",),
    "claim": ("claim", "statement", "sentence", "text"),
    "question": ("question", "query"),
    "label": ("supported", "label"),
    "split": ("split",),
    "source_id": ("source_id",),
    "exclude": ("exclude",),
}
_TRUE = ("1", "1.0", "true", "supported", "supports")
_FALSE = ("0", "0.0", "false", "unsupported", "refuted", "refutes", "not enough info")


class Claims:
    def __init__(self, config: BtpropConfig) -> None:
        self._settings = settings = config.btprop
        # For each claim's id, this has its row's place and the pages that it excludes.
        self._excluded: dict[str, tuple[str, list[str]]] = {}
        self.found: dict[str, list[str]] = {}
        self.in_order: list[Example] = []  # The claims of a file, in the file's order.
        if settings.claims and not settings.corpus:
            raise InputError("a file of claims needs --corpus, the pages to check them against")
        if settings.claims:
            self.dataset, rows = self._read(Path(settings.claims).expanduser()), []
        else:
            data = load_dataset(config.data.source).only(config.data.tasks)
            rows = data.train + data.validation + data.test
            train, validation, test = map(sentence_claims, (data.train, data.validation, data.test))
            self.dataset = replace(data, train=train, validation=validation, test=test)
        if settings.corpus:
            self.corpus = Corpus(read_pages(Path(settings.corpus).expanduser()))
        else:
            self.corpus = Corpus(context_pages(rows, settings.whole_contexts))
        for place, pages in self._excluded.values():
            if unknown := [page for page in pages if page not in self.corpus.pages]:
                raise InputError(f"{place}: `exclude` names {unknown[0]}, which is no page of the corpus")

    def with_evidence(self, claims: Iterable[Example]) -> list[Example]:
        """Returns the claims with their best pages as their context, and notes those pages in `found`."""
        result = []
        for claim in claims:
            _, excluded = self._excluded.get(claim.id, ("", []))
            query = f"{claim.question or ''} {claim.response}"
            self.found[claim.id] = pages = self.corpus.search(query, self._settings.pages, excluded)
            result.append(replace(claim, context="\n\n".join(self.corpus.pages[page] for page in pages)))
        return result

    def _read(self, path: Path) -> Dataset:
        table = UserTable(path, FileOptions(given_by="nothing"), _ALIASES)
        table.columns.require("claim")
        splits: dict[str, list[Example]] = {"train": [], "validation": [], "test": []}
        for number, record in enumerate(table.whole_rows(), 1):
            claim, (key, value) = _read_claim(table, record, number), table.get(record, "split")
            split = read_split(value, key, record.place) or "train"
            if claim.id in self._excluded:
                raise InputError(f"{record.place}: id {claim.id} is also at {self._excluded[claim.id][0]}")
            pages = table.get(record, "exclude", nested=True)[1]
            if pages in (None, ""):
                pages = []
            elif not isinstance(pages, list):
                pages = [pages]
            self._excluded[claim.id] = record.place, [as_id(page, "exclude", record.place) for page in pages]
            splits[split].append(claim)
            self.in_order.append(claim)
        labels = [claim.label for claim in self.in_order]  # A label is True for a false claim.
        true, false, unknown = labels.count(False), labels.count(True), labels.count(None)
        say(f"{path}: {true:,} true, {false:,} false and {unknown:,} unlabelled claims")
        return Dataset(splits["train"], splits["test"], {}, splits["validation"])


def _read_claim(table: UserTable, record: Record, number: int) -> Example:
    key, value = table.get(record, "claim")
    if value is None or not (text := read_string(value, key, record.place).strip()):
        raise InputError(f"{record.place}: `{key}` is missing or empty")
    key, value = table.get(record, "label")
    label = "" if value is None else str(value).strip().lower()
    if label and label not in _TRUE + _FALSE:
        raise InputError(f"{record.place}: `{key}` must be true or false, not {value!r:.40}")
    if label[:1].isdecimal() and plain(key) != "supported":
        raise InputError(
            f"{record.place}: `{key}` is {label}, which may mean true or hallucinated; "
            "write true or false, or call the column `supported` if 1 is true"
        )
    key, question = table.get(record, "question")
    return Example(
        id=table.id_of(record) or f"row-{number}",
        context="",
        response=text,
        question=read_string(question or "", key, record.place) or None,
        source_id=table.id_of(record, "source_id") or text,
        label=label in _FALSE if label else None,
    )


def sentence_claims(examples: Iterable[Example]) -> list[Example]:
    """Makes a claim of each sentence, which is false if a gold span touches it.

    A response that has only a label for the whole of it stays one claim.
    """
    claims = []
    for example in examples:
        if example.label is not None:
            claims.append(example)
            continue
        for number, span in enumerate(claim_spans(example.response), 1):
            text = example.response[span.start : span.end]
            is_false = count_characters([span], example.spans).hit > 0
            claims.append(
                replace(example, id=f"{example.id}.{number}", response=text, spans=(), label=is_false)
            )
    return claims


def sample(claims: Sequence[Example], size: int, balance: bool) -> list[Example]:
    """Returns a fixed sample of claims from across the sources. A `size` of 0 takes them all."""
    order = sorted(claims, key=lambda claim: derive_seed("claims", claim.id))
    if balance:
        classes = ([claim for claim in order if claim.label is label] for label in (True, False))
        order = [claim for pair in zip(*classes, strict=False) for claim in pair]
    chosen = {claim.id for claim in order[: size or None]}
    return [claim for claim in claims if claim.id in chosen]
