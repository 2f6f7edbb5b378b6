"""A Python function as a detector."""

import inspect
from collections.abc import Awaitable, Callable, Sequence

from sopo.core.answer import without_placeholders
from sopo.core.concurrency import result_of, start_on
from sopo.core.detection import DetectedSpan, Detection, failed, of_quotes
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.locate import locate
from sopo.core.spans import merge
from sopo.data.fields import read_spans

Flags = Sequence[str] | Sequence[tuple[int, int]]
Function = Callable[[Example], Flags | Awaitable[Flags]]


class FunctionPredictor:
    def __init__(self, function: Function) -> None:
        self._function = function

    async def predict(self, example: Example, seed: int, group: str = "") -> Detection:
        # Each function has its own thread, so it need not be thread-safe, and may call another Detector.
        return await result_of(start_on(f"function-{id(self._function)}", self._call(example)))

    async def _call(self, example: Example) -> Detection:
        try:
            flags = self._function(example)
            if inspect.isawaitable(flags):
                flags = await flags
        except (Exception, SystemExit) as error:
            return failed("request", f"{type(error).__name__}: {error}")
        try:
            return _read(flags, example.response)
        except InputError as error:
            return failed("unparsable", error)


def _read(flags: object, response: str) -> Detection:
    """Return the verdict for a function's result, which is a list of quotes or of offsets."""
    if not isinstance(flags, list | tuple):
        raise InputError(f"the function must return a list of quotes or of (start, end), not {flags!r:.40}")
    if all(isinstance(flag, str) for flag in flags):
        return of_quotes(response, locate(response, without_placeholders(flags, response)))
    pairs = [list(flag) if isinstance(flag, tuple) else flag for flag in flags]
    spans = merge(read_spans(pairs, response, "the function's result"))
    detected = tuple(DetectedSpan(start, end, response[start:end]) for start, end in spans)
    return Detection(status="hallucinated", spans=detected)
