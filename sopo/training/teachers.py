"""Builds the configured teacher."""

from dataclasses import asdict, replace
from pathlib import Path

from sopo.config import Config, TeacherConfig
from sopo.core.chat import Chat, ChatFailure, user
from sopo.core.concurrency import run_async
from sopo.core.errors import InputError, SopoError
from sopo.core.files import read_record, write_record
from sopo.core.prompts import Prompt
from sopo.engines.loading import load_renderer
from sopo.engines.sampling.sampler import TransformersSampler
from sopo.models.cache import ReplyCache
from sopo.models.identity import identities
from sopo.models.local_chat import LocalChat
from sopo.models.opening import open_chat
from sopo.models.served import Served
from sopo.models.spec import ModelSpec
from sopo.rl.rollout import Teacher
from sopo.teacher.leaks import LeakGuard
from sopo.teacher.llm import ChatTeacher, teacher_prompt
from sopo.teacher.rule import RuleTeacher

_RECORD = "teacher.json"


def check_teacher(config: Config) -> Served:
    """Asks the teacher once, so that a wrong address, key or name shows early. Returns what answered."""
    settings, served = config.teacher, Served()
    if config.has_teacher and settings.backend == "local":
        load_renderer(settings.model)
    if config.has_teacher and settings.backend == "openai":
        probe = open_chat(replace(teacher_spec(config), max_tokens=16, patience=0, served=served))
        try:
            run_async(probe.reply([user("Say OK.")], config.seed))
        except ChatFailure as error:
            raise SopoError(f"the teacher does not answer: {error}") from None
    return served


def recorded_teacher(run: Path) -> Served:
    """Returns what the run's served teacher was, or an empty record if that is not known."""
    path = run / _RECORD
    return Served(**read_record(path)["served"]) if path.exists() else Served()


def record_teacher(run: Path, served: Served, has_taught: bool) -> None:
    """Notes what the served teacher is, and refuses a change once the run has learnt from it."""
    if has_taught and (changes := recorded_teacher(run).changes(served)):
        raise InputError(
            f"{run} began with another teacher: {' and '.join(changes)}. Point teacher.base_url at the "
            f"earlier one, or use a new --out. To go on with this teacher, delete {run / _RECORD}"
        )
    if served != Served():
        write_record(run / _RECORD, {"served": asdict(served)})


def make_teacher(
    config: Config, prompt: Prompt | None, served: Served | None = None
) -> tuple[Teacher | None, float]:
    """Returns the teacher behind its leak guard, if the method has one, and its active parameter count."""
    settings = config.teacher
    if not config.has_teacher:
        return None, 0.0
    if prompt is None:
        return _guarded(RuleTeacher(settings.style), settings), settings.active_parameters
    # It has answered `check_teacher`, so an outage from now on is waited for.
    chat = open_chat(replace(teacher_spec(config), has_answered=True, served=served))
    sampler = chat.sampler if isinstance(chat, LocalChat) else None
    parameters = sampler.parameter_count if isinstance(sampler, TransformersSampler) else 0.0
    return guarded_teacher(chat, settings, prompt), settings.active_parameters or parameters


def guarded_teacher(chat: Chat, settings: TeacherConfig, prompt: Prompt | None = None) -> Teacher:
    return _guarded(
        ChatTeacher(chat, prompt or teacher_prompt(settings.style), settings.max_failures), settings
    )


def _guarded(teacher: Teacher, settings: TeacherConfig) -> Teacher:
    if settings.leak_guard == "auto":  # The `leak` style is a control that is meant to give the answer away.
        return LeakGuard(teacher, Path(settings.style).stem != "leak")
    return LeakGuard(teacher, settings.leak_guard == "withhold")


def teacher_spec(config: Config, calls: Path | None = None) -> ModelSpec:
    """Returns the ModelSpec of the teacher. Its replies are kept in `calls`, if that is given."""
    teacher = config.teacher
    known_as = identities(teacher.model, from_hub=teacher.backend != "openai") if calls else []
    keys = ([name, teacher.temperature, teacher.top_k, weights] for name, weights in known_as)
    defaults = TeacherConfig()
    chosen = [name for name in ("temperature", "top_k") if getattr(teacher, name) != getattr(defaults, name)]
    return ModelSpec.of(
        teacher,
        base_url=teacher.base_url if teacher.backend == "openai" else None,
        chosen=frozenset(chosen),
        precision=config.student.precision,
        cache_gb=config.sampler.cache_gb,
        cache=ReplyCache(calls, keys, teacher.extra_body) if calls else None,
    )
