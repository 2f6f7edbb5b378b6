import pytest
import torch

from sopo.config import LearnerConfig, LoraConfig
from sopo.engines.learning.learner import load_learner
from sopo.engines.learning.lora import add_adapter, merged_weights
from sopo.engines.loading import load_model
from sopo.engines.ranks import join_ranks
from sopo.rl.packing import TrainingRow
from tests.support.batches import BATCHES, objective
from tests.support.examples import load
from tests.support.models import stock_logprobs, stock_model
from tests.support.runs import history, same_weights

pytestmark = pytest.mark.slow

ROW = BATCHES["even"][0][0]


@pytest.mark.parametrize(("stage", "tied"), [(0, True), (2, False), (3, True), (3, False)])
def test_the_merged_model_and_the_adapter_both_follow_the_trainer_and_the_base_stays(
    tiny, tmp_path, stage, tied
):
    from peft import PeftModel

    base = tiny(tie_word_embeddings=tied)
    learner = load_learner(base, "fp32", LearnerConfig(zero_stage=stage), join_ranks(), LoraConfig(rank=4))
    for _ in range(2):
        learner.update(learner.plan(BATCHES["even"]), objective, 1e-2)
        learner.export(tmp_path / "merged")
    learner.export_adapter(tmp_path / "adapter")

    def gap(model):
        logprobs = stock_logprobs(model, ROW.ids, ROW.trained).tolist()
        return learner.gap(TrainingRow(ROW.ids, ROW.trained, 0, logprobs), 1.0)

    assert gap(stock_model(base)) > 0.1
    assert gap(stock_model(tmp_path / "merged")) < 1e-4
    assert gap(PeftModel.from_pretrained(stock_model(base), tmp_path / "adapter")) < 1e-4
    frozen = {
        name.replace(".base_layer", ""): learner._whole(weight)
        for name, weight in learner.model.named_parameters()
        if ".lora_" not in name
    }
    torch.testing.assert_close(frozen, dict(stock_model(base).named_parameters()), atol=0, rtol=0)
    learner.close()


def test_in_bf16_a_change_far_below_the_weights_spacing_survives_the_merge(tiny):
    model = load_model(tiny(hidden_size=256, intermediate_size=1024, num_hidden_layers=1), "bf16")
    add_adapter(model, LoraConfig(rank=4), 0)
    layer = model.model.layers[0].mlp.up_proj
    torch.nn.init.normal_(layer.lora_B["default"].weight, std=1e-4)
    change, base = layer.get_delta_weight("default").float(), layer.weight.float()
    first, again = (
        dict(merged_weights(model, torch.detach))["model.layers.0.mlp.up_proj.weight"] for _ in "12"
    )
    nearest, ours = (
        ((w.float() - base) * change).sum() / change.square().sum()
        for w in ((base + change).bfloat16(), first)
    )
    assert nearest < 0.5 and ours.item() == pytest.approx(1, abs=0.03) and torch.equal(first, again)


@pytest.mark.parametrize("stage", [0, 3])
def test_a_lora_run_resumes_exactly_from_checkpoints_without_the_frozen_weights(train, stage):
    settings = {"lora__rank": 2, "eval__every": 0, "learner__zero_stage": stage}
    settings |= {"learner__gradient_checkpointing": True, "sft__steps": 1, "sft__batch_size": 2}
    straight = train("straight", **settings)[2]
    train("cut", **settings, train__steps=2)
    code, _, cut = train("cut", **settings)
    assert (code, history(cut)) == (0, history(straight))
    assert same_weights(cut / "model", straight / "model")
    assert not same_weights(cut / "model", cut / "sft" / "model")
    assert all(line["logprob_gap"] < 1e-4 < line["grad_norm"] for line in load(cut / "metrics.jsonl"))
    saved = torch.load(next(cut.glob("checkpoints/step-*/*/*model_states.pt")), weights_only=False)
    assert not saved["frozen_param_fragments"]
    assert not [name for name in saved["module"] or () if ".base_layer." in name]
