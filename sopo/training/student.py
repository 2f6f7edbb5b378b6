"""The student as a run sees it: how to load it, evaluate it and save it."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import torch

from sopo.config import Config
from sopo.core.files import commit, partial_path, remove_folder
from sopo.core.prompts import Prompt
from sopo.core.seeds import digest
from sopo.core.verdicts import UNTUNED_THRESHOLD
from sopo.engines.learning.learner import Learner, load_learner
from sopo.engines.loading import load_model_config, model_source, save_cut_model
from sopo.engines.ranks import Ranks
from sopo.engines.sampling.sampler import TransformersSampler
from sopo.engines.sampling.vllm_engine import VllmSampler
from sopo.engines.sampling.vllm_servers import ServerSampler
from sopo.eval.trained_on import write_sources
from sopo.models.card import ModelCard, saved_threshold
from sopo.models.local_chat import LocalChat
from sopo.models.predictor import Predictor
from sopo.models.predictors.quotes import QuotePredictor
from sopo.models.predictors.verdicts import VerdictPredictor
from sopo.rl.render import Renderer
from sopo.rl.sampling import PolicySampler, Sampler
from sopo.training.source_files import restore_config, save_tokenizer

_engines: dict[str, VllmSampler] = {}  # one lasts as long as its process, so later runs take it over


class Trainee(Protocol):
    """What a supervised stage and scoring need of a student."""

    config: Config
    ranks: Ranks

    def untrained(self, folder: Path) -> str | Path: ...
    def learner(self, model: str | Path) -> Learner: ...
    def saved_predictor(self, model: str | Path) -> Predictor: ...
    def export(self, learner: Learner, folder: Path, threshold: float = UNTUNED_THRESHOLD) -> None: ...
    def close(self) -> None: ...


@dataclass
class Student:
    """A language model."""

    config: Config
    prompt: Prompt | None  # None for a model that is no detector
    renderer: Renderer
    ranks: Ranks
    sync_folder: Path | None = None  # where weights wait for vLLM servers
    trained_on: Collection[str] = ()  # hashes of sources
    _vllm: VllmSampler | ServerSampler | None = None  # slow to start, so every stage uses the same one

    def untrained(self, folder: Path) -> str | Path:
        """The model that training starts from. One that is cut to fewer layers is kept in `folder`."""
        settings = self.config.student

        def cut() -> None:
            if not folder.exists():
                save_cut_model(settings.model, settings.layers, partial_path(folder))
                self.finish_export(folder)

        if not settings.layers:
            return model_source(settings.model)
        self.ranks.first(cut)
        return folder

    def learner(self, model: str | Path) -> Learner:
        config = self.config
        self.free_device()
        return load_learner(
            model, config.student.precision, config.learner, self.ranks, config.lora, config.seed
        )

    def sampler(self, model: str | Path) -> PolicySampler:
        precision, settings = self.config.student.precision, self.config.sampler
        if settings.backend == "transformers":
            return TransformersSampler(model, precision, settings)
        if self._vllm is None and settings.backend == "vllm":
            self._vllm = _engine_for(model, self.config, self.ranks)
        elif self._vllm is None:
            assert self.sync_folder
            self._vllm = ServerSampler(
                self.config.sampler,
                self.sync_folder,
                self.ranks,
                model=self.config.student.model,
                uses_lora=bool(self.config.lora.rank),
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
        if self.config.student.answer == "verdicts":
            return VerdictPredictor(self.renderer, sampler, self.prompt, threshold)
        limit, temperature = self.config.rollout.max_turn_tokens, self.config.eval.temperature
        return QuotePredictor(LocalChat(self.renderer, sampler, limit, temperature), self.prompt)

    def saved_predictor(self, model: str | Path) -> Predictor:
        return self.predictor(self.sampler(model), saved_threshold(model))

    def export(self, learner: Learner, folder: Path, threshold: float = UNTUNED_THRESHOLD) -> None:
        """A plain Hugging Face folder, with the prompt that the model was trained on."""
        self.ranks.first(lambda: remove_folder(partial_path(folder)))
        learner.export(partial_path(folder))
        self.ranks.first(lambda: self.finish_export(folder, threshold))

    def finish_export(self, folder: Path, threshold: float = UNTUNED_THRESHOLD) -> None:
        """Completes the weights in `partial_path(folder)`."""
        save_tokenizer(self.renderer.tokenizer, partial_path(folder))
        restore_config(load_model_config(self.config.student.model).name_or_path, partial_path(folder))
        write_sources(partial_path(folder), self.trained_on)
        if self.prompt:
            writes = self.config.student.answer == "quotes"  # verdicts are never drawn in scoring
            ModelCard(
                prompt=self.prompt.text,
                thinking=self.config.student.thinking,
                max_tokens=self.config.rollout.max_turn_tokens,
                answer=self.config.student.answer,
                threshold=threshold,
                temperature=self.config.eval.temperature if writes else 0.0,
            ).write(partial_path(folder))
        commit(folder)


def rest_engines() -> None:
    """Frees their memory, and so makes them forget their weights."""
    for engine in _engines.values():
        engine.sleep()


def _engine_for(model: str | Path, config: Config, ranks: Ranks) -> VllmSampler:
    precision, settings = config.student.precision, config.sampler
    shape = load_model_config(model).to_dict()
    for provenance in ("_name_or_path", "transformers_version", "dtype", "use_cache"):
        shape.pop(provenance, None)
    key = digest([shape, precision, settings.model_dump()])
    rest_engines()  # the folder that one last loaded may have changed
    if key not in _engines:
        _engines[key] = VllmSampler(model, precision, settings, ranks)
    return _engines[key]
