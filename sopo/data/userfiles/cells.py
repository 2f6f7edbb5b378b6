"""Lists and records that were printed into a cell."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_STRING = re.compile(r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\"""", re.DOTALL)
_STRINGS = re.compile(rf"\[\s*+(?:(?:{_STRING.pattern})[\s,]*+)*+\]", re.DOTALL)
_UNREADABLE = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)


def decode_cell(cell: Any) -> Any:
    """As JSON, Python or numpy print them. Any other text, such as a Markdown table, stays whole."""
    text = cell.strip() if isinstance(cell, str) else ""
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return cell
    with suppress(*_UNREADABLE):
        return json.loads(text)
    with suppress(*_UNREADABLE), warnings.catch_warnings(action="ignore"):
        if _STRINGS.fullmatch(text):  # numpy prints no commas, and Python would join its strings
            return list(map(ast.literal_eval, _STRING.findall(text)))
        return json.loads(json.dumps(ast.literal_eval(text)))
    return cell


def strings_in(value: Any) -> Iterator[str]:
    """Every string in a value, in order, without the space around it. Printed records are opened."""
    waiting = [value]
    while waiting:
        item = decode_cell(waiting.pop())
        if isinstance(item, str):
            yield item.strip()
        elif isinstance(item, dict | list):
            waiting += reversed(item.values() if isinstance(item, dict) else item)
