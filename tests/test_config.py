import pytest

from sopo import InputError
from sopo.cli.settings import read_overrides
from sopo.config import Config, flatten, settings
from sopo.config.sections import SHIPPED_REWARDS
from sopo.config_files import load_config, write_config
from sopo.core.files import shipped
from sopo.recipes.config import BtpropConfig, SelfPlayConfig
from sopo.recipes.factuality.training.config import FactualityConfig
from sopo.rl.reward import REWARDS
from sopo.teacher.rule import rule_hint
from sopo.training.run.identity import coaching_prompt, identity_of, prompt_of
from tests.support.examples import BRIDGE

SERVER = {"sampler.backend": "vllm-server", "sampler.urls": "http://127.0.0.1:1"}
TEACHER = {"teacher.backend": "openai", "teacher.model": "m"}


@pytest.mark.parametrize("path", sorted(shipped("configs").glob("*.toml")), ids=lambda path: path.stem)
def test_a_shipped_config_loads_by_name_and_by_path(path):
    assert load_config(path.stem) == load_config(str(path))


def test_flags_override_the_file():
    words = ["--train.steps", "7", "--loss.kl=0.1", "--log.tensorboard", "--data.tasks", "QA, Summary"]
    config = load_config("demo", read_overrides(words))
    assert (config.train.steps, config.loss.kl, config.log.tensorboard) == (7, 0.1, True)
    assert config.data.tasks == ("QA", "Summary")


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"train.step": 5}, "did you mean train.steps"),
        ({"rollout.group_size": 1}, "rollout.group_size"),
        ({"rollout.top_p": 0.8}, "rollout.top_p is not a setting"),
        ({"rollout.temperature": 0}, "rollout.temperature"),
        ({"train.learning_rate": "nan"}, "train.learning_rate"),
        ({"train.method": "ppo"}, "'sopo-rescue', 'grpo' or 'capo'"),
        ({"rollout.max_turn_tokens": 9999}, "must be below"),
        ({"teacher.backend": "local"}, "needs teacher.model"),
        ({"teacher.model": "big"}, "rule teacher has no"),
        ({"teacher.style": "direct"}, "rule teacher's styles are"),
        ({"student.layers": "4"}, "can only give verdicts"),
        ({"student.answer": "verdicts", "sft.dialogues": "a", "sft.revise_share": 0}, "hold written answers"),
        ({"teacher.backend": "openai", "teacher.model": "m"}, "base_url"),
        ({"rollout.margin_notes": True}, "needs student.answer verdicts"),
        (TEACHER | {"teacher.base_url": "http://127.0.0.1:1", "train.max_flops": 1}, "needs teacher.active_"),
        ({"sampler.max_lag": 1}, "need sampler.backend vllm-server"),
        ({"sampler.backend": "vllm-server"}, "needs sampler.urls"),
        ({"sampler.backend": "vllm", "sampler.vllm_args": "eager"}, "takes a JSON object"),
        ({"sampler.backend": "vllm", "sampler.vllm_args": '{"a": {"b": null}}'}, "has no null"),
        ({"openrlhf.flags": "--a 'b"}, "No closing quotation"),
        (SERVER | {"sampler.urls": "http://127.0.0.1:1,http://127.0.0.1:1/v1"}, "a server twice"),
        (SERVER | {"sampler.max_lag": 1, "train.refill_rounds": 1}, "needs sampler.max_lag 0"),
        (SERVER | TEACHER | {"teacher.base_url": "http://127.0.0.1:1/v1"}, "whose weights training replaces"),
    ],
)
def test_a_mistyped_or_impossible_setting_is_refused(overrides, cause):
    with pytest.raises(InputError, match=cause):
        load_config("demo", overrides)


@pytest.mark.parametrize(
    "overrides",
    [
        {"teacher.api_key_env": "sk-secret"},
        {"teacher.api_key": "sk-secret"},
        {"sampler.backend": "vllm", "sampler.vllm_args": '{"hf_token": "sk-secret"}'},
        {"openrlhf.flags": "--logger.wandb.key=sk-secret"},
        {"teacher.base_url": "http://me:sk-secret@127.0.0.1/v1"},
    ],
)
def test_a_key_in_the_wrong_place_is_refused_and_not_echoed(overrides):
    teacher = {"teacher.backend": "openai", "teacher.model": "m", "teacher.base_url": "http://127.0.0.1/v1"}
    with pytest.raises(InputError) as caught:
        load_config("demo", teacher | overrides)
    assert "sk-secret" not in str(caught.value)


