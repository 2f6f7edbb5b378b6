"""`Detector`, the Python interface for checking responses."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from itertools import chain, islice
from typing import Any, Literal

from sopo.config import DEFAULT_DETECTOR, Precision
from sopo.core.concurrency import result_of, start_on
from sopo.core.detection import Detection
from sopo.core.errors import InputError
from sopo.data.fields import DEFAULT_LIMITS, Limits
from sopo.detect.checker import Checker, CheckOptions, default_temperature
from sopo.detect.inputs import Turn, read_turns, refusal, refuse_options, row_verdict
from sopo.models.batcher import CLIENT
from sopo.models.kinds import recognise_function
from sopo.models.loop import answer_rows
from sopo.models.predictors.function import Function

Context = str | Sequence[Any] | Mapping[str, Any]
Row = Mapping[str, Any]
Conversation = Sequence[Mapping[str, Any]] | Row


class Detector:
    """Finds the parts of a response that its context does not support. See docs/detection.md.

    `model` is a folder, a Hugging Face id, `word-overlap`, a function, or the name that `base_url` serves.
    The default is the tagger that SOPO ships. The other options mean what the flags of `sopo detect` do.

    A row that cannot be checked gets the status `error`. A fault that every row would meet, such as
    a wrong key, raises `SopoError`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Function = DEFAULT_DETECTOR,
        base_url: str | None = None,
        *,
        prompt: str | os.PathLike[str] | None = None,
        samples: int = CheckOptions.samples,
        threshold: float | None = None,
        temperature: float | None = None,
        seed: int | None = None,
        max_tokens: int | None = None,
        window_characters: int | None = None,
        concurrency: int = CheckOptions.concurrency,
        api_key_env: str = CheckOptions.api_key_env,
        timeout: float = CheckOptions.timeout,
        retries: int = CheckOptions.retries,
        headers: Mapping[str, str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        sampler: str = CheckOptions.sampler,
        vllm_args: Mapping[str, Any] | None = None,
        precision: Precision = CheckOptions.precision,
        cache_gb: float | None = CheckOptions.cache_gb,
        max_characters: int = DEFAULT_LIMITS.characters,
        max_passages: int = DEFAULT_LIMITS.passages,
        max_depth: int = DEFAULT_LIMITS.depth,
    ) -> None:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        sampling = {"temperature": temperature, "seed": seed}
        options = CheckOptions(
            model="a function" if callable(model) else os.path.expanduser(model),  # noqa: PTH111 (or a hub id)
            base_url=base_url,
            prompt=None if prompt is None else os.fspath(prompt),
            samples=samples,
            threshold=threshold,
            temperature=default_temperature(samples) if temperature is None else temperature,
            seed=CheckOptions.seed if seed is None else seed,
            chosen=frozenset(name for name, value in sampling.items() if value is not None),
            max_tokens=max_tokens,
            window_characters=window_characters,
            concurrency=concurrency,
            api_key_env=api_key_env,
            timeout=timeout,
            retries=retries,
            headers=dict(headers or {}),
            extra_body=dict(extra_body or {}),
            sampler=sampler,
            vllm_args=dict(vllm_args or {}),
            precision=precision,
            cache_gb=cache_gb,
            limits=Limits(max_characters, max_passages, max_depth),
        )
        function = recognise_function(model, options) if callable(model) else None
        self._checker = Checker(options, model=function)
        self._checker.load()

    def detect(self, context: Context, response: str, question: str | None = None) -> Detection:
        """Check one response. `context` is a passage, a list of passages or a JSON record."""
        row = {"context": context, "response": response, "question": question}
        return self.detect_batch([row])[0]

    def detect_batch(self, rows: Iterable[Row]) -> list[Detection]:
        """Check rows like those of a file, and return one Detection for each, in order, with its `id`.

        A row that holds a chat is clean only if all its turns are. Its Detection is that of its first
        flagged turn, or else of its first failed one, or else of its last, and `turn` says which.
        """
        return _wait_for(self._start_batch(rows))

    def detect_conversation(self, messages: Conversation) -> list[Detection]:
        """Check every assistant turn of a chat, and return a Detection for each, with its `turn`.

        Each is checked against what the model had seen by then: the system prompt, the user's turns,
        passages and tool results. `messages` is a list of messages, or a row that holds one.
        """
        return _wait_for(self._start_conversation(messages))

    async def adetect(self, context: Context, response: str, question: str | None = None) -> Detection:
        """The async form of `detect`."""
        row = {"context": context, "response": response, "question": question}
        return (await self.adetect_batch([row]))[0]

    async def adetect_batch(self, rows: Iterable[Row]) -> list[Detection]:
        """The async form of `detect_batch`."""
        return await result_of(self._start_batch(rows))

    async def adetect_conversation(self, messages: Conversation) -> list[Detection]:
        """The async form of `detect_conversation`."""
        return await result_of(self._start_conversation(messages))

    def _start_batch(self, rows: Iterable[Row]) -> Future[list[Detection]]:
        given = list(rows)
        if not all(isinstance(row, Mapping) for row in given):
            raise InputError("each row must be a dict with `context`, `response` and optionally `question`")
        if given and given[0].keys() == {"role", "content"}:
            raise InputError("these are the messages of a chat; pass them to `detect_conversation`")
        for number, row in enumerate(given, 1):
            refuse_options(row, f"row {number}")
        limits = self._checker.options.limits
        turns_by_row = (read_turns(row, f"row {number}", limits) for number, row in enumerate(given, 1))
        return start_on(_thread_of(self._checker), _check_rows(self._checker, turns_by_row))

    def _start_conversation(self, messages: Conversation) -> Future[list[Detection]]:
        if isinstance(messages, Mapping):
            refuse_options(messages, "the conversation")
        elif not isinstance(messages, list | tuple):
            raise InputError("a conversation must be a list of messages, or a dict that holds one")

        def turns() -> Iterator[Turn]:
            yield from read_turns(messages, "the conversation", self._checker.options.limits)

        return start_checking(self._checker, turns())


