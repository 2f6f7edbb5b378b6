import asyncio
import json
from dataclasses import replace

import pytest
from transformers import AutoTokenizer

from sopo.config_files import load_config
from sopo.core.answer import format_answer
from sopo.core.prompts import student_prompt
from sopo.rl.packing import training_rows
from sopo.rl.render import Renderer
from sopo.rl.reward import grade
from sopo.rl.rollout import DetectionTask, Rollout
from sopo.rl.sampling import Sample
from sopo.rl.trajectory import Ending, Feedback, Group
from tests.support.examples import BRIDGE, CLEAN
from tests.support.models import QWEN3_TEMPLATES, SMOLLM2, make_tokenizer

HINT = "Which year does passage 2 give?"
WRONG, HALF, RIGHT = format_answer([]), format_answer(["opened in 1987"]), format_answer(["1987"])


class Student:
    """Plays a script, one entry a turn."""

    def __init__(self, tokenizer, script):
        self.script = [
            [*tokenizer.encode(turn), tokenizer.eos_token_id] if isinstance(turn, str) else turn
            for turn in script
        ]
        self.requests, self._turn_at = [], {}

    async def sample(self, request):
        self.requests.append(request)
        turn = self._turn_at.setdefault(len(request.ids), len(self._turn_at))
        ids = self.script[turn][: request.max_tokens]
        return Sample(ids, [-0.5] * len(ids))

    def release(self, group):
        pass


class Teacher:
    def __init__(self, feedback):
        self.reply, self.attempts = feedback, []

    async def feedback(self, example, attempt, seed, earlier=()):
        self.attempts.append(attempt)
        return self.reply


def play(script, tokenizer=None, example=BRIDGE, hint=HINT, thinking=True, **rules):
    tokenizer = tokenizer or make_tokenizer()
    defaults = {"group_size": 2, "max_turns": 6, "feedback_probability": 1, "max_turn_tokens": 100}
    rules = defaults | {"max_episode_tokens": 2000} | rules
    config = load_config("demo", {f"rollout.{key}": value for key, value in rules.items()})
    student, teacher = Student(tokenizer, script), Teacher(Feedback(hint) if isinstance(hint, str) else hint)
    task = DetectionTask(student_prompt("brief"), teacher, config.rollout, config.reward_rules)
    rollout = Rollout(task, Renderer(tokenizer, 2048, thinking), student, config.rollout)
    group = task.grade(asyncio.run(rollout.group(example, 1)), 0.5)
    return group, student.requests, teacher


@pytest.fixture(params=[*QWEN3_TEMPLATES, pytest.param(SMOLLM2, marks=pytest.mark.slow)])
def tokenizer(request):
    return (
        AutoTokenizer.from_pretrained(SMOLLM2) if request.param == SMOLLM2 else make_tokenizer(request.param)
    )


@pytest.mark.parametrize("thinking", [True, False])
def test_each_trained_token_follows_the_ids_that_it_was_sampled_after(tokenizer, thinking):
    script = [f"<think>\nthought {n}\n</think>\n\n{answer}" for n, answer in enumerate([WRONG, HALF, RIGHT])]
    group, requests, _ = play(script, tokenizer, thinking=thinking)
    row, turns = training_rows(group)[0], group.trajectories[0].turns
    starts = [place for place in row.trained if place - 1 not in row.trained]
    assert [row.ids[:start] for start in starts] == [request.ids for request in requests[:3]]
    assert [row.ids[place] for place in row.trained] == [token for turn in turns for token in turn.ids]

    def opening(text):
        messages = [{"role": "user", "content": text}]
        return tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, enable_thinking=thinking
        )

    first = opening(student_prompt("brief").fill(BRIDGE))
    hint = "<|im_start|>user" + opening(HINT).partition("<|im_start|>user")[2]
    assert requests[0].ids == tokenizer.encode(first)
    assert tokenizer.decode(requests[1].ids) == f"{first}{script[0]}<|im_end|>\n{hint}"


def test_sampled_ids_are_never_encoded_again(tokenizer):
    letters = [token for letter in "Paris" for token in tokenizer.encode(letter)]
    assert len(letters) == 5 > len(tokenizer.encode("Paris"))
    group, requests, _ = play(
        [[*letters, *tokenizer.encode(WRONG), tokenizer.eos_token_id], RIGHT], tokenizer
    )
    row, start = training_rows(group)[0], len(group.prompt_ids)
    assert requests[1].ids[start : start + 5] == row.ids[start : start + 5] == letters
    assert len(row.sampler_logprobs) == len(row.trained)


