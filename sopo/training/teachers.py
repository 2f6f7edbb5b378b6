"""Builds the configured teacher."""

from dataclasses import asdict, replace
from pathlib import Path

from sopo.config import SamplerConfig, StudentConfig, TeacherConfig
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


def check_teacher(config: TeacherConfig, seed: int) -> Served:
    """Asks the teacher once, so that a wrong address, key or name shows early. Returns what answered."""
    served = Served()
    if config.backend == "local":
        load_renderer(config.model)
    if config.backend == "openai":
        probe = open_chat(replace(teacher_spec(config), max_tokens=16, patience=0, served=served))
        try:
            run_async(probe.reply([user("Say OK.")], seed))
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
    config: TeacherConfig,
    prompt: Prompt | None,
    student: StudentConfig,
    sampler: SamplerConfig,
    served: Served | None = None,
) -> tuple[Teacher, float]:
    """Returns the teacher behind its leak guard, and its active parameter count.

    Without a `prompt` it is the rule teacher.
    """
    if prompt is None:
        return _guarded(RuleTeacher(config.style), config), config.active_parameters
    # It has answered `check_teacher`, so an outage from now on is waited for.
    chat = open_chat(replace(teacher_spec(config, student, sampler), has_answered=True, served=served))
    parameters = config.active_parameters
    if not parameters and isinstance(chat, LocalChat) and isinstance(chat.sampler, TransformersSampler):
        parameters = chat.sampler.parameter_count
    return guarded_teacher(chat, config, prompt), parameters


def guarded_teacher(chat: Chat, settings: TeacherConfig, prompt: Prompt | None = None) -> Teacher:
    return _guarded(
        ChatTeacher(chat, prompt or teacher_prompt(settings.style), settings.max_failures), settings
    )


def _guarded(teacher: Teacher, settings: TeacherConfig) -> Teacher:
    if settings.leak_guard == "auto":  # The `leak` style is a control that is meant to give the answer away.
        return LeakGuard(teacher, Path(settings.style).stem != "leak")
    return LeakGuard(teacher, settings.leak_guard == "withhold")


def teacher_spec(
    teacher: TeacherConfig,
    student: StudentConfig | None = None,
    sampler: SamplerConfig | None = None,
    calls: Path | None = None,
) -> ModelSpec:
    """Returns the ModelSpec of the teacher. Its replies are kept in `calls`, if that is given.

    A local teacher has the student's precision, and a cache as large as the sampler's.
    """
    cache = None
    if calls:
        known_as = identities(teacher.model, from_hub=teacher.backend != "openai")
        keys = [[name, teacher.temperature, teacher.top_k, weights] for name, weights in known_as]
        cache = ReplyCache(calls, keys, teacher.extra_body)
    defaults = TeacherConfig()
    chosen = [name for name in ("temperature", "top_k") if getattr(teacher, name) != getattr(defaults, name)]
    return ModelSpec.of(
        teacher,
        base_url=teacher.base_url if teacher.backend == "openai" else None,
        chosen=frozenset(chosen),
        precision=(student or StudentConfig()).precision,
        cache_gb=(sampler or SamplerConfig()).cache_gb,
        cache=cache,
    )
