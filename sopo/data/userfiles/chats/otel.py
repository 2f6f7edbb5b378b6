"""Gives the attributes of an OpenTelemetry span one nested form, however they were exported."""

from typing import Any

from sopo.core.files import JsonObject
from sopo.data.userfiles.cells import decode_cell

# OpenInference puts one of these words before each field of a list's item, as in `message.role`.
_ITEM_NAMES = ("message", "message_content", "tool_call", "document")


def unfold_span(row: JsonObject) -> JsonObject:
    """Turns dotted names into nested records, and numbered ones, such as `prompt.0.role`, into lists."""
    flat: JsonObject = {}
    for name, cell in row.items():
        value = decode_cell(cell)
        if name == "attributes" or (name == "tags" and "spanID" in row):  # Jaeger calls them tags
            flat |= {f"attributes.{key}": inner for key, inner in _pairs(value).items()}
        else:
            flat[name] = value
    return {name: _with_lists(value) for name, value in _nested(flat).items()}


def _pairs(attributes: Any) -> JsonObject:
    """Reads a record, or OTLP's list of keys and values."""
    if isinstance(attributes, dict):
        return attributes
    items = attributes if isinstance(attributes, list) else []
    return {str(item.get("key")): _untyped(item.get("value")) for item in items if isinstance(item, dict)}


def _untyped(value: Any) -> Any:
    """Removes the types that OTLP wraps around a value, as in `{"stringValue": "a"}`."""
    if not isinstance(value, dict):
        return value
    if len(value) != 1:
        return None
    ((kind, inner),) = value.items()
    items = inner.get("values") if isinstance(inner, dict) else None
    if kind == "arrayValue":
        return [_untyped(item) for item in items] if isinstance(items, list) else []
    return _pairs(items) if kind == "kvlistValue" else inner


def _nested(flat: JsonObject) -> JsonObject:
    nested: JsonObject = {}
    own: dict[int, JsonObject] = {}  # the records made here, by identity; those of the row must not change
    for name, value in flat.items():
        if value is None or value == "" or value != value:  # a data frame fills a missing value with NaN
            continue
        *parents, last = name.split(".")
        record = nested
        for parent in parents:
            inner = record.get(parent)
            if id(inner) not in own:
                record[parent] = dict(inner) if isinstance(inner, dict) else {}
                own[id(record[parent])] = record[parent]
            record = record[parent]
        if isinstance(value, dict) and isinstance(record.get(last), dict):
            record[last] = value | record[last]
        else:
            record.setdefault(last, value)
    return nested


def _with_lists(value: Any) -> Any:
    if isinstance(value, list):
        return [_unwrapped(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "0" in value and all(key.isdecimal() and len(key) < 10 for key in value):
        return [_unwrapped(value[key]) for key in sorted(value, key=int)]
    return {key: _with_lists(inner) for key, inner in value.items()}


def _unwrapped(item: Any) -> Any:
    if isinstance(item, dict) and len({key.partition(".")[0] for key in item}) == 1:
        record = _nested(item)
        for name in _ITEM_NAMES:
            if isinstance(record.get(name), dict):
                return _with_lists(record[name])
    return _with_lists(item)
