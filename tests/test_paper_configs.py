"""The paper's configs follow the paper and its release, or docs/evaluation.md says where they do not."""

import pytest

from sopo import InputError
from sopo.config import flatten
from sopo.config_files import load_config
from tests.support.runs import ROOT

PUBLISHED = {
    "student.precision": "bf16",
    "data.source": "ragtruth",
    "data.validation_share": 0,
    "data.cold_start_share": 5_090 / 15_090,
    "train.steps": 632,
    "train.prompts_per_step": 64,
    "train.learning_rate": 1e-6,
    "train.updates_per_batch": 1,
    "train.refill_rounds": 0,
    "rollout.group_size": 8,
    "rollout.max_turns": 6,
    "rollout.success_f1": 0.6,
    "rollout.feedback_probability": 0.6,
    "rollout.temperature": 1,
    "rollout.max_turn_tokens": 8192,
    "rollout.max_episode_tokens": 32768,
    "teacher.model": "Qwen/Qwen3-Next-80B-A3B-Instruct",
    "teacher.temperature": 0.7,
    "teacher.top_k": 5,
    "teacher.max_tokens": 4096,
    "teacher.leak_guard": "count",
    "reward.turns": "mean",
    "reward.scaling": "centred",
    "reward.turn_penalty": 0.2,
    "reward.min_scale": 0.1,
    "reward.weight_by_tokens": True,
    "loss.clip": 0.4,
    "loss.kl": 0,
    "loss.sequence_mask": "update",
    "loss.min_sequence_ratio": 0.97,
    "loss.max_sequence_ratio": 1.1,
    "loss.max_token_ratio": 5,
    "learner.warmup_share": 0.01,
    "learner.weight_decay": 0.05,
    "learner.max_grad_norm": 1,
    "lora.rank": 0,
    "sampler.max_lag": 2,
    "eval.every": 0,
    "eval.temperature": 0,
}


def departures(name):
    values = flatten(load_config(name))
    return {key for key, value in PUBLISHED.items() if values[key] != value}


@pytest.mark.parametrize("name", ["one-node", "paper", "paper-recipe"])
def test_every_setting_that_departs_is_listed(name):
    listed = (ROOT / "docs/evaluation.md").read_text().partition("### Differences from the paper")[2]
    assert [key for key in departures(name) if f"`{key}" not in listed] == []


def test_the_recipe_has_a_cold_start_and_departs_only_by_validating():
    assert load_config("paper-recipe").sft.dialogues
    assert departures("paper-recipe") == {"data.validation_share", "eval.every"}


def test_bounds_that_the_releases_mask_would_never_reach_are_refused():
    with pytest.raises(InputError, match="min_sequence_ratio has no effect"):
        load_config("paper", {"loss.min_sequence_ratio": 0.5})
    for enabling in ({"train.updates_per_batch": 2}, {"loss.sequence_mask": "sampler"}):
        assert (
            load_config("paper", {"loss.min_sequence_ratio": 0.5} | enabling).loss.min_sequence_ratio == 0.5
        )
