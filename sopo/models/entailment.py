"""An entailment model, such as facebook/bart-large-mnli."""

import asyncio
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from sopo.config import Precision
from sopo.core.chat import TooLong
from sopo.core.errors import InputError, SopoError
from sopo.engines.devices import device, dtype_of
from sopo.engines.loading import load_model_config, loading

_MOST_PADDING = 1.2  # a batch's longest row over its shortest


class Verdict(NamedTuple):
    """Probabilities that a premise entails a hypothesis, and that it contradicts it."""

    entailment: float
    contradiction: float

    @property
    def entails(self) -> bool:
        return self.entailment > 0.5

    @property
    def contradicts(self) -> bool:
        return self.contradiction > 0.5 and not self.entails


@dataclass(frozen=True)
class _Job:
    inputs: dict[str, list[int]]
    result: asyncio.Future[list[float]]

    def __len__(self) -> int:
        return len(self.inputs["input_ids"])


class Classifier:
    def __init__(self, name: str, precision: Precision, batch_size: int) -> None:
        config = load_model_config(name)
        self._name, self._batch_size, self._columns = name, batch_size, _columns(name, config)
        with loading(name):
            # A spelled-out separator must stay text.
            self._tokenizer = AutoTokenizer.from_pretrained(name, split_special_tokens=True)
            model = AutoModelForSequenceClassification.from_pretrained(name, dtype=dtype_of(precision))
        self._model = model.to(device()).eval()
        self._window = min(self._tokenizer.model_max_length, getattr(config, "max_position_embeddings", 512))
        self._waiting: list[_Job] = []

    async def judge(self, premise: str, hypothesis: str) -> Verdict:
        """A long premise is read in overlapping windows, and each probability is their highest."""
        loop = asyncio.get_running_loop()
        jobs = [_Job(inputs, loop.create_future()) for inputs in self._windows(premise, hypothesis)]
        self._waiting += jobs
        try:
            await asyncio.sleep(0)  # other callers join the batch
            while not all(job.result.done() for job in jobs):
                self._run_batch()
                await asyncio.sleep(0)
        finally:
            for job in jobs:
                job.result.cancel()
        return Verdict(*map(max, zip(*(job.result.result() for job in jobs), strict=True)))

    def _windows(self, premise: str, hypothesis: str) -> list[dict[str, list[int]]]:
        size = len(self._tokenizer(hypothesis, verbose=False)["input_ids"])
        if size > self._window // 2:
            raise TooLong(f"a statement has {size:,} tokens, and {self._name} takes {self._window // 2:,}")
        encoded = self._tokenizer(
            [premise],
            [hypothesis],
            truncation="only_first",
            max_length=self._window,
            stride=self._window // 8,
            return_overflowing_tokens=True,
        )
        names = [name for name in self._tokenizer.model_input_names if name in encoded]
        return [{name: encoded[name][index] for name in names} for index in range(len(encoded["input_ids"]))]

    def _run_batch(self) -> None:
        self._waiting = [job for job in self._waiting if not job.result.done()]
        least = len(self._waiting[0]) / _MOST_PADDING**0.5
        jobs = [job for job in self._waiting if least <= len(job) <= least * _MOST_PADDING][
            : self._batch_size
        ]
        batch = self._tokenizer.pad([job.inputs for job in jobs], return_tensors="pt").to(self._model.device)
        with torch.inference_mode():
            probabilities = self._model(**batch).logits.float().softmax(-1)[:, self._columns]
        if probabilities.isnan().any():
            raise SopoError(f"the logits of {self._name} are not finite")
        for job, row in zip(jobs, probabilities.tolist(), strict=True):
            job.result.set_result(row)


def _columns(name: str, config: Any) -> list[int]:
    labels = {str(label).lower(): int(index) for index, label in config.id2label.items()}
    if not labels.keys() >= set(Verdict._fields):
        raise InputError(
            f"{name} has the labels {', '.join(labels):.100}, not entailment and contradiction; "
            "a chat model needs the backend local or openai"
        )
    return [labels[label] for label in Verdict._fields]
