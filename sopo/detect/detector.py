"""The Python API."""

import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sopo.config import DEFAULT_DETECTOR, Precision
from sopo.core.concurrency import map_at_once, result_of, start_on
from sopo.core.detection import Detection
from sopo.core.errors import InputError
from sopo.data.fields import DEFAULT_LIMITS, Limits
from sopo.detect.checker import Checker, CheckOptions, default_temperature
from sopo.detect.inputs import open_row, refusal, refuse_options, to_example
from sopo.models.batcher import CLIENT
from sopo.models.kinds import recognise_function
from sopo.models.predictors.function import Function

Context = str | Sequence[Any] | Mapping[str, Any]


class Detector:
    """Finds the parts of a response that its context does not support. See docs/detection.md.

    `model` is a folder, a Hugging Face id, `word-overlap`, a function, or the name that `base_url` serves.
    Without one, it is the tagger that SOPO ships.
    A row that cannot be checked gets the status `error`. A fault that every row would meet, such as
    a wrong key, raises `SopoError`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Function = DEFAULT_DETECTOR,
        base_url: str | None = None,
        *,
        prompt: str | os.PathLike[str] | None = None,
        samples: int = 1,
        threshold: float | None = None,
        temperature: float | None = None,
        seed: int | None = None,
        max_tokens: int | None = None,
        window_characters: int | None = None,
        concurrency: int = 32,
        api_key_env: str = "",
        timeout: float = 600.0,
        retries: int = 4,
        headers: Mapping[str, str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        sampler: str = "transformers",
        vllm_args: Mapping[str, Any] | None = None,
        precision: Precision = "auto",
        cache_gb: float = 8.0,
        max_characters: int = DEFAULT_LIMITS.characters,
        max_passages: int = DEFAULT_LIMITS.passages,
        max_depth: int = DEFAULT_LIMITS.depth,
    ) -> None:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        drawing = {"temperature": temperature, "seed": seed}
        options = CheckOptions(
            model="a function" if callable(model) else os.path.expanduser(model),  # noqa: PTH111 (or a hub id)
            base_url=base_url,
            prompt=None if prompt is None else os.fspath(prompt),
            samples=samples,
            threshold=threshold,
            temperature=default_temperature(samples) if temperature is None else temperature,
            seed=CheckOptions.seed if seed is None else seed,
            chosen=frozenset(name for name, value in drawing.items() if value is not None),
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
        self._checker = Checker(
            options, detector=recognise_function(model, options) if callable(model) else None
        )
        self._checker.load()

    def detect(self, context: Context, response: str, question: str | None = None) -> Detection:
        """`context` is a passage, a list of passages or a JSON record."""
        return self.detect_batch([{"context": context, "response": response, "question": question}])[0]

    def detect_batch(self, rows: Iterable[Mapping[str, Any]]) -> list[Detection]:
        """Rows are read as a file's are. The results are in order, each with its row's `id`."""
        future = start_checking(self._checker, rows)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C

    async def adetect(self, context: Context, response: str, question: str | None = None) -> Detection:
        row = {"context": context, "response": response, "question": question}
        return (await self.adetect_batch([row]))[0]

    async def adetect_batch(self, rows: Iterable[Mapping[str, Any]]) -> list[Detection]:
        return await result_of(start_checking(self._checker, rows))


def start_checking(checker: Checker, rows: Iterable[Mapping[str, Any]]) -> Future[list[Detection]]:
    """On its own thread, so that all callers share the model's batches and no caller's loop stalls."""
    given = list(rows)
    if not all(isinstance(row, Mapping) for row in given):
        raise InputError("each row must be a dict with `context`, `response` and optionally `question`")
    for number, row in enumerate(given, 1):
        refuse_options(row, f"row {number}")
    return start_on("network" if checker.options.base_url else "model", _check_all(checker, given))


async def _check_all(checker: Checker, rows: Sequence[Mapping[str, Any]]) -> list[Detection]:
    async def check(index: int) -> Detection:
        name = rows[index].get("id")
        try:
            file = open_row(rows[index], f"row {index + 1}", checker.options.limits)
            (record,) = file
            with suppress(InputError):  # a caller's id may be of any type
                name = file.id_of(record)
            example = to_example(file, record)
        except InputError as error:
            found = refusal(error)
        else:
            found = await checker.check(example)
        return replace(found, id=None if name is None else str(name))

    CLIENT.set(object())
    return await map_at_once(check, range(len(rows)), checker.options.concurrency)
