import peft
import pytest
import torch

from sopo import Detector
from sopo.core.answer import format_answer
from sopo.engines.loading import load_model
from tests.support.examples import CONTEXT, RESPONSE, save
from tests.support.models import stock_model
from tests.support.runs import colour_rows, flags


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def write_adapter(base, folder, seed):
    torch.manual_seed(seed)
    settings = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", init_lora_weights=False)
    model = peft.get_peft_model(stock_model(base), settings)
    model.save_pretrained(folder)
    return model


def test_an_adapter_is_loaded_on_its_base_and_again_when_it_changes(tiny, tmp_path):
    ids = torch.arange(10)[None]
    for seed in (0, 1):
        theirs = write_adapter(tiny(), tmp_path / "adapter", seed)
        ours = load_model(tmp_path / "adapter", "fp32")
        ours.set_attn_implementation("eager")
        assert torch.allclose(ours(ids).logits, theirs(ids).logits, atol=1e-3)
        assert not torch.allclose(ours(ids).logits, stock_model(tiny())(ids).logits, atol=1e-1)


def test_an_adapter_is_a_detector(tiny, tmp_path):
    write_adapter(tiny(), tmp_path / "adapter", 0)
    found = Detector(tmp_path / "adapter", prompt="brief", max_tokens=4).detect(CONTEXT, RESPONSE)
    assert found.failure == "unparsable"  # a random model, but it read the row


@pytest.mark.slow
def test_training_starts_from_an_adapter(sopo, tiny, tmp_path):
    theirs = write_adapter(tiny(), tmp_path / "adapter", 0).merge_and_unload()
    data = save(
        tmp_path / "data.jsonl",
        colour_rows(10, "train") + colour_rows(2, "validation") + colour_rows(2, "test"),
    )
    turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": format_answer([])}]
    (tmp_path / "config.toml").write_text(f'data.source = "{data}"')
    settings = {
        "student.model": tmp_path / "adapter",
        "student.prompt": "brief",
        "sft.dialogues": save(tmp_path / "dialogues.jsonl", [{"messages": turns}] * 4),
        "sft.steps": 1,
        "sft.learning_rate": 1e-6,
        "rollout.max_turn_tokens": 4,
        "rollout.max_episode_tokens": 512,
        "learner.zero_stage": 0,
        "out": tmp_path / "run",
    }
    code, _, errors = sopo("sft", tmp_path / "config.toml", *flags(settings))
    assert code == 0, errors
    ids = torch.arange(10)[None]
    assert torch.allclose(stock_model(tmp_path / "run" / "model")(ids).logits, theirs(ids).logits, atol=0.05)
