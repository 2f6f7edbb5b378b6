import peft
import pytest
import torch

from sopo import Detector
from sopo.engines.loading import load_model
from tests.support.examples import CONTEXT, RESPONSE
from tests.support.models import stock_model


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
