import ast
from pathlib import Path
from typing import get_args

import pytest

import sopo
from sopo.core.forms import FORMS, AnswerForm
from sopo.core.prompts import student_prompt

PACKAGE = Path(sopo.__file__).parent
# The readers of users' files know nothing of students, and meet columns that are called `tags` or `answer`.
SOURCES = sorted(path for path in PACKAGE.rglob("*.py") if not path.is_relative_to(PACKAGE / "data"))


def names_a_form(node):
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        return any(names_a_form(item) for item in node.elts)
    if isinstance(node, ast.Attribute):
        return node.attr == "answer" or names_a_form(node.value)
    if isinstance(node, ast.Name):
        return node.id.isupper() and node.id.lower() in FORMS
    return isinstance(node, ast.Constant) and node.value in FORMS


def comparisons(text):
    """Returns the lines that compare something with an answer form, or with its name."""
    lines = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Compare) and any(map(names_a_form, [node.left, *node.comparators])):
            lines.append(node.lineno)
        if isinstance(node, ast.MatchValue) and names_a_form(node.value):
            lines.append(node.lineno)
    return lines


def test_no_source_file_compares_a_forms_name():
    found = [f"{path}:{line}" for path in SOURCES for line in comparisons(path.read_text())]
    assert len(SOURCES) > 100 and found == []


@pytest.mark.parametrize("code", ['a == "tags"', 'a in ("quotes", b)', "card.answer != b", "a is VERDICTS"])
def test_such_a_comparison_would_be_found(code):
    assert comparisons(code) == [1]


@pytest.mark.parametrize("name", get_args(AnswerForm))
def test_a_form_can_read_all_of_its_prompts_and_has_the_usual_two(name):
    form = FORMS[name]
    assert form.prompts.keys() >= {"reasoning", "brief"}
    assert all(form.prompt_shows in student_prompt(prompt, name).variables for prompt in form.prompts)
