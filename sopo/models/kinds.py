"""The kinds of detector that `--model` takes."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from sopo.core.errors import InputError
from sopo.core.files import JsonObject, parse_object, read_text
from sopo.core.prompts import Prompt, tagger_prompt
from sopo.core.verdicts import UNTUNED_THRESHOLD
from sopo.models.card import find_file, is_english_only, read_card
from sopo.models.language_model import recognise_language_model
from sopo.models.predictor import LazyPredictor, Predictor
from sopo.models.predictors.english import EnglishOnly
from sopo.models.predictors.function import Function, FunctionPredictor
from sopo.models.predictors.overlap import WordOverlap
from sopo.models.spec import ModelSpec

_TAKEN = (
    "a language model with a chat template, a token classifier with two labels, "
    "an entailment model, word-overlap, or from Python a function"
)
_WRITERS = ("ForCausalLM", "LMHeadModel")


def recognise(spec: ModelSpec) -> LazyPredictor:
    return next(filter(None, (kind(spec) for kind in KINDS)), None) or recognise_language_model(spec)


def recognise_function(function: Function, spec: ModelSpec) -> LazyPredictor:
    refuse_options(spec, "a function", "prompt", "threshold", "cache_gb", "timeout", "retries")
    return LazyPredictor({}, lambda _: FunctionPredictor(function))


def _word_overlap(spec: ModelSpec) -> LazyPredictor | None:
    if spec.model != "word-overlap" or spec.base_url or Path(spec.model).is_dir():
        return None
    refuse_options(spec, spec.model, "prompt", "threshold")
    return LazyPredictor({}, lambda _: EnglishOnly(WordOverlap(), spec.model))


def _own_tagger(spec: ModelSpec) -> LazyPredictor | None:
    card = None if spec.base_url else read_card(spec.model, from_hub=True)
    return _as_tagger(spec, card.prompt, card.threshold) if card and card.form.is_encoder else None


def _encoder(spec: ModelSpec) -> LazyPredictor | None:
    path = None if spec.base_url else find_file(spec.model, "config.json", from_hub=True)
    config = parse_object(read_text(path), str(path)) if path else {}
    kind = str(next(iter(config.get("architectures") or ()), _WRITERS[0]))
    if kind.endswith(_WRITERS):
        return None
    labels = [str(label).lower() for label in (config.get("id2label") or {0: "0", 1: "1"}).values()]
    if kind.endswith("ForTokenClassification") and len(labels) == 2:
        return _as_tagger(spec, "lettucedetect", UNTUNED_THRESHOLD)
    if kind.endswith("ForSequenceClassification") and "entailment" in labels:
        refuse_options(spec, "an entailment model", "prompt")
        threshold = UNTUNED_THRESHOLD if spec.threshold is None else spec.threshold
        return LazyPredictor({"threshold": threshold}, partial(_claim_checker, threshold))
    if kind.endswith("Classification"):
        raise InputError(f"{spec.model} is a {kind} with the labels {', '.join(labels):.80}; give {_TAKEN}")
    if spec.sampler != "vllm" and not _can_write(config):  # vLLM knows more kinds
        raise InputError(f"{spec.model} is a {kind}; give {_TAKEN}")
    return None


# Each gives None for a model of another kind. What none of them takes is a language model.
KINDS: list[Callable[[ModelSpec], LazyPredictor | None]] = [_word_overlap, _own_tagger, _encoder]


def _can_write(config: JsonObject) -> bool:
    from transformers.models.auto import modeling_auto as auto  # torch

    kind = config.get("model_type")
    is_causal = kind in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and not config.get("is_encoder_decoder")
    return is_causal and kind not in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES


def refuse_options(spec: ModelSpec, what: str, *others: str) -> None:
    for name in ("base_url", "temperature", "max_tokens", "sampler", *others):
        if getattr(spec, name) != getattr(ModelSpec, name):
            option = "samples or temperature" if name == "temperature" else name
            raise InputError(f"{what} takes no {option}")


def _as_tagger(spec: ModelSpec, own_prompt: str, own_threshold: float) -> LazyPredictor:
    refuse_options(spec, "a tagger")
    prompt = tagger_prompt(spec.prompt or own_prompt)
    threshold = own_threshold if spec.threshold is None else spec.threshold
    return LazyPredictor({"prompt": prompt.text, "threshold": threshold}, partial(_tagger, prompt, threshold))


def _tagger(prompt: Prompt, threshold: float, spec: ModelSpec) -> Predictor:
    from sopo.models.predictors.tagger import open_tagger  # torch

    return _in_its_languages(open_tagger(prompt, threshold, spec), spec.model)


def _claim_checker(threshold: float, spec: ModelSpec) -> Predictor:
    from sopo.models.predictors.claims import ClaimChecker  # torch

    return _in_its_languages(ClaimChecker(threshold, spec), spec.model)


def _in_its_languages(checker: Predictor, model: str) -> Predictor:
    return EnglishOnly(checker, model) if is_english_only(model) else checker
