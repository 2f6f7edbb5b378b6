"""Loads and runs a token classifier: a whole one, or a base model under an adapter."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForTokenClassification

from sopo.config import Precision
from sopo.core.errors import InputError, SopoError
from sopo.core.hub import how_to_fetch_base
from sopo.core.span_kinds import READER_LABELS
from sopo.engines.attention import IMPLEMENTATION
from sopo.engines.devices import device, dtype_of, has_gpu
from sopo.engines.encoding import Vocabulary
from sopo.engines.learning import lora
from sopo.engines.loading import encoder_window, load_model_config, load_text_tokenizer, loading, quietly
from sopo.engines.matmul import use_fastest_products
from sopo.engines.tagging import is_packed, token_logits
from sopo.rl.packing import Pack, TrainingRow, tagged_row

_TAGGER_LABELS = ("supported", "unsupported")
_PRIOR = -2.2  # a new head's log-odds: about a tenth of the tokens are unsupported


def has_token_head(config: Any) -> bool:
    return "ForTokenClassification" in str(config.architectures)


@dataclass(frozen=True)
class Weights:
    """Where a tagger comes from."""

    base: str
    layers: int = 0
    revision: str | None = None
    adapter: Path | None = None
    is_reader: bool = False

    @contextmanager
    def fetching(self) -> Iterator[None]:
        """Adds to a failure to load the base model how to get it onto a machine with no network."""
        try:
            with loading(self.base):
                yield
        except InputError as error:
            if not (self.adapter and self.revision):
                raise
            raise InputError(f"{error}\n{how_to_fetch_base(self.base, self.revision)}") from None

    def config(self) -> Any:
        with self.fetching():
            return load_model_config(self.base, self.layers, self.revision)

    def tokenizer(self) -> Any:
        with self.fetching():
            return load_text_tokenizer(self.base, self.revision)

    def vocabulary(self) -> Vocabulary:
        config, tokenizer = self.config(), self.tokenizer()
        if not tokenizer.is_fast:
            raise InputError(f"the tokenizer of {self.base} cannot tell where in a text its tokens are")
        return Vocabulary(tokenizer.backend_tokenizer, encoder_window(config, tokenizer))

    def load_base(self, precision: Precision, needs_head: bool) -> Any:
        """Loads the base model on the CPU. Without `needs_head`, one with no classifier gets a new one."""
        config = self.config()
        has_head = has_token_head(config)
        labels = READER_LABELS if self.is_reader else _TAGGER_LABELS
        if has_head and config.num_labels != len(labels):
            expected = "a reader has three" if self.is_reader else "a tagger has two"
            raise InputError(f"{self.base} has {config.num_labels} labels, and {expected}")
        if not has_head:
            config.id2label = dict(enumerate(labels))
            config.label2id = {name: label for label, name in enumerate(labels)}
        if self.is_reader:
            config.hidden_dropout_prob = config.attention_probs_dropout_prob = 0.0
        with self.fetching(), quietly():
            model, report = AutoModelForTokenClassification.from_pretrained(
                self.base,
                config=config,
                revision=self.revision,
                dtype=dtype_of(precision),
                attn_implementation=IMPLEMENTATION if is_packed(config) else None,
                output_loading_info=True,
                ignore_mismatched_sizes=not has_head,
            )
        has_new_head = not needs_head and not has_head
        lacking = report["missing_keys"]
        if has_new_head:
            lacking = [key for key in lacking if "classifier." not in key]
        if lacking:
            raise InputError(f"{self.base} has no weights for {min(lacking)}")
        if has_new_head:
            torch.nn.init.zeros_(model.classifier.weight)
            torch.nn.init.constant_(model.classifier.bias, _PRIOR - math.log(len(labels) - 1))
            model.classifier.bias.data[0] = 0.0
        return model

    def load(self, precision: Precision, needs_head: bool = True) -> Any:
        """Loads the model on the CPU, with its adapter merged in if it has one."""
        if not self.adapter:
            return self.load_base(precision, needs_head)
        # Merged in bf16, much of a small change would be rounded away.
        model = lora.merge_adapter(self.load_base("fp32", needs_head=False), self.adapter)
        for weight in model.parameters():
            weight.data = weight.data.to(dtype_of(precision))
        return model


class Encoder:
    """The Runner of a token classifier in torch."""

    takes_batches = True

    def __init__(self, model: Any) -> None:
        self.is_on_gpu = has_gpu()
        if not self.is_on_gpu:
            use_fastest_products(model)
        self._model = model.to(device()).eval()

    def adopt(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        self._model.load_state_dict(dict(weights))

    @torch.inference_mode()
    def probabilities(self, rows: Sequence[Sequence[int]]) -> list[list[float]]:
        pack = Pack()
        for ids in rows:
            pack.add(tagged_row(ids, {}))
        return [row.tolist() for row in self._softmax(pack)[:, 1].split(pack.branch_sizes)]

    @torch.inference_mode()
    def distributions(self, rows: Sequence[TrainingRow]) -> list[list[list[float]]]:
        order = sorted(range(len(rows)), key=lambda number: rows[number].ids)  # equal contexts then meet
        pack = Pack()
        for number in order:
            pack.add(rows[number])
        probabilities = self._softmax(pack).cpu()
        paths = dict(zip(order, pack.paths, strict=True))
        return [
            probabilities[[paths[number][at - 1] for at in row.trained]].tolist()
            for number, row in enumerate(rows)
        ]

    def _softmax(self, pack: Pack) -> Tensor:
        logits = token_logits(self._model, pack)
        if not logits.isfinite().all():
            raise SopoError(f"the logits of {self._model.name_or_path} are not finite")
        return logits.softmax(-1)
