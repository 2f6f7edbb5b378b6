"""The contents of a config's files, which must not change while its run is resumed."""

from pathlib import Path

from sopo.config import Config
from sopo.core.files import Row, content_hash
from sopo.core.prompts import Prompt, student_prompt
from sopo.teacher.llm import teacher_prompt


def coaching_prompt(config: Config) -> Prompt | None:
    return teacher_prompt(config.teacher.style) if config.has_teacher and config.teacher.model else None


def identity_of(config: Config, data_hashes: dict[str, str]) -> Row:
    coaching, dialogues = coaching_prompt(config), config.sft and config.sft.dialogues
    return {
        "data": data_hashes,
        "sft dialogues": content_hash(Path(dialogues)) if dialogues else None,
        "student prompt": student_prompt(config.student.prompt).text,
        "teacher prompt": coaching.text if coaching else None,
    }
