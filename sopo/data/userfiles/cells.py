"""Opens the lists, records and documents that programs print into a cell or a string."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import filterfalse
from typing import Any

import jmespath

from sopo.core.files import JsonObject

_STRING = re.compile(r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\"""", re.DOTALL)
_STRINGS = re.compile(rf"\[\s*+(?:(?:{_STRING.pattern})[\s,]*+)*+\]", re.DOTALL)
_UNREADABLE = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)
# How LangChain and LlamaIndex print their documents.
_PRINTED = re.compile(r"\s*\[?\s*(?:(?:Document|NodeWithScore|TextNode)\(|page_content=)")
_ARGUMENT = re.compile(rf"(\b(?:page_content|text|content)=)?({_STRING.pattern})", re.DOTALL)
_PRINTED_MESSAGE = re.compile(rf"\b(Human|AI|System)Message\(content=({_STRING.pattern})", re.DOTALL)
_FILE_NAME = re.compile(r".*\.[a-z]{2,4}|[!-~]*", re.IGNORECASE)  # or an address or id
_TEXT_KEYS = ("text", "content", "passage", "chunk", "snippet", "document")
# The fields of a document that say where it was found, and nothing that an answer could rest on.
_BOOKKEEPING = re.compile(
    r"(\w+_)?(id|score|rank|index|distance|similarity|ur[il]|path)|[a-z]+Id|source|metadata|type|page"
)


def plain(name: str) -> str:
    """Strips case and punctuation, so that `actual_output` and `Actual Output` are one name."""
    return re.sub(r"[\W_]", "", name.casefold())


plain_name = lru_cache(maxsize=1000)(plain)  # for names that come again in every row


def search(path: str, row: Any) -> Any:
    """Follows a JMESPath. A row of another form has no value there, and nor has a faulty path."""
    try:
        return jmespath.search(path, row)
    except (ValueError, TypeError, RecursionError):
        return None


def decode_cell(cell: Any) -> Any:
    """Reads a list or record as JSON, Python or numpy print it. Any other text stays as it is."""
    text = cell.strip() if isinstance(cell, str) else ""
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return cell
    with suppress(*_UNREADABLE):
        return json.loads(text)
    with suppress(*_UNREADABLE), warnings.catch_warnings(action="ignore"):
        # numpy prints no commas between a list's items, and Python would join such strings into one.
        if _STRINGS.fullmatch(text):
            return [ast.literal_eval(string) for string in _STRING.findall(text)]
        return json.loads(json.dumps(ast.literal_eval(text.replace("}\n {", "}, {"))))
    return cell


def decode_json(value: Any) -> Any:
    """Reads a value that a tracer stored as a string of JSON, or as JSON of such a string."""
    for _ in range(2):
        if isinstance(value, str) and value.lstrip().startswith(('"', "{", "[", "null")):
            with suppress(ValueError, RecursionError):
                value = json.loads(value)
    return value


def strings_in(value: Any) -> Iterator[str]:
    """Yields every string in a value, in order, without the space around it. Printed records are opened."""
    waiting = [value]
    while waiting:
        item = decode_cell(waiting.pop())
        if isinstance(item, str):
            yield item.strip()
        elif isinstance(item, dict):
            waiting += reversed(item.values())
        elif isinstance(item, list):
            waiting += reversed(item)


def open_documents(context: Any) -> Any:
    """Replaces each document of a context by its text. Any other passage or record stays whole."""
    if _is_address(context):
        return []
    if isinstance(context, str):
        return _printed_texts(context) or context
    if not isinstance(context, list | tuple):
        return context
    passages: list[Any] = []
    for item in filterfalse(_is_address, context):
        if isinstance(item, str):
            passages += _printed_texts(item) or [item]
        elif isinstance(item, dict) and (text := document_text(item)) is not None:
            passages.append(text)
        else:
            passages.append(item)
    return passages


def document_text(record: JsonObject) -> str | None:
    """Returns the text of a retrieved document, or None for a record whose other fields matter too."""
    if record.get("lc") and isinstance(record.get("kwargs"), dict):  # as LangChain stores its objects
        record = record["kwargs"]
    for key in ("page_content", "pageContent"):
        if isinstance(record.get(key), str):
            return str(record[key])
    if record.get("type") not in (None, "Document", "document"):
        return None
    keys = [key for key in record if not _BOOKKEEPING.fullmatch(str(key))]
    if len(keys) == 1 and keys[0] in _TEXT_KEYS and isinstance(record[keys[0]], str):
        return str(record[keys[0]])
    return None


def holds_text(source: Any) -> bool:
    """Tells whether a cited source has a passage, and not only a title, a file's name or an address."""
    if isinstance(source, dict):
        has_passage = any(source.get(key) for key in (*_TEXT_KEYS, "excerpt", "quote"))
        return has_passage or bool(document_text(source))
    return isinstance(source, str) and not _FILE_NAME.fullmatch(source.strip())


def printed_messages(text: str) -> list[JsonObject]:
    """Returns the messages in a print such as `[HumanMessage(content='...')]`."""
    with suppress(*_UNREADABLE), warnings.catch_warnings(action="ignore"):
        found = _PRINTED_MESSAGE.findall(text)
        return [{"role": role, "content": ast.literal_eval(string)} for role, string in found]
    return []


def is_reference(record: Any) -> bool:
    """Tells whether a record has a document's id and score, but not its text."""
    return isinstance(record, dict) and record.keys() == {"id", "score"}


def _is_address(passage: Any) -> bool:
    """Tells whether a passage only says where its text is, as promptfoo and MLflow allow."""
    if isinstance(passage, dict):
        return [key for key, value in passage.items() if value is not None] == ["doc_uri"]
    return isinstance(passage, str) and bool(re.fullmatch(r"file://\S+", passage))


def _printed_texts(text: str) -> list[str]:
    """Returns the texts in a print such as `[Document(page_content='...')]`, or none if it is cut off."""
    if not (_PRINTED.match(text) and text.rstrip().endswith((")", "]", "}", "'"))):
        return []
    with suppress(*_UNREADABLE), warnings.catch_warnings(action="ignore"):
        return [ast.literal_eval(string) for name, string in _ARGUMENT.findall(text) if name]
    return []
