"""The student as a run sees it: how to load it, evaluate it and save it."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import torch

from sopo.config import Config, Precision, SamplerConfig
from sopo.core.files import commit, partial_path, remove_folder
from sopo.core.forms import Form
from sopo.core.prompts import Prompt
from sopo.core.seeds import digest
from sopo.core.verdicts import UNTUNED_THRESHOLD
from sopo.engines.devices import device
from sopo.engines.learning.learner import Learner, load_learner
from sopo.engines.learning.policy import Policy
from sopo.engines.loading import load_model, load_model_config, model_source, save_cut_model
from sopo.engines.ranks import Ranks
from sopo.engines.sampling.sampler import TransformersSampler
from sopo.engines.sampling.vllm_engine import VllmSampler
from sopo.engines.sampling.vllm_servers import ServerSampler
from sopo.eval.trained_on import write_sources
from sopo.models.card import ModelCard, read_card, saved_threshold
from sopo.models.local_chat import LocalChat
from sopo.models.predictor import Predictor
from sopo.models.predictors.quotes import QuotePredictor
from sopo.models.predictors.verdicts import VerdictPredictor
from sopo.rl.render import Renderer
from sopo.rl.sampling import PolicySampler, Sampler
from sopo.training.run.source_files import restore_config, save_tokenizer

_engines: dict[str, VllmSampler] = {}  # An engine lasts as long as its process, so later runs take it over.


class Trainee(Protocol):
    """What the supervised loop and scoring need of a student, be it a language model or a tagger."""

    ranks: Ranks

    @property
    def form(self) -> Form: ...
    def learner(self, model: str | Path) -> Learner: ...
    def saved_predictor(self, model: str | Path) -> Predictor: ...
    def export(self, learner: Learner, folder: Path, threshold: float = UNTUNED_THRESHOLD) -> None: ...


@dataclass
class Student:
    """A language model as the student. It opens any of the run's models as a learner, sampler or detector."""

    _config: Config
    prompt: Prompt | None  # A model that is no detector has none.
    renderer: Renderer
    ranks: Ranks
    sync_folder: Path | None = None  # Where weights wait for vLLM servers.
    trained_on: Collection[str] = ()  # The hashes of the sources that cannot test it.
    _vllm: VllmSampler | ServerSampler | None = None  # It is slow to start, so all stages share it.

    @property
    def form(self) -> Form:
        return self._config.student.form

    def untrained(self, folder: Path) -> str | Path:
        """Returns the model that training starts from. If it is cut to fewer layers, `folder` keeps it."""
        settings = self._config.student

        def cut() -> None:
            if not folder.exists():
                save_cut_model(settings.model, settings.layers, partial_path(folder))
                self.finish_export(folder)

        if not settings.layers:
            return model_source(settings.model)
        self.ranks.first(cut)
        return folder

    def learner(self, model: str | Path) -> Learner:
        config = self._config
        self.free_device()
        return load_learner(
            model, config.student.precision, config.learner, self.ranks, config.lora, config.seed
        )

    def frozen_policy(self, model: str | Path) -> Policy:
        """Loads a model that is not trained, as the reference of a KL penalty or of DPO."""
        return Policy(load_model(model, self._config.student.precision).to(device()).requires_grad_(False))

    def sampler(self, model: str | Path) -> PolicySampler:
        precision, settings = self._config.student.precision, self._config.sampler
        if settings.backend == "transformers":
            return TransformersSampler(model, precision, settings)
        if self._vllm is None and settings.backend == "vllm":
            self._vllm = _engine_for(model, precision, settings, self.ranks)
        elif self._vllm is None:
            assert self.sync_folder
            self._vllm = ServerSampler(
                self._config.sampler,
                self.sync_folder,
                self.ranks,
                model=self._config.student.model,
                uses_lora=bool(self._config.lora.rank),
            )
        self._vllm.load_folder(model)
        return self._vllm

    def free_device(self) -> None:
        rest_engines()
        torch.cuda.empty_cache()

    def close(self) -> None:
        if self._vllm:
            self._vllm.close()

    def predictor(self, sampler: Sampler, threshold: float = UNTUNED_THRESHOLD) -> Predictor:
        assert self.prompt
        if self.form.judges_sentences:
            return VerdictPredictor(self.renderer, sampler, self.prompt, threshold)
        limit, temperature = self._config.rollout.max_turn_tokens, self._config.eval.temperature
        return QuotePredictor(LocalChat(self.renderer, sampler, limit, temperature), self.prompt)

    def saved_predictor(self, model: str | Path) -> Predictor:
        return self.predictor(self.sampler(model), saved_threshold(model))

    def export(self, learner: Learner, folder: Path, threshold: float = UNTUNED_THRESHOLD) -> None:
        """Writes a plain Hugging Face folder, with the prompt that the model was trained on."""
        self.ranks.first(lambda: remove_folder(partial_path(folder)))
        learner.export(partial_path(folder))
        self.ranks.first(lambda: self.finish_export(folder, threshold))

    def finish_export(self, folder: Path, threshold: float = UNTUNED_THRESHOLD) -> None:
        """Adds the tokenizer and the card to the weights in `partial_path(folder)`, and renames it."""
        save_tokenizer(self.renderer.tokenizer, partial_path(folder))
        restore_config(load_model_config(self._config.student.model).name_or_path, partial_path(folder))
        write_sources(partial_path(folder), self.trained_on)
        if self.prompt:
            ModelCard(
                prompt=self.prompt.text,
                thinking=self._config.student.thinking,
                max_tokens=self._config.rollout.max_turn_tokens,
                answer=self._config.student.answer,
                threshold=threshold,
                temperature=self._scoring_temperature,
            ).write(partial_path(folder))
        commit(folder)

    def update_card(self, folder: Path) -> None:
        """Writes the scoring temperature on a saved model's card, since a resume may have changed it."""
        card = read_card(str(folder), from_hub=False)
        if card and self.form.writes_text:
            card.model_copy(update={"temperature": self._scoring_temperature}).write(folder)

    @property
    def _scoring_temperature(self) -> float:
        """Verdicts are scored by a threshold and never drawn, so only written answers have a temperature."""
        return self._config.eval.temperature if self.form.writes_text else 0.0


def rest_engines() -> None:
    """Frees the memory of this process's vLLM engines, which makes them forget their weights."""
    for engine in _engines.values():
        engine.sleep()


def _engine_for(
    model: str | Path, precision: Precision, settings: SamplerConfig, ranks: Ranks
) -> VllmSampler:
    """Returns the process's vLLM engine for models of this shape, and starts one if there is none."""
    shape = load_model_config(model).to_dict()
    for provenance in ("_name_or_path", "transformers_version", "dtype", "use_cache"):
        shape.pop(provenance, None)
    key = digest([shape, precision, settings.model_dump()])
    rest_engines()  # The folder that an engine last loaded may have changed since.
    if key not in _engines:
        _engines[key] = VllmSampler(model, precision, settings, ranks)
    return _engines[key]
