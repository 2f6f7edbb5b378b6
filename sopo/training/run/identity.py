"""The contents of a config's files, which must not change while its run is resumed."""

import inspect

from sopo.config import Config, StudentConfig
from sopo.core.files import JsonObject
from sopo.core.prompts import Prompt, student_prompt
from sopo.models.card import read_card
from sopo.rl.hooks import load_function
from sopo.teacher.llm import teacher_prompt
from sopo.training.supervised.sources import dialogues_hash


def prompt_of(student: StudentConfig) -> Prompt:
    """Returns the student's prompt. A tagger that is given none keeps the one that it was trained with."""
    if student.prompt:
        return student_prompt(student.prompt, student.answer)
    card = read_card(student.model, from_hub=True)
    return student_prompt(card.prompt if card else student.form.prompts[0], student.answer)


def coaching_prompt(config: Config) -> Prompt | None:
    return teacher_prompt(config.teacher.style) if config.has_teacher and config.teacher.model else None


def identity_of(config: Config, data_hashes: dict[str, str]) -> JsonObject:
    coaching, dialogues = coaching_prompt(config), config.sft and config.sft.dialogues
    by_rule = config.teacher.style if config.has_teacher and not coaching else None
    return {
        "data": data_hashes,
        "sft dialogues": dialogues_hash(dialogues) if dialogues else None,
        "student prompt": prompt_of(config.student).text,
        "teacher prompt": coaching.text if coaching else None,
        "rule teacher's style": by_rule,
        **own_code(config),
    }


def own_code(config: Config) -> JsonObject:
    return {f"code of {name}": _source(name) for name in config.reward.own_functions}


def _source(name: str) -> str | None:
    function = load_function(name)
    return inspect.getsource(function) if inspect.isfunction(function) else None
