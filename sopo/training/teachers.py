"""Builds the configured teacher."""

from pathlib import Path

from sopo.config import Config, SamplerConfig, TeacherConfig
from sopo.core.chat import Chat, ChatFailure, user
from sopo.core.concurrency import run_async
from sopo.core.errors import SopoError
from sopo.core.prompts import Prompt
from sopo.engines.loading import load_renderer
from sopo.engines.sampling.sampler import TransformersSampler
from sopo.models.cached_chat import CachedChat
from sopo.models.card import weights_stamp
from sopo.models.local_chat import LocalChat
from sopo.models.remote_chat import RemoteChat
from sopo.rl.task import Teacher
from sopo.teacher.leaks import LeakGuard
from sopo.teacher.llm import ChatTeacher, teacher_prompt
from sopo.teacher.rule import RuleTeacher


def check_teacher(config: Config) -> None:
    """Finds a wrong address, key or model name now, not after the cold start."""
    settings = config.teacher
    if config.has_teacher and settings.backend == "local":
        load_renderer(settings.model)
    if config.has_teacher and settings.backend == "openai":
        probe = RemoteChat(settings.model_copy(update={"max_tokens": 16, "patience": 0}))
        try:
            run_async(probe.reply([user("Say OK.")], config.seed))
        except ChatFailure as error:
            raise SopoError(f"the teacher does not answer: {error}") from None


def make_teacher(config: Config, prompt: Prompt | None) -> tuple[Teacher | None, float]:
    """The guarded teacher, if the method has one, and its active parameter count."""
    settings = config.teacher
    if not config.has_teacher:
        return None, 0.0
    if prompt is None:
        return _guarded(RuleTeacher(settings.rule_style), settings), settings.active_parameters
    chat, parameters = _chat(config, has_answered=True)  # to `check_teacher`
    return guarded_teacher(chat, settings, prompt), settings.active_parameters or parameters


def guarded_teacher(chat: Chat, settings: TeacherConfig, prompt: Prompt | None = None) -> Teacher:
    return _guarded(
        ChatTeacher(chat, prompt or teacher_prompt(settings.style), settings.max_failures), settings
    )


def _guarded(teacher: Teacher, settings: TeacherConfig) -> Teacher:
    guard = settings.leak_guard
    withhold = guard == "withhold" or (guard == "auto" and Path(settings.style).stem != "leak")
    return LeakGuard(teacher, withhold)


def cached_chat(config: Config, path: Path) -> CachedChat:
    settings = config.teacher
    decisive = [settings.model, settings.temperature, settings.top_k, weights_stamp(settings.model)]
    return CachedChat(_chat(config)[0], path, decisive, settings.max_tokens)


def _chat(config: Config, has_answered: bool = False) -> tuple[Chat, float]:
    settings = config.teacher
    if settings.backend == "openai":
        return RemoteChat(settings, has_answered=has_answered), 0.0
    limits = SamplerConfig(max_batch=settings.concurrency, cache_gb=config.sampler.cache_gb)
    sampler = TransformersSampler(settings.model, config.student.precision, limits)
    renderer = load_renderer(settings.model)
    chat = LocalChat(renderer, sampler, settings.max_tokens, settings.temperature, settings.top_k)
    return chat, sampler.parameter_count
