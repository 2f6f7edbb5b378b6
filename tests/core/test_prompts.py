from dataclasses import replace

import pytest

from sopo import InputError
from sopo.core.prompts import Prompt, student_prompt
from tests.support.examples import BRIDGE


@pytest.mark.parametrize("name", ["reasoning", "brief"])
def test_users_text_reaches_the_prompt_unchanged(name):
    example = replace(BRIDGE, context="{{ 7 * 7 }} <b> & {% raw %}", question="When {x}?")
    text = student_prompt(name).fill(example)
    assert all(part in text for part in (example.context, example.question, example.response))
    assert "None" not in student_prompt(name).fill(BRIDGE)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{{ response }} {{ gold }}", "unknown variable gold"),
        ("{{ context }}", "never shows"),
        ("{{ response }}\n{% if %}", "line 2"),
    ],
)
def test_a_faulty_prompt_file_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=f"mine.txt.*{cause}"):
        Prompt(text, "mine.txt")
