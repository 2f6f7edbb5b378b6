"""Recognises every kind of detector, for `sopo detect`, `sopo serve`, `sopo eval` and `Detector` alike."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from sopo.core.errors import InputError
from sopo.core.files import JsonObject, parse_object, read_text
from sopo.core.prompts import Prompt, tagger_prompt
from sopo.core.verdicts import UNTUNED_THRESHOLD
from sopo.models.card import find_file, is_english_only, read_card
from sopo.models.predictor import Predictor, Recognised
from sopo.models.predictors.function import Function, FunctionPredictor
from sopo.models.predictors.language_model import recognise_language_model
from sopo.models.predictors.rules import EnglishOnly, WordOverlap
from sopo.models.spec import ModelSpec

_KINDS_IN_WORDS = (
    "a language model with a chat template, a token classifier with two labels, "
    "an entailment model, word-overlap, a run of belief trees, or from Python a function"
)


def recognise(spec: ModelSpec) -> Recognised:
    """Tell what kind of model the spec names, without loading it."""
    if not spec.base_url:  # an endpoint can only serve a language model
        for kind in KINDS:
            if recognised := kind(spec):
                return recognised
    return recognise_language_model(spec)


def recognise_function(function: Function, spec: ModelSpec) -> Recognised:
    """Take a Python function as the model."""
    refuse_options(spec, "a function", "prompt", "threshold", "cache_gb", "timeout", "retries")
    return Recognised({}, lambda _: FunctionPredictor(function))


def _word_overlap(spec: ModelSpec) -> Recognised | None:
    if spec.model != "word-overlap" or Path(spec.model).is_dir():
        return None
    refuse_options(spec, spec.model, "prompt", "threshold")
    return Recognised({}, lambda _: EnglishOnly(WordOverlap(), spec.model))


def _belief_trees(spec: ModelSpec) -> Recognised | None:
    """Recognise the folder of a finished `sopo btprop train`."""
    if not (Path(spec.model) / "calibration.json").is_file():
        return None
    if not find_spec("bm25s"):
        raise InputError("belief trees need bm25s; in the clone, run `pip install '.[btprop]'`")
    # This is the one import that points up the layers, and only such a folder reaches it.
    from sopo.recipes.btprop.predictor import recognise_trees

    return recognise_trees(spec)


def _own_tagger(spec: ModelSpec) -> Recognised | None:
    """Recognise a tagger that SOPO trained, by its card."""
    card = read_card(spec.model, from_hub=True)
    if card and card.form.is_encoder:
        return _as_tagger(spec, card.prompt, card.threshold)
    return None


def _classifier(spec: ModelSpec) -> Recognised | None:
    """Recognise anyone's tagger or entailment model by its config.json, and refuse other encoders."""
    path = find_file(spec.model, "config.json", from_hub=True)
    config = parse_object(read_text(path), str(path)) if path else {}
    if not config.get("architectures"):
        return None
    architecture = str(config["architectures"][0])
    if architecture.endswith(("ForCausalLM", "LMHeadModel")):
        return None
    label_names = config.get("id2label") or {0: "0", 1: "1"}
    labels = [str(label).lower() for label in label_names.values()]
    if architecture.endswith("ForTokenClassification") and len(labels) == 2:
        return _as_tagger(spec, "lettucedetect", UNTUNED_THRESHOLD)
    if architecture.endswith("ForSequenceClassification") and "entailment" in labels:
        return _as_entailment_model(spec)
    if architecture.endswith("Classification"):
        raise InputError(
            f"{spec.model} is a {architecture} with the labels {', '.join(labels):.80}; "
            f"give {_KINDS_IN_WORDS}"
        )
    if spec.sampler != "vllm" and not _can_write(config):  # vLLM knows more architectures
        raise InputError(f"{spec.model} is a {architecture}; give {_KINDS_IN_WORDS}")
    return None


# Each returns None for a model of another kind. A model that none of them takes is a language model.
KINDS: list[Callable[[ModelSpec], Recognised | None]] = [
    _word_overlap,
    _belief_trees,
    _own_tagger,
    _classifier,
]


def refuse_options(spec: ModelSpec, what: str, *others: str) -> None:
    """Refuse the options that only a language model takes, and `others`, since `what` would ignore them."""
    for name in ("base_url", "temperature", "max_tokens", "sampler", *others):
        if getattr(spec, name) != getattr(ModelSpec, name):
            option = "samples or temperature" if name == "temperature" else name
            raise InputError(f"{what} takes no {option}")


def _as_tagger(spec: ModelSpec, own_prompt: str, own_threshold: float) -> Recognised:
    refuse_options(spec, "a tagger")
    prompt = tagger_prompt(spec.prompt or own_prompt)
    threshold = own_threshold if spec.threshold is None else spec.threshold
    settings = {"prompt": prompt.text, "threshold": threshold}
    return Recognised(settings, partial(_open_tagger, prompt, threshold), is_tagger=True)


def _as_entailment_model(spec: ModelSpec) -> Recognised:
    refuse_options(spec, "an entailment model", "prompt")
    threshold = UNTUNED_THRESHOLD if spec.threshold is None else spec.threshold
    return Recognised({"threshold": threshold}, partial(_open_entailment_model, threshold))


# The imports below are late because they load torch, which an endpoint or a rule does not need.


def _can_write(config: JsonObject) -> bool:
    """Tell whether transformers can load this model as a causal language model."""
    from transformers.models.auto import modeling_auto as auto

    kind = config.get("model_type")
    is_causal = kind in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and not config.get("is_encoder_decoder")
    return is_causal and kind not in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES


def _open_tagger(prompt: Prompt, threshold: float, spec: ModelSpec) -> Predictor:
    from sopo.models.predictors.encoders import open_tagger

    return _in_its_languages(open_tagger(prompt, threshold, spec), spec.model)


def _open_entailment_model(threshold: float, spec: ModelSpec) -> Predictor:
    from sopo.models.predictors.claims import ClaimPredictor

    return _in_its_languages(ClaimPredictor(threshold, spec), spec.model)


def _in_its_languages(predictor: Predictor, model: str) -> Predictor:
    return EnglishOnly(predictor, model) if is_english_only(model) else predictor
