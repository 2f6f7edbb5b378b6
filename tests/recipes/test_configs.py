import pytest

from sopo import InputError
from sopo.config_files import read_config
from sopo.recipes.config import BtpropConfig, SelfPlayConfig
from tests.support.runs import ROOT


@pytest.mark.parametrize("machine", ["laptop", "gpu"])
@pytest.mark.parametrize(("name", "kind"), [("selfplay", SelfPlayConfig), ("btprop", BtpropConfig)])
def test_the_shipped_recipes_load(name, kind, machine):
    config = read_config(kind, ROOT / f"configs/recipes/{name}-{machine}.toml", None)
    writer = config.generator.model if name == "selfplay" else ""
    assert ("Qwen3" in (writer or config.student.model)) == (machine == "gpu")


def test_the_belief_trees_for_a_gpu_are_those_that_were_measured():
    measured, gpu = (
        read_config(BtpropConfig, ROOT / f"configs/recipes/btprop-{name}.toml", None)
        for name in ("pages", "gpu")
    )
    assert gpu.judge.model == measured.judge.model
    assert gpu.btprop.model_dump(exclude={"train_claims"}) == measured.btprop.model_dump(
        exclude={"train_claims"}
    )


def test_a_taggers_game_keeps_its_sampling_settings_for_the_generator():
    config = read_config(SelfPlayConfig, ROOT / "configs/recipes/selfplay-qa.toml", None)
    assert config.rollout.max_episode_tokens == 1024 != config.detector_stage().rollout.max_episode_tokens
    with pytest.raises(InputError, match=r"train\.steps must be 0"):
        read_config(SelfPlayConfig, ROOT / "configs/recipes/selfplay-qa.toml", {"train.steps": 1})
