"""An entailment model, such as facebook/bart-large-mnli."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForSequenceClassification

from sopo.config import Precision
from sopo.core.chat import TooLong
from sopo.core.errors import InputError, SopoError
from sopo.engines.deberta import can_read, sequence_logits
from sopo.engines.devices import device, dtype_of
from sopo.engines.loading import encoder_window, load_model_config, load_text_tokenizer, loading
from sopo.models.batcher import Batcher


class Verdict(NamedTuple):
    """Probabilities that a premise entails a hypothesis, and that it contradicts it."""

    entailment: float
    contradiction: float = 0.0

    @property
    def entails(self) -> bool:
        return self.entailment > 0.5

    @property
    def contradicts(self) -> bool:
        return self.contradiction > 0.5 and not self.entails


class Classifier:
    """Runs an entailment model, in batches that concurrent callers share."""

    def __init__(
        self, name: str, precision: Precision, batch_size: int, needs_contradiction: bool = True
    ) -> None:
        config = load_model_config(name)
        labels = ["entailment", "contradiction"] if needs_contradiction else ["entailment"]
        self._name = name
        self._columns = _columns(name, config, labels)
        with loading(name):
            self._tokenizer = load_text_tokenizer(name)
            model = AutoModelForSequenceClassification.from_pretrained(name, dtype=dtype_of(precision))
        self._model = model.to(device()).eval()
        self._window = encoder_window(config, self._tokenizer)
        self._read = Batcher(self._run_batch, lambda row: len(row["input_ids"]), lambda _: batch_size)

    async def judge(self, premise: str, hypothesis: str) -> Verdict:
        """Judge a pair. A long premise is read in windows, and each probability is the highest of them."""
        windows = await self._read(self._windows(premise, hypothesis))
        by_label = zip(*windows, strict=True)
        return Verdict(*(max(probabilities) for probabilities in by_label))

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

    def _run_batch(self, rows: list[dict[str, list[int]]]) -> list[list[float]]:
        with torch.inference_mode():
            probabilities = self._logits(rows).float().softmax(-1)[:, self._columns]
        if probabilities.isnan().any():
            raise SopoError(f"the logits of {self._name} are not finite")
        return [row.tolist() for row in probabilities]

    def _logits(self, rows: list[dict[str, list[int]]]) -> torch.Tensor:
        model = self._model
        if model.device.type == "cpu" and can_read(model.config) and not model.config.type_vocab_size:
            return sequence_logits(model, [row["input_ids"] for row in rows])
        logits: torch.Tensor = model(**self._tokenizer.pad(rows, return_tensors="pt").to(model.device)).logits
        return logits


def _columns(name: str, config: Any, wanted: Sequence[str]) -> list[int]:
    """Return the place of each wanted label among the model's outputs."""
    labels = {str(label).lower(): int(index) for index, label in config.id2label.items()}
    if not labels.keys() >= set(wanted):
        raise InputError(
            f"{name} has the labels {', '.join(labels):.100}, not entailment and contradiction; "
            "a chat model needs the backend local or openai"
        )
    return [labels[label] for label in wanted]
