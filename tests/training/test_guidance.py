"""The teacher must teach: a hint has to reach the student, and a rescue the first turn."""

import json
from itertools import islice

import pytest
import torch

from sopo.cli import main
from sopo.config_files import load_config
from sopo.engines.learning.learner import load_learner
from sopo.engines.loading import load_renderer
from sopo.engines.ranks import join_ranks
from sopo.rl.packing import TrainingRow, pack_of
from sopo.rl.reward import grade
from sopo.rl.trajectory import Ending, Group, Trajectory, Turn
from sopo.selftest.guidance import beats_grpo
from sopo.training.step import PolicyUpdate
from sopo.training.supervised.blindspot import blindspot_dialogues
from sopo.training.supervised.dialogues import training_row
from tests.support.examples import BRIDGE, load
from tests.support.runs import flags


@pytest.fixture(scope="module")
def cold_start(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blindspot") / "start"
    assert main(["sft", "blindspot", "--out", str(folder)]) == 0
    return folder


@pytest.fixture
def blindspot(sopo, cold_start, tmp_path):
    def run(name, **settings):
        words = ["train", "blindspot", "--sft.reuse", cold_start, "--out", tmp_path / name]
        code, _, errors = sopo(*words, *flags(settings))
        assert code == 0, errors
        return tmp_path / name

    return run


def recovery(run):
    steps = load(run / "metrics.jsonl")
    return sum(step["recovered"] * step["hints"] for step in steps) / sum(step["hints"] for step in steps)


@pytest.mark.slow
def test_the_hint_reaches_the_student(blindspot):
    one_step = {"train.steps": 1, "train.prompts_per_step": 96, "rollout.max_turns": 2, "eval.every": 0}
    asked, nudged = (
        blindspot("asked", **one_step),
        blindspot("nudged", **one_step, teacher__style="try-again"),
    )
    assert recovery(asked) > 0.3 and recovery(nudged) < 0.1


@pytest.mark.slow
def test_guidance_teaches_the_first_turn_and_stops_at_the_level(blindspot):
    run = blindspot("run", train__steps=30, train__stop_at_f1=0.9)
    first, *others, last = (line["span"]["f1"] for line in load(run / "validation.jsonl"))
    assert first < 0.05 and max(others, default=0) < 0.9 <= last
    assert len(load(run / "metrics.jsonl")) < 30


@pytest.mark.slow
def test_the_selftest_finds_that_guidance_beats_grpo(cold_start, tmp_path):
    finding = beats_grpo({"sft.reuse": str(cold_start), "student.precision": "auto"}, tmp_path)
    figures = finding.figures
    assert finding.status == "ok" and figures["grpo_f1"] < 0.9 <= figures["f1"]
    assert figures["grpo_flops"] >= 2 * figures["flops"]


@pytest.mark.slow
def test_a_pilot_favours_guidance_on_the_blind_spots(sopo, cold_start, tmp_path):
    code, output, errors = sopo(
        "pilot", "blindspot", "--sft.reuse", cold_start, "--out", tmp_path, "--json", "--minutes", 60
    )
    assert code == 0, errors
    result = json.loads(output)
    recovered, scores, flops = result["recovered"], result["span_f1"], result["training"]["flops"]
    assert recovered["try_again"] < 0.1 < 0.3 < recovered["teacher"] < 0.7 < recovered["leak"]
    assert 0.25 < result["groups_failed"] < 0.42  # half of two thirds of the rows
    assert scores["start"] < 0.05 and scores["guided"] > 0.9
    assert flops["guided"] <= flops["grpo"] < 1.5 * flops["guided"]
    # The first round to pass the ceiling is the last. GRPO's luck in it depends on the processor's rounding.
    assert result["training"]["steps"]["guided"] <= 40
    assert result["verdict"] == "guidance helps" or scores["grpo"] > 0.85


def test_the_blank_student_spells_its_task_in_phrases_and_other_text_in_bytes():
    renderer = load_renderer("blindspot-blank")
    ids = {i for dialogue in islice(blindspot_dialogues(), 300) for i in training_row(dialogue, renderer).ids}
    assert not [token for token in renderer.tokenizer.convert_ids_to_tokens(list(ids)) if "<0x" in token]
    assert renderer.text(renderer.answer("Größe: 14 days 🙂")) == "Größe: 14 days 🙂"


@pytest.mark.parametrize(("method", "is_learnt"), [("sopo-rescue", True), ("sopo", False)])
def test_the_rescue_reaches_the_first_turn(method, is_learnt):
    """All episodes tie, so only the rescue can teach. To this blank model, the revision is very unlikely."""
    config = load_config("blindspot", {"train.method": method})
    learner = load_learner(config.student.model, "fp32", config.learner, join_ranks())
    prompt, wrong, hint, revised = [1, 2, 3], [4, 5], [6], [7, 8]

    def as_first_turn():
        with torch.no_grad():
            return learner.policy(pack_of([TrainingRow(prompt + revised, [3, 4])]), 1.0)[0]

    turns = [Turn([], wrong, [-6.0] * 2, "", score=0.0), Turn(hint, revised, [-6.0] * 2, "", score=1.0)]
    group = grade(Group(BRIDGE, prompt, [Trajectory(turns, Ending.SOLVED)] * 2), config.reward_rules, 0.5)
    before = as_first_turn()
    PolicyUpdate(learner, config.train, config.loss, config.rollout.temperature).apply([group], 1e-3)
    assert before.max() < -5 and group.kept == is_learnt
    assert bool((as_first_turn() > before + 0.5).all()) == is_learnt
    learner.close()
