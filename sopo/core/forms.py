"""The forms in which a student can answer, and what is particular to each.

Other modules ask a form what it needs, and never compare its name.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

AnswerForm = Literal["quotes", "verdicts", "tags"]
DEFAULT_PROMPT = "reasoning"


@dataclass(frozen=True, kw_only=True)
class Form:
    name: AnswerForm
    writes_text: bool
    """Whether the model writes its answer, so that it can reason, be sampled and sit behind a chat API."""
    is_encoder: bool
    """Whether the model is an encoder. An encoder learns from labels alone, and never by RL."""
    prompts: Mapping[str, str]
    """The shipped prompt file for each name that `student.prompt` and `--prompt` take.

    Every form has `reasoning` and `brief`, so a config can change its form and keep its prompt's name.
    They differ only where the model writes its answer.
    """
    prompt_folder: str
    """The folder that holds the shipped prompts."""
    prompt_shows: str
    """The variable that every prompt must show."""

    @property
    def needs_threshold(self) -> bool:
        """Whether the model gives probabilities, which a tuned threshold turns into spans."""
        return not self.writes_text

    @property
    def judges_sentences(self) -> bool:
        """Whether a language model is fed the response, and is read at the end of each sentence."""
        return not self.writes_text and not self.is_encoder


QUOTES = Form(
    name="quotes",
    writes_text=True,
    is_encoder=False,
    prompts={"reasoning": "reasoning", "brief": "brief", "bare": "bare"},
    prompt_folder="configs/prompts",
    prompt_shows="response",
)
VERDICTS = Form(
    name="verdicts",
    writes_text=False,
    is_encoder=False,
    prompts={"reasoning": "verdicts", "brief": "verdicts", "verdicts": "verdicts", "bare": "bare"},
    prompt_folder="configs/prompts",
    prompt_shows="context",  # The response is fed to the model after the prompt.
)
TAGS = Form(
    name="tags",
    writes_text=False,
    is_encoder=True,
    prompts={
        "reasoning": "lettucedetect",
        "brief": "lettucedetect",
        "lettucedetect": "lettucedetect",
        "reader": "reader",
    },
    prompt_folder="configs/taggers",
    prompt_shows="passages",
)
FORMS: dict[AnswerForm, Form] = {form.name: form for form in (QUOTES, VERDICTS, TAGS)}