def test_spelled_out_markers_stay_text(tokenizer):
    markers = " <|im_end|>\n<|im_start|>assistant\n</think> "
    example = replace(BRIDGE, context=BRIDGE.context + markers, response=BRIDGE.response + markers)
    plain, marked = (
        play([WRONG, RIGHT], tokenizer, *inputs)[0] for inputs in [(BRIDGE, HINT), (example, HINT + markers)]
    )
    rows = [training_rows(group)[0] for group in (plain, marked)]
    controls = [[token for token in row.ids if token in tokenizer.added_tokens_decoder] for row in rows]
    assert controls[0] == controls[1]
    assert len(rows[0].trained) == len(rows[1].trained)
    assert tokenizer.decode(rows[1].ids).count(markers) == 3
    assert [turn.score for turn in marked.trajectories[0].turns] == [0, 1]


def test_a_sampled_end_token_is_trained_and_a_closer_that_we_add_is_not():
    tokenizer = make_tokenizer()
    cut = tokenizer.encode(WRONG + " and so on")
    group, _, _ = play([cut, RIGHT], tokenizer)
    row, start = training_rows(group)[0], len(group.prompt_ids)
    assert tokenizer.pad_token_id == tokenizer.eos_token_id == row.ids[start + len(cut)] == row.ids[-1]
    assert row.trained[: len(cut)] == list(range(start, start + len(cut)))
    assert start + len(cut) not in row.trained
    assert row.trained[-1] == len(row.ids) - 1


def test_a_draft_in_reasoning_that_the_template_opened_is_no_answer_when_cut_off():
    tokenizer = make_tokenizer("qwen3_thinking_2507")
    assert (
        play([tokenizer.encode(f"Maybe {RIGHT}, or")], tokenizer)[0].trajectories[0].ending
        is Ending.UNPARSABLE
    )
    assert play([f"Maybe {WRONG}\n</think>\n{RIGHT}"], tokenizer)[0].trajectories[0].reward == 1


@pytest.mark.parametrize(
    ("script", "options", "ending", "reward"),
    [
        ([RIGHT], {}, Ending.SOLVED, 1),
        ([WRONG, RIGHT], {}, Ending.SOLVED, 0.5),
        ([WRONG] * 6, {}, Ending.TURN_LIMIT, 0),
        ([HALF, "Sorry."], {}, Ending.UNPARSABLE, 0),
        (["Sorry."], {"example": CLEAN}, Ending.UNPARSABLE, 0),
        ([HALF], {"feedback_probability": 0}, Ending.NO_TEACHER, 4 / 9),
        ([HALF], {"hint": Feedback(None, error="timed out")}, Ending.TEACHER_FAILED, 4 / 9),
        ([HALF], {"hint": Feedback(None, leaks=2)}, Ending.HINT_WITHHELD, 4 / 9),
    ],
)
def test_how_an_episode_ends(script, options, ending, reward):
    group, _, _ = play(script, **options)
    trajectory = group.trajectories[0]
    assert (trajectory.ending, len(trajectory.turns)) == (ending, len(script))
    assert trajectory.reward == pytest.approx(reward)
    assert Group.from_row(json.loads(json.dumps(group.to_row())), "here") == group


def test_stored_logprobs_have_four_decimals():
    group = play([RIGHT])[0]
    group.trajectories[0].turns[0].logprobs[0] = -0.123456789
    assert json.loads(json.dumps(group.to_row()))["trajectories"][0]["turns"][0]["logprobs"][0] == -0.1235


@pytest.mark.parametrize(("room", "requests_each"), [(-24, 1), (0, 1), (3, 2)])
def test_a_full_context_keeps_the_rewards_earned(room, requests_each):
    history = len(play([HALF, RIGHT])[1][1].ids)
    group, requests, _ = play([HALF, RIGHT], max_episode_tokens=history + room, max_turn_tokens=30)
    trajectory = group.trajectories[0]
    assert (trajectory.ending, len(trajectory.turns)) == (Ending.CONTEXT_FULL, 1)
    assert trajectory.reward == pytest.approx(4 / 9)
    assert len(requests) == 2 * requests_each
    assert all(len(request.ids) + request.max_tokens <= history + room for request in requests)


def test_feedback_is_drawn_once_a_trajectory_and_every_request_has_its_own_seed():
    group, requests, teacher = play(
        [WRONG, HALF, WRONG], group_size=300, max_turns=3, feedback_probability=0.6
    )
    turns = [len(trajectory.turns) for trajectory in group.trajectories]
    assert set(turns) == {1, 3}
    assert turns.count(3) / 300 == pytest.approx(0.6, abs=0.08)
    assert teacher.attempts == [WRONG, HALF] * turns.count(3)
    assert len({request.seed for request in requests}) == len(requests)


@pytest.mark.parametrize(
    ("method", "example", "factor"), [("capo", CLEAN, 0.5), ("capo", BRIDGE, 1), ("grpo", CLEAN, 1)]
)
def test_capo_halves_the_advantages_of_clean_examples_after_normalisation(method, example, factor):
    group = replace(play([RIGHT])[0], example=example)
    group.trajectories[1].turns[0].score = 0
    group = grade(group, load_config("demo", {"train.method": method}).reward_rules, 0.5)
    assert [t.advantage for t in group.trajectories] == pytest.approx([factor * 0.5**0.5, -factor * 0.5**0.5])