def start_checking(checker: Checker, turns: Iterable[Turn]) -> Future[list[Detection]]:
    """Start to check these turns, and return the future of a Detection for each, in order.

    The work runs on a thread that all callers share, so they share the model's batches too, and no
    caller's event loop stalls. A generator of turns is also read there.
    """
    return start_on(_thread_of(checker), _check_all(checker, turns))


def _thread_of(checker: Checker) -> Literal["network", "model"]:
    return "network" if checker.options.base_url else "model"


async def _check_rows(checker: Checker, turns_by_row: Iterable[list[Turn]]) -> list[Detection]:
    """Check every turn, and return one Detection for each row."""
    rows = list(turns_by_row)
    detections = iter(await _check_all(checker, chain.from_iterable(rows)))
    return [row_verdict(turns, list(islice(detections, len(turns)))) for turns in rows]


async def _check_all(checker: Checker, turns: Iterable[Turn]) -> list[Detection]:
    results: dict[int, Detection] = {}

    async def ask(numbered: tuple[int, Turn]) -> Detection:
        _, turn = numbered
        if isinstance(turn.example, InputError):
            return refusal(turn.example)
        return await checker.check(turn.example)

    def keep(numbered: tuple[int, Turn], found: Detection, _seconds: float) -> None:
        number, turn = numbered
        results[number] = replace(found, id=turn.id, turn=turn.turn)

    CLIENT.set(object())  # an encoder serves its clients in turn, and this call is one of them
    groups = ([numbered] for numbered in enumerate(turns))
    await answer_rows(groups, ask, keep, checker.options.concurrency)
    return [results[number] for number in range(len(results))]


def _wait_for(future: Future[list[Detection]]) -> list[Detection]:
    try:
        return future.result()
    finally:
        future.cancel()  # stops the work after Ctrl-C
