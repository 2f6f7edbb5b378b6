"""Divides a context that is too long."""

SMALLEST = 100  # characters; if so little does not fit, the context is not what is too long
_OVERLAP = 1000  # characters at most
_BREAKS = ("\n\n", "\n", ". ", "\u3002", " ")


def halves(context: str) -> tuple[str, str]:
    """They overlap, so that a sentence in the middle is whole in one of them."""
    middle, reach = len(context) // 2, min(len(context) // 10, _OVERLAP)
    end = _break_between(context, middle + reach // 2, middle + reach)
    start = _break_between(context, middle - reach, middle - reach // 2)
    return context[:end], context[start:]


def _break_between(text: str, low: int, high: int) -> int:
    found = ((text.find(mark, low, high), len(mark)) for mark in _BREAKS)
    return next((offset + size for offset, size in found if offset >= 0), (low + high) // 2)
