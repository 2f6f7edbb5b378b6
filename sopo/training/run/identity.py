"""A run's identity: the contents of its data, prompts, code and models, which must not change on resuming."""

import inspect

from sopo.config import Config, RewardConfig, StudentConfig
from sopo.core.files import JsonObject
from sopo.core.forms import DEFAULT_PROMPT
from sopo.core.migrations import ModelContent
from sopo.core.prompts import Prompt, student_prompt
from sopo.models.card import read_card
from sopo.models.identity import identities
from sopo.rl.hooks import load_function
from sopo.teacher.llm import teacher_prompt
from sopo.teacher.rule import main_name
from sopo.training.supervised.sources import dialogues_hash


def prompt_of(student: StudentConfig) -> Prompt:
    """Returns the student's prompt. By default, a trained tagger keeps the one that it was trained with."""
    may_keep_own = student.form.is_encoder and student.prompt == DEFAULT_PROMPT
    card = read_card(student.model, from_hub=True) if may_keep_own else None
    return student_prompt(card.prompt if card else student.prompt, student.answer)


def coaching_prompt(config: Config) -> Prompt | None:
    """Returns the teacher's prompt, if the run has a teacher that is a model."""
    if config.has_teacher and config.teacher.model:
        return teacher_prompt(config.teacher.style)
    return None


def identity_of(config: Config, data_hashes: dict[str, str]) -> JsonObject:
    """Returns all of a detector's identity but its models. The keys are shown when something has changed."""
    coaching = coaching_prompt(config)
    dialogues = config.sft.dialogues if config.sft else ""
    has_rule_teacher = config.has_teacher and not coaching
    return {
        "data": data_hashes,
        "sft dialogues": dialogues_hash(dialogues) if dialogues else None,
        "student prompt": prompt_of(config.student).text,
        "teacher prompt": coaching.text if coaching else None,
        "rule teacher's style": main_name(config.teacher.style) if has_rule_teacher else None,
        **own_code(config.reward),
    }


def models_of(config: Config) -> JsonObject:
    """Returns the identities of the models that a run loads. teacher.json records a served teacher."""
    has_local_teacher = config.has_teacher and config.teacher.backend == "local"
    return {
        "starting model": model_content(config.student.model),
        "teacher's model": model_content(config.teacher.model) if has_local_teacher else None,
    }


def model_content(model: str, from_hub: bool = True) -> ModelContent | None:
    """Returns the hashes of a model's files, or its revision on the hub, or None if it has only a name."""
    current, *earlier = identities(model, from_hub)
    if not current.weights:
        return None
    return ModelContent(current.weights, [each.weights for each in earlier])


def own_code(reward: RewardConfig) -> JsonObject:
    """Returns the source text of the user's own reward and advantage functions."""
    sources = {}
    for name in reward.own_functions:
        function = load_function(name)
        sources[f"code of {name}"] = inspect.getsource(function) if inspect.isfunction(function) else None
    return sources