def test_a_mistake_in_the_file_names_the_file(tmp_path):
    path = tmp_path / "mine.toml"
    for text, cause in [("[trian]\nsteps = 1", "did you mean train"), ("steps = = 1", "line 1")]:
        path.write_text(text)
        with pytest.raises(InputError, match=f"mine.toml.*{cause}"):
            load_config(str(path))


@pytest.mark.parametrize("kind", [Config, SelfPlayConfig, BtpropConfig, FactualityConfig])
def test_every_setting_is_described(kind):
    assert [key for key, _, text in settings(kind) if not text.endswith(".") or "\n" in text] == []


@pytest.mark.parametrize("method", ["grpo", "capo"])
@pytest.mark.parametrize("name", ["one-gpu", "one-node", "paper"])
def test_a_baseline_differs_only_in_its_method(name, method):
    assert load_config(f"{name}-{method}") == load_config(name, {"train.method": method}) != load_config(name)


def test_a_config_extends_a_shipped_one_or_a_neighbour_but_not_itself(tmp_path):
    (tmp_path / "base.toml").write_text('extends = "demo"\nseed = 5\n[train]\nsteps = 7')
    (tmp_path / "mine.toml").write_text('extends = "base.toml"\n[train]\nlearning_rate = 0.5')
    changes = {"seed": 5, "train.steps": 7, "train.learning_rate": 0.5}
    assert load_config(str(tmp_path / "mine.toml")) == load_config("demo", changes)
    for parent, cause in [("mine.toml", "mine.toml extends itself"), ("gone", "base.toml: gone is neither")]:
        (tmp_path / "base.toml").write_text(f'extends = "{parent}"')
        with pytest.raises(InputError, match=cause):
            load_config(str(tmp_path / "mine.toml"))


def test_true_is_no_number(tmp_path):
    (tmp_path / "config.toml").write_text("[sft]\nepochs = true")
    with pytest.raises(InputError, match="epochs takes a number"):
        load_config(str(tmp_path / "config.toml"))


def test_the_command_tells_its_version(sopo, capfd):
    with pytest.raises(SystemExit):
        sopo("--version")
    assert capfd.readouterr().out.startswith("sopo 0.")


@pytest.mark.parametrize(
    ("key", "value", "enabling"),
    [("loss.clip", 0.2, {"train.updates_per_batch": 2}), ("lora.alpha", 8, {"lora.rank": 4})],
)
def test_a_setting_without_effect_is_refused_except_in_a_runs_record(tmp_path, key, value, enabling):
    with pytest.raises(InputError, match=f"{key} has no effect"):
        load_config("demo", {key: value})
    assert flatten(load_config("demo", {key: value} | enabling))[key] == value
    (tmp_path / "config.toml").write_text(f"{key} = {value}")
    with pytest.raises(InputError, match=f"{key} has no effect"):
        load_config(str(tmp_path / "config.toml"))
    (tmp_path / "run.json").write_text("{}")
    assert flatten(load_config(str(tmp_path / "config.toml")))[key] == value


def test_every_shipped_reward_has_a_function():
    assert set(SHIPPED_REWARDS) == {"f1", *REWARDS}


@pytest.mark.parametrize("style", ["socratic", "pointer"])
def test_the_rule_teachers_default_style_is_its_pointer_and_a_run_may_use_either_name(style):
    config, default = load_config("demo", {"teacher.style": style}), load_config("demo")
    assert rule_hint(BRIDGE, "", config.teacher.style) == rule_hint(BRIDGE, "", default.teacher.style)
    assert identity_of(config, {})["rule teacher's style"] == "pointer"


@pytest.mark.parametrize("name", ["demo", "ragtruth-cpu", "ragtruth-qa", "paper"])
def test_a_config_changes_to_verdicts_without_another_prompt(name):
    student = load_config(name, {"student.answer": "verdicts", "sft.dialogues": ""}).student
    assert prompt_of(student).origin.name == "verdicts.txt"


def test_a_stored_config_takes_another_teacher_and_another_form(tmp_path):
    write_config(tmp_path / "config.toml", load_config("demo-verdicts"))
    changes = TEACHER | {"teacher.base_url": "http://127.0.0.1:1/v1"}
    changes |= {"student.answer": "quotes", "student.layers": 0}
    config = load_config(str(tmp_path / "config.toml"), changes)
    assert coaching_prompt(config).origin.name == "socratic.txt"
    assert prompt_of(config.student).origin.name == "reasoning.txt"
