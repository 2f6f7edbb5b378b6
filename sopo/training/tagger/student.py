"""A token tagger as the student."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from sopo.config import LearnerConfig, LoraConfig, StudentConfig
from sopo.core.errors import InputError
from sopo.core.files import commit, partial_path, remove_folder
from sopo.core.forms import Form
from sopo.core.verdicts import UNTUNED_THRESHOLD
from sopo.engines.devices import has_gpu
from sopo.engines.encoder import Encoder, Weights, has_token_head
from sopo.engines.learning import lora
from sopo.engines.learning.learner import Learner, freeze_layers
from sopo.engines.matmul import use_fastest_products
from sopo.engines.ranks import Ranks
from sopo.eval.trained_on import write_sources
from sopo.models.card import ModelCard, read_card
from sopo.models.predictor import Predictor
from sopo.models.predictors.encoders import TaggerInput, tagger_of
from sopo.models.weights import find_weights
from sopo.training.run.source_files import restore_config, save_tokenizer


def starting_weights(config: StudentConfig) -> Weights:
    """Finds the encoder that training starts from, cut to `student.layers`."""
    found, layers = find_weights(config.model), config.layers
    shape = found.config()
    if not layers or layers >= shape.num_hidden_layers:
        return found
    if found.adapter or has_token_head(shape):
        raise InputError(f"{config.model} is a trained tagger, which cannot be cut; set student.layers to 0")
    if layers < 2:
        raise InputError("a tagger needs student.layers of 2 or more")
    return replace(found, layers=layers)


@dataclass
class TaggerStudent:
    config: StudentConfig
    learner_config: LearnerConfig
    lora_config: LoraConfig
    seed: int
    input: TaggerInput
    ranks: Ranks
    trained_on: Collection[str] = ()  # The hashes of the sources that cannot test it.

    @property
    def form(self) -> Form:
        return self.config.form

    @cached_property
    def _start(self) -> Weights:
        return starting_weights(self.config)

    @property
    def is_reader(self) -> bool:
        return self._start.is_reader

    @property
    def _goes_on_with_adapter(self) -> bool:
        """Whether the starting model's adapter is trained further. One of another shape is merged instead."""
        return self._start.adapter is not None and lora.has_shape(self._start.adapter, self.lora_config)

    def learner(self, model: str | Path) -> Learner:
        """Loads the starting model for training. A tagger has one stage, so `model` is never another."""
        load = self._start.load_base if self._goes_on_with_adapter else self._start.load
        tagger = load(self.config.precision, needs_head=False).requires_grad_(True)
        if not has_gpu():
            use_fastest_products(tagger)
        if self.lora_config.rank:
            lora.add_adapter(tagger, self.lora_config, self.seed, head="classifier")
        if self._goes_on_with_adapter and self._start.adapter:
            lora.load_adapter(tagger, self._start.adapter)
        freeze_layers(tagger, self.learner_config.frozen_layers)
        self.ranks.wait_for_all()  # One may have a slow disk.
        return Learner(tagger, self.learner_config, self.ranks)

    def encoder(self, model: str | Path) -> Encoder:
        weights = self._start if model == self.config.model else find_weights(str(model))
        return Encoder(weights.load(self.config.precision, needs_head=False))

    def saved_predictor(self, model: str | Path) -> Predictor:
        card = read_card(str(model), from_hub=True)
        return tagger_of(self.input, self.encoder(model), card.threshold if card else UNTUNED_THRESHOLD)

    def export(self, learner: Learner, folder: Path, threshold: float = UNTUNED_THRESHOLD) -> None:
        """Writes a plain Hugging Face folder. Under LoRA, its `adapter/` is the same detector, but small."""
        unfinished = partial_path(folder)
        card = ModelCard(
            prompt=self.input.prompt.text,
            thinking=False,
            max_tokens=0,
            answer=self.form.name,
            threshold=threshold,
            reader=self.is_reader,
        )
        self.ranks.first(lambda: remove_folder(unfinished))
        learner.export(unfinished)
        if self.lora_config.rank and (self._goes_on_with_adapter or not self._start.adapter):
            learner.export_adapter(unfinished / "adapter")
            cut = card.model_copy(update={"layers": self._start.layers})
            self.ranks.first(lambda: cut.write(unfinished / "adapter"))
            self.ranks.first(lambda: write_sources(unfinished / "adapter", self.trained_on))

        def finish() -> None:
            save_tokenizer(self._start.tokenizer(), unfinished, self._start.revision)
            restore_config(self._start.base, unfinished, self._start.revision)
            write_sources(unfinished, self.trained_on)
            card.write(unfinished)
            commit(folder)

        self.ranks.first(finish)
