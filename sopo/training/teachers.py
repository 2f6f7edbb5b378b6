"""Builds the configured teacher."""

from sopo.config import Config, SamplerConfig
from sopo.core.chat import Chat, ChatFailure, user
from sopo.core.errors import SopoError
from sopo.core.prompts import Prompt
from sopo.core.stopping import run_async
from sopo.engines.local_chat import LocalChat
from sopo.engines.models import load_renderer
from sopo.engines.remote_chat import RemoteChat
from sopo.engines.sampler import TransformersSampler
from sopo.rl.task import Teacher
from sopo.teacher.leaks import LeakGuard
from sopo.teacher.llm import ChatTeacher
from sopo.teacher.rule import RuleTeacher


def check_teacher(config: Config) -> None:
    """Finds a wrong address, key or model name now, not after the cold start."""
    settings = config.teacher
    if config.has_teacher and settings.backend == "local":
        load_renderer(settings.model)
    if config.has_teacher and settings.backend == "openai":
        probe = RemoteChat(settings.model_copy(update={"max_tokens": 16}))
        try:
            run_async(probe.reply([user("Say OK.")], config.seed))
        except ChatFailure as error:
            raise SopoError(f"the teacher does not answer: {error}") from None


def make_teacher(config: Config, prompt: Prompt | None) -> tuple[Teacher | None, float]:
    """The guarded teacher, if the method has one, and its active parameter count."""
    if not config.has_teacher:
        return None, 0.0
    settings = config.teacher
    parameters = settings.active_parameters
    teacher: Teacher = RuleTeacher()
    if prompt is not None:
        chat: Chat
        if settings.backend == "openai":
            chat = RemoteChat(settings)
        else:
            limits = SamplerConfig(max_batch=settings.concurrency, cache_gb=config.sampler.cache_gb)
            sampler = TransformersSampler(settings.model, config.student.precision, limits)
            parameters = parameters or sampler.parameter_count
            renderer = load_renderer(settings.model)
            chat = LocalChat(renderer, sampler, settings.max_tokens, settings.temperature, settings.top_k)
        teacher = ChatTeacher(chat, prompt, settings.max_failures)
    withhold = settings.leak_guard == "withhold" or (
        settings.leak_guard == "auto" and settings.style != "leak"
    )
    return LeakGuard(teacher, withhold), parameters
