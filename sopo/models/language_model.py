"""Opens a language model as a detector, in the answer form that it was trained with."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from sopo.config import StudentConfig
from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.prompts import Prompt, student_prompt
from sopo.models.card import FILE, ModelCard, folder_of, read_card
from sopo.models.opening import open_chat, open_sampler
from sopo.models.predictor import LazyPredictor, Predictor
from sopo.models.quotes import QuotePredictor
from sopo.models.spec import DEFAULT_MAX_TOKENS, ModelSpec
from sopo.models.verdicts import VerdictPredictor

_NO_CARD = ModelCard(prompt="", thinking=True, max_tokens=DEFAULT_MAX_TOKENS)


def recognise_language_model(spec: ModelSpec) -> LazyPredictor:
    card = _find_card(spec)
    origin = spec.prompt if spec.prompt and "{{" not in spec.prompt else "the prompt"
    prompt = Prompt(card.prompt, origin, shows=card.form.prompt_shows)
    fault = None if "context" in prompt.variables else f"{origin}: the prompt never shows {{{{ context }}}}"
    return LazyPredictor(card.settings, partial(_open, card, prompt), fault)


def _open(card: ModelCard, prompt: Prompt, spec: ModelSpec) -> Predictor:
    if card.form.writes_text:
        own = replace(spec, max_tokens=card.max_tokens, thinking=card.thinking, temperature=card.temperature)
        predictor = QuotePredictor(open_chat(replace(own, raises_limit=not spec.max_tokens)), prompt)
        if not spec.base_url or spec.prompt or folder_of(spec.model).is_dir():
            return predictor
        from sopo.models.alias import StockPrompted  # openai

        return StockPrompted(predictor, spec)
    from sopo.engines.loading import load_renderer  # torch

    renderer = load_renderer(spec.model, card.thinking)
    return VerdictPredictor(renderer, open_sampler(spec), prompt, card.threshold, card.temperature)


def _find_card(spec: ModelSpec) -> ModelCard:
    """The spec first, then what the model was trained with, then the defaults."""
    named = _named_card(spec.prompt)
    card = named or read_card(spec.model, from_hub=spec.base_url is None) or _NO_CARD
    answer, prompt = card.answer, None if named else spec.prompt
    if card.form.is_encoder:
        raise InputError(f"{spec.model} is a tagger, which no chat endpoint serves; leave out --base-url")
    if card.form.judges_sentences and spec.base_url:
        raise InputError(
            f"{spec.model} gives a verdict at each sentence's end, which a chat endpoint cannot; "
            "leave out --base-url, and for speed pass --sampler vllm"
        )
    if card is _NO_CARD and not prompt:
        prompt = StudentConfig().prompt
        say(f"{spec.model} carries no prompt of its own; using `{prompt}` (see --prompt)")
    if prompt and "{{" not in prompt:
        prompt = student_prompt(prompt, answer).text
    has_temperature = spec.temperature or "temperature" in spec.chosen
    return ModelCard(
        prompt=prompt or card.prompt,
        thinking=card.thinking,
        max_tokens=spec.max_tokens or card.max_tokens,
        answer=answer,
        threshold=card.threshold if spec.threshold is None else spec.threshold,
        temperature=spec.temperature if has_temperature else card.temperature,
    )


def _named_card(prompt: str | None) -> ModelCard | None:
    """The card of a trained model whose folder, or whose sopo.json, is given as the prompt."""
    if not prompt or "{{" in prompt:
        return None
    path = Path(prompt)
    return read_card(str(path.parent if path.name == FILE else path), from_hub=False)
