import math

import pytest

from sopo import Example, Score, SopoError, train_task
from sopo.core.prompts import student_prompt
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
