"""Opens a detector in the answer form that it was trained with."""

from collections.abc import Callable

from sopo.core.chat import Chat
from sopo.core.prompts import Prompt
from sopo.eval.inference import Inference
from sopo.eval.judging import Judging
from sopo.models.card import ModelCard
from sopo.models.opening import ModelOptions, open_chat, open_sampler


def open_predictor(
    options: ModelOptions,
    card: ModelCard,
    prompt: Prompt,
    timed: bool = False,
    answer_share: float = 0.0,
    wrap: Callable[[Chat], Chat] = lambda chat: chat,
) -> Inference | Judging:
    if card.answer == "quotes":
        return Inference(
            wrap(open_chat(options, card, answer_share)), prompt, options.seed, options.concurrency, timed
        )
    # Imported here: an endpoint needs no torch.
    from sopo.engines.loading import load_renderer

    renderer = load_renderer(options.model, card.thinking)
    return Judging(
        renderer,
        open_sampler(options),
        prompt,
        card.threshold,
        options.temperature,
        options.seed,
        options.concurrency,
        timed,
    )
