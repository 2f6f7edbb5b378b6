"""Opens a language model as a Predictor, in the answer form that it was trained with."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from sopo.core.console import say
from sopo.core.detection import UNREAD, Detection
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.forms import DEFAULT_PROMPT
from sopo.core.prompts import Prompt, student_prompt
from sopo.models.card import FILE, ModelCard, folder_of, read_card
from sopo.models.opening import open_chat, open_sampler
from sopo.models.predictor import Predictor, Recognised
from sopo.models.predictors.quotes import QuotePredictor
from sopo.models.predictors.verdicts import VerdictPredictor
from sopo.models.spec import DEFAULT_MAX_TOKENS, ModelSpec

_NO_CARD = ModelCard(prompt="", thinking=True, max_tokens=DEFAULT_MAX_TOKENS)
# The `owned_by` of servers that run their user's weights. Ollama's is "library", and LM Studio's the last.
_OWN_SERVERS = ("vllm", "sglang", "llamacpp", "library", "organization_owner")


def recognise_language_model(spec: ModelSpec) -> Recognised:
    """Settle the prompt, the limits and the answer form of a language model, without loading it."""
    card = _card_to_use(spec)
    origin = spec.prompt if spec.prompt and not _is_template(spec.prompt) else "the prompt"
    prompt = Prompt(card.prompt, origin, shows=card.form.prompt_shows)
    fault = None
    if "context" not in prompt.variables:
        fault = f"{origin}: the prompt never shows {{{{ context }}}}"
    open_model = _open_quoting_model if card.form.writes_text else _open_verdict_model
    return Recognised(card.settings, partial(open_model, card, prompt), fault)


def _card_to_use(spec: ModelSpec) -> ModelCard:
    """Return the model's card, or else the defaults, with the spec's options in place of its own."""
    named = _card_named_as_prompt(spec.prompt)
    card = named or read_card(spec.model, from_hub=spec.base_url is None) or _NO_CARD
    if card.form.is_encoder:
        raise InputError(f"{spec.model} is a tagger, which no chat endpoint serves; leave out --base-url")
    if card.form.judges_sentences and spec.base_url:
        raise InputError(
            f"{spec.model} gives a verdict at each sentence's end, which a chat endpoint cannot; "
            "leave out --base-url, and for speed pass --sampler vllm"
        )
    has_temperature = spec.temperature or "temperature" in spec.chosen
    return ModelCard(
        prompt=card.prompt if named else _prompt_text(spec, card),
        thinking=card.thinking,
        max_tokens=spec.max_tokens or card.max_tokens,
        answer=card.answer,
        threshold=card.threshold if spec.threshold is None else spec.threshold,
        temperature=spec.temperature if has_temperature else card.temperature,
    )


def _card_named_as_prompt(prompt: str | None) -> ModelCard | None:
    """Return the card of a trained model whose folder, or whose sopo.json, is given as the prompt."""
    if not prompt or _is_template(prompt):
        return None
    path = Path(prompt)
    folder = path.parent if path.name == FILE else path
    return read_card(str(folder), from_hub=False)


def _prompt_text(spec: ModelSpec, card: ModelCard) -> str:
    """Return the template that the user gave, or else the model's own, or else the default one."""
    if spec.prompt and _is_template(spec.prompt):
        return spec.prompt
    if spec.prompt:
        return student_prompt(spec.prompt, card.answer).text
    if card is not _NO_CARD:
        return card.prompt
    say(f"{spec.model} carries no prompt of its own; using `{DEFAULT_PROMPT}` (see --prompt)")
    return student_prompt(DEFAULT_PROMPT, card.answer).text


def _is_template(prompt: str) -> bool:
    return "{{" in prompt


def _open_verdict_model(card: ModelCard, prompt: Prompt, spec: ModelSpec) -> Predictor:
    from sopo.engines.loading import load_renderer  # loads torch

    renderer = load_renderer(spec.model, card.thinking)
    return VerdictPredictor(renderer, open_sampler(spec), prompt, card.threshold, card.temperature)


def _open_quoting_model(card: ModelCard, prompt: Prompt, spec: ModelSpec) -> Predictor:
    with_card = replace(
        spec,
        max_tokens=card.max_tokens,
        thinking=card.thinking,
        temperature=card.temperature,
        raises_limit=not spec.max_tokens,
    )
    predictor = QuotePredictor(open_chat(with_card), prompt)
    has_default_prompt = spec.base_url and not spec.prompt and not folder_of(spec.model).is_dir()
    return _DefaultPromptGuard(predictor, spec) if has_default_prompt else predictor


class _DefaultPromptGuard:
    """Refuses to use the default prompt on a served model that may have been trained with another.

    The endpoint is asked what it serves once it has answered a first call, and so is known to be up.
    """

    def __init__(self, predictor: Predictor, spec: ModelSpec) -> None:
        from sopo.models.endpoint.chat import RemoteChat  # loads openai

        self._predictor = predictor
        self._name = spec.model
        self._endpoint = RemoteChat(spec, max_tokens=1)
        self._is_cleared = False

    async def predict(self, example: Example, seed: int, group: str = "") -> Detection:
        found = await self._predictor.predict(example, seed, group)
        if not self._is_cleared and found.failure not in UNREAD:
            await self._refuse_own_weights()
            self._is_cleared = True
        return found

    async def _refuse_own_weights(self) -> None:
        listing = await self._endpoint.listing()
        root = str(listing.get("root") or "")
        if root and folder_of(root).is_dir():
            # The folder is on this machine, so its card shows whether it has a prompt.
            if read_card(root, from_hub=False):
                raise InputError(
                    f"{self._name} is {root}, which has a prompt of its own; pass --prompt {root}"
                )
        elif root or listing.get("owned_by") in _OWN_SERVERS:
            raise InputError(
                f"the endpoint cannot tell whether {self._name} was trained with a prompt of its own. If it "
                "was, pass its folder or its sopo.json as --prompt; if not, pass --prompt reasoning"
            )
