import gc
import json
from functools import cache

import pytest
import torch

from sopo.config import LearnerConfig
from sopo.engines.devices import cpu_threads
from sopo.engines.learning import zero
from sopo.engines.learning.learner import Diverged, Learner, load_learner
from sopo.engines.loading import load_model
from sopo.engines.ranks import join_ranks
from sopo.rl.loss import RowLoss
from sopo.rl.packing import TrainingRow
from tests.support.batches import BATCHES, multi_turn_group, objective, one_update
from tests.support.models import stock_logprobs, stock_model
from tests.support.runs import launch

pytestmark = pytest.mark.slow


@cache
def stock_update(folder, batch, clip):
    model, rows = stock_model(folder), [row for group in BATCHES[batch] for row in group]
    loss = torch.cat([-row.advantage * stock_logprobs(model, row.ids, row.trained) for row in rows]).mean()
    loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
    return loss.item(), norm.item(), {name: weight.grad for name, weight in model.named_parameters()}


def assert_is_token_mean(folder, batch, metrics, gradient, clip=1e9):
    loss, norm, expected = stock_update(folder, batch, clip)
    assert (metrics["loss"], metrics["grad_norm"]) == pytest.approx((loss, norm), rel=1e-4)
    torch.testing.assert_close(gradient, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("stage", [0, 1, 2, 3])
@pytest.mark.parametrize(("tokens", "clip"), [(1, 1e9), (100, 0.1), (10_000, 1e9)])
def test_the_gradient_is_the_token_mean_at_any_micro_batch_size(tiny, stage, tokens, clip):
    learner, *results = one_update(
        tiny(), "even", zero_stage=stage, micro_batch_tokens=tokens, max_grad_norm=clip
    )
    learner.close()
    assert_is_token_mean(tiny(), "even", *results, clip)


def test_two_ranks_with_uneven_or_no_work_give_that_gradient_and_export_whole_weights(tiny, tmp_path):
    loads = [("even", 100), ("even", 10_000), ("one group", 10_000)]
    cases = [
        {"model": model, "batch": batch, "zero_stage": stage, "micro_batch_tokens": tokens}
        for model, stages in [
            (tiny(), [0, 1, 2, 3]),
            (tiny(tie_word_embeddings=False), [3]),
            (tiny("gemma2"), [3]),
        ]
        for stage in stages
        for batch, tokens in loads
    ]
    cases += [cases[0] | {"zero_stage": stage, "offload_optimizer": True} for stage in (2, 3)]
    adapted = [case | {"lora_rank": 4} for case in cases if case["micro_batch_tokens"] == 100]
    cases += adapted
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    result = launch("tests/support/batches.py", tmp_path, tmp_path / "cases.json", ranks=2)
    assert result.returncode == 0, result.stderr

    @cache
    def adapted_on_one_rank(model):
        learner, _, gradient = one_update(model, "even", lora_rank=4, zero_stage=0, micro_batch_tokens=100)
        learner.close()
        return gradient

    for index, case in enumerate(cases):
        metrics, gradient, weights = torch.load(tmp_path / f"{index}.pt")
        if case in adapted:
            torch.testing.assert_close(gradient, adapted_on_one_rank(case["model"]), atol=1e-5, rtol=0)
        else:
            assert_is_token_mean(case["model"], case["batch"], metrics, gradient)
        exported, before = stock_model(tmp_path / str(index)), stock_model(case["model"])
        torch.testing.assert_close(
            dict(exported.named_parameters()), weights, atol=0, rtol=0, check_device=False
        )
        assert torch.equal(exported.lm_head.weight, before.lm_head.weight) == (case in adapted)
        assert not torch.equal(*(m.model.layers[0].mlp.up_proj.weight for m in (exported, before)))


@pytest.mark.parametrize("stage", [0, 2, 3])
def test_an_offloaded_optimiser_sees_the_same_gradient(tiny, stage):
    learner, *results = one_update(
        tiny(), "even", zero_stage=stage, offload_optimizer=True, micro_batch_tokens=100, max_grad_norm=0.1
    )
    wrapper = learner.engine.optimizer
    assert wrapper.offload_optimizer if stage == 3 else wrapper.cpu_offload
    learner.close()
    assert_is_token_mean(tiny(), "even", *results, 0.1)


def test_at_stage_3_weights_can_be_read_after_a_pass_with_no_backward(tiny, monkeypatch):
    settings = zero.settings

    def as_for_a_large_model(*arguments):
        values = settings(*arguments)
        values["zero_optimization"] |= {
            "stage3_max_reuse_distance": 20_000,
            "stage3_prefetch_bucket_size": 5_000,
        }
        values["zero_optimization"]["stage3_param_persistence_threshold"] = 0
        return values

    monkeypatch.setattr(zero, "settings", as_for_a_large_model)
    learner, *_ = one_update(tiny(num_hidden_layers=8), "even", zero_stage=3, micro_batch_tokens=100)
    for _ in range(2):
        learner.update(learner.plan(BATCHES["even"]), objective, 1e-3)
        learner.gap(TrainingRow([1, 2, 3], [2], 0, [0.0]), 1.0)
        assert sum(weight.numel() for _, weight in learner.weights()) == learner.parameter_count
    learner.close()


def test_at_stage_3_the_model_is_never_whole_and_later_models_are(tiny):
    with zero.sharded_loading(LearnerConfig(zero_stage=3), torch.float32):
        assert not any(weight.numel() for weight in load_model(tiny(), "fp32").parameters())
    assert all(weight.numel() for weight in load_model(tiny(), "fp32").parameters())


@pytest.mark.parametrize("stage", [0, 3])
def test_checkpointing_half_the_layers_gives_the_same_gradient(tiny, stage):
    learner, *results = one_update(tiny(), "even", zero_stage=stage, checkpointed_share=0.5)
    assert [layer.gradient_checkpointing for layer in learner.model.model.layers] == [True, False]
    learner.close()
    assert_is_token_mean(tiny(), "even", *results)


def update_with(learner, loss):
    return learner.update(
        learner.plan(BATCHES["even"]), lambda _, rows: [RowLoss(loss(r), {}) for r in rows], 1e-3
    )


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("stage", [0, 1, 2, 3])
def test_a_zero_gradient_is_reported_and_one_that_is_not_finite_stops_the_run(tiny, stage, precision):
    learner = Learner(load_model(tiny(), precision), LearnerConfig(zero_stage=stage), join_ranks())
    assert update_with(learner, torch.sum)["grad_norm"] > 0
    assert update_with(learner, lambda row: row.sum() * 0)["grad_norm"] == 0
    with pytest.raises(Diverged):  # the loss itself is 0
        update_with(learner, lambda row: (row - row.detach()).abs().sqrt().sum())
    learner.close()


def test_ten_times_the_groups_hold_no_more_activations_at_once(tiny):
    class Saved:
        live = peak = 0

        def __init__(self, tensor):
            self.tensor = tensor.detach()
            Saved.live += tensor.nbytes
            Saved.peak = max(Saved.peak, Saved.live)

        def __del__(self):
            Saved.live -= self.tensor.nbytes

    config = LearnerConfig(zero_stage=0, micro_batch_tokens=110, gradient_checkpointing=False)
    learner, peaks = Learner(load_model(tiny(), "fp32"), config, join_ranks()), []
    for count in (2, 20):
        with torch.autograd.graph.saved_tensors_hooks(Saved, lambda saved: saved.tensor):
            learner.update(learner.plan([multi_turn_group(seed) for seed in range(count)]), objective, 1e-3)
        peaks.append(Saved.peak)
    learner.close()
    assert 0 < peaks[1] <= 1.02 * peaks[0]


def live_bytes():
    gc.collect()
    tensors = [item for item in gc.get_objects() if type(item) in (torch.Tensor, torch.nn.Parameter)]
    return sum({t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in tensors}.values())


@pytest.mark.parametrize("stage", [0, 2, 3])
def test_closing_frees_the_weights_and_the_optimiser(tiny, stage):
    before = live_bytes()
    learner = Learner(load_model(tiny(), "fp32"), LearnerConfig(zero_stage=stage), join_ranks())
    update_with(learner, torch.sum)
    assert live_bytes() - before >= 12 * learner.parameter_count
    learner.close()
    assert live_bytes() - before < learner.parameter_count


@pytest.mark.parametrize(("stage", "tokens"), [(2, 1), (3, 10_000)])
def test_the_bf16_gradient_is_close_to_the_fp32_one(tiny, stage, tokens):
    gradients = []
    for precision in ("fp32", "bf16"):
        learner, _, gradient = one_update(
            tiny(), "even", precision, zero_stage=stage, micro_batch_tokens=tokens
        )
        learner.close()
        gradients.append(torch.cat([part.flatten() for part in gradient.values()]))
    assert 0 < (gradients[0] - gradients[1]).norm() < 0.1 * gradients[0].norm()


@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize("stage", [2, 3])
def test_in_bf16_the_passes_are_summed_in_fp32(tiny, stage, offload):
    """Each later pass gives 1/512 of the first one's gradient, which a sum in bf16 would round away."""
    config = LearnerConfig(zero_stage=stage, offload_optimizer=offload, gradient_checkpointing=False)
    learner = Learner(load_model(tiny(), "bf16"), config, join_ranks())
    (pack,) = learner.plan([[TrainingRow([1, 2, 3], [2])]])

    def norm_of_sum(shares):
        scales = iter(len(shares) * share for share in shares)  # undoes the mean over tokens

        def scaled(_, rows):
            return [RowLoss(next(scales) * rows[0].sum(), {})]

        return learner.update([pack] * len(shares), scaled, 0.0)["grad_norm"]

    ratio = norm_of_sum([1] + [1 / 512] * 15) / norm_of_sum([1])
    learner.close()
    assert ratio == pytest.approx(1 + 15 / 512, abs=0.002)


def test_an_offloaded_optimiser_has_the_ranks_threads_although_vllm_took_them(tiny, monkeypatch):
    learner = Learner(load_model(tiny(), "fp32"), LearnerConfig(offload_optimizer=True), join_ranks())
    monkeypatch.setattr(learner.ranks, "threads", 2)
    seen = set()
    learner.optimizer.register_step_pre_hook(lambda *_: seen.add(torch.get_num_threads()))
    with cpu_threads(1):  # as vLLM leaves the process
        update_with(learner, torch.sum)
        assert (seen, torch.get_num_threads()) == ({2}, 1)
    learner.close()


@pytest.mark.parametrize("stage", [0, 2, 3])
def test_in_bf16_steps_too_small_for_the_weights_still_add_up(tiny, stage):
    learner = Learner(load_model(tiny(), "bf16"), LearnerConfig(zero_stage=stage), join_ranks())
    for _ in range(6):  # below 1, bf16 has steps of 0.004
        learner.update(learner.plan(BATCHES["one group"]), objective, 1e-3)
    assert (dict(learner.weights())["model.norm.weight"] != 1).any()
    learner.close()


@pytest.mark.parametrize("kind", ["qwen3", "gemma2"])
def test_sharded_loading_in_bf16_leaves_every_buffer_as_it_is(tiny, kind):
    learner = load_learner(tiny(kind), "bf16", LearnerConfig(zero_stage=3), join_ranks())
    learner.update(learner.plan(BATCHES["one group"]), objective, 0.0)
    ours, plain = (dict(model.named_buffers()) for model in (learner.model, load_model(tiny(kind), "bf16")))
    learner.close()
    assert any(buffer.dtype == torch.float32 for buffer in plain.values())
    torch.testing.assert_close(ours, plain, atol=0, rtol=0)
