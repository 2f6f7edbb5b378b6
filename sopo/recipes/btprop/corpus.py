"""Pages of evidence, searched by BM25."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import bm25s
import numpy as np

from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import read_text
from sopo.core.store import Store, json_hash
from sopo.core.verdicts import judged_spans
from sopo.data.fields import read_string
from sopo.data.folders import visible_files
from sopo.data.labelled import source_of
from sopo.data.userfiles.record import FileOptions
from sopo.data.userfiles.table import UserTable

_ALIASES = {"id": ("id",), "title": ("title",), "text": ("text", "contents", "content", "page_content")}
_PAGES = (".txt", ".md", ".markdown", ".rst")
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp")  # Pictures beside the pages are ignored.
_PAGES_A_SENTENCE = 2
# A kana or Han character is a token by itself.
_TOKEN = r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+"


class Corpus:
    def __init__(self, pages: Mapping[str, str]) -> None:
        """`pages` has texts by id."""
        self.pages, self._ids, self._index = pages, list(pages), bm25s.BM25()
        tokens = _tokens(list(pages.values()))
        if not any(tokens):
            raise InputError("the corpus holds no words to search")
        self._index.index(tokens, show_progress=False)
        self._found = Store()  # A job reads its log several times, and searches for each row only once.

    def search(self, query: str, count: int, excluded: Collection[str] = ()) -> list[str]:
        """Returns the ids of the best `count` pages that share a word with the query and are not excluded."""
        (tokens,) = _tokens([query])
        return [page for page in self._best(tokens, count + len(excluded)) if page not in excluded][:count]

    def context_for(self, response: str, question: str | None) -> list[str]:
        """Returns the texts of the best pages for each sentence of a response, without repeats."""
        key = json_hash([response, question])
        record = self._found.get(key)
        if record is None:
            queries = [f"{question or ''} {response[start:end]}" for start, end in judged_spans(response)]
            pages = [page for tokens in _tokens(queries) for page in self._best(tokens, _PAGES_A_SENTENCE)]
            record = {"key": key, "pages": list(dict.fromkeys(pages))}
            self._found.remember(record)
        return [self.pages[page] for page in record["pages"]]

    def _best(self, tokens: list[str], count: int) -> list[str]:
        """Returns the ids of the best pages for these words. Of two equal pages, the earlier comes first."""
        if not (tokens and count):
            return []
        scores = self._index.get_scores(tokens)
        count = min(count, len(scores))
        lowest_kept = np.partition(scores, -count)[-count]  # Sorting every page would take far longer.
        matches = np.flatnonzero((scores > 0) & (scores >= lowest_kept))
        return [self._ids[index] for index in matches[np.argsort(-scores[matches], kind="stable")][:count]]


def _tokens(texts: list[str]) -> list[list[str]]:
    return list(bm25s.tokenize(texts, token_pattern=_TOKEN, return_ids=False, show_progress=False))


def read_pages(path: Path) -> dict[str, str]:
    if path.is_dir():
        return _read_folder(path)
    table, pages = UserTable(path, FileOptions(given_by="nothing"), _ALIASES), dict[str, str]()
    table.columns.require("text")
    for number, record in enumerate(table.whole_rows(), 1):
        key, text = table.get(record, "text")
        title = str(table.get(record, "title")[1] or "")
        name = table.id_of(record) or title or str(number)
        if name in pages:
            raise InputError(f"{record.place}: an earlier page is also called {name}; give each page an `id`")
        pages[name] = "\n".join(filter(None, [title, read_string(text, key, record.place)]))
    return pages


def _read_folder(folder: Path) -> dict[str, str]:
    """Reads each visible file as a page. It refuses other formats, since claims on them would be flagged."""
    files = [file for file in visible_files(folder) if file.suffix.lower() not in _PICTURES]
    if others := [str(file.relative_to(folder)) for file in files if file.suffix.lower() not in _PAGES]:
        raise InputError(
            f"{folder}: only {', '.join(_PAGES)} files can be pages; "
            f"convert or move the others ({len(others):,}): {', '.join(others):.200}"
        )
    if not files:
        raise InputError(f"{folder} holds no {', '.join(_PAGES)} files")
    return {file.relative_to(folder).as_posix(): read_text(file) for file in files}


def context_pages(examples: Iterable[Example], whole: bool) -> dict[str, str]:
    """Returns the examples' contexts as pages. Unless they stay `whole`, they are divided at blank lines."""
    texts = [example.context for example in examples]
    if not whole:
        texts = [passage for text in texts for passage in re.split(r"\n\s*\n", text)]
    return {source_of(text): text for text in map(str.strip, texts) if text}
