import math

import pytest

from sopo import Example, Score, SopoError, train_task
from sopo.core.prompts import student_prompt
from sopo.recipes.task_code import scoring_digest
from tests.support.examples import load
from tests.support.runs import colour_rows

EXAMPLES = [
    Example(id=r["id"], context=r["context"], response=r["response"]) for r in colour_rows(8, "train")
]


class SayRed:
    reward = 1.0

    def prompt(self, example):
        return student_prompt("brief").fill(example)

    async def score(self, example, answer):
        if '"red"' in answer:
            return Score(self.reward, {"red": 1})
        return Score(0, {"red": 0}, feedback="Try again.")


def test_a_task_is_learnt_over_several_turns(guesser, tmp_path):
    model = train_task(SayRed(), EXAMPLES, tmp_path, config=guesser, settings={"train.steps": 8})
    lines = load(tmp_path / "metrics.jsonl")
    assert lines[0]["turns"] > 1
    assert lines[-1]["task_red"] > lines[0]["task_red"] + 0.2
    assert (model / "model.safetensors").exists()


def test_a_reward_that_is_no_number_stops_the_run(guesser, tmp_path):
    task = SayRed()
    task.reward = math.nan
    with pytest.raises(SopoError, match="not finite"):
        train_task(task, EXAMPLES, tmp_path, config=guesser)


def test_a_run_refuses_to_resume_under_another_score(guesser, tmp_path):
    task = SayRed()
    train_task(task, EXAMPLES, tmp_path, config=guesser, settings={"train.steps": 1})
    train_task(task, EXAMPLES, tmp_path, config=guesser, settings={"train.steps": 2})
    task.reward = 0.9
    with pytest.raises(SopoError, match="the task's way of scoring changed"):
        train_task(task, EXAMPLES, tmp_path, config=guesser, settings={"train.steps": 3})


TASK = """
BONUS = 1
def helper(answer):
    return len(answer) + BONUS
class Task:
    calls = 0
    def unused(self):
        return 7
    def weigh(self, values):
        return sum(helper(value) * 2 for value in values)
    async def score(self, example, answer):
        self.calls += 1
        return self.weigh([answer]) - 3
"""


@pytest.mark.parametrize("has_file", [True, False])
@pytest.mark.parametrize(
    ("old", "new", "is_seen"),
    [
        ("- 3", "- 4", True),
        ("* 2", "* 5", True),
        ("len(", "int(", True),
        ("BONUS = 1", "BONUS = 2", True),
        ("calls = 0", "calls = 9", False),
        ("return 7", "return 8", False),
    ],
)
def test_an_edit_is_seen_wherever_the_score_reaches(tmp_path, has_file, old, new, is_seen):
    def digest_of(text, name):
        if has_file:
            (tmp_path / name).write_text(text)
        module = {"__name__": "mine"}
        exec(compile(text, str(tmp_path / name), "exec"), module)
        return scoring_digest(module["Task"]())

    assert (digest_of(TASK, "before.py") != digest_of(TASK.replace(old, new), "after.py")) == is_seen
