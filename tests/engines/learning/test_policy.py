from unittest.mock import Mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sopo.engines import attention
from sopo.engines.learning import policy
from sopo.engines.learning.policy import Policy, by_row
from sopo.engines.loading import load_model
from sopo.rl.packing import TrainingRow, pack_of
from tests.support.batches import multi_turn_group
from tests.support.models import stock_logprobs, stock_model


def assert_equal_to_stock(folder, rows, checkpointing=False, device="cpu"):
    model, stock = load_model(folder, "fp32").to(device).train(), stock_model(folder)
    if checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    ours = Policy(model)
    for pack in [pack_of(rows)] if ours.shares_prefixes else [pack_of([row]) for row in rows]:
        logprobs, entropies = (by_row(pack, values) for values in ours(pack, 0.7))
        expected = [stock_logprobs(stock, row.ids, row.trained, 0.7) for row in pack.rows]
        torch.testing.assert_close(logprobs, expected, atol=1e-4, rtol=0, check_device=False)
        logits = stock(torch.tensor([pack.rows[0].ids])).logits[0, pack.rows[0].trained[0] - 1] / 0.7
        assert entropies[0][0].item() == pytest.approx(
            torch.distributions.Categorical(logits=logits).entropy().item(), abs=1e-4
        )
        for side in (logprobs, expected):
            sum(row.advantage * values.mean() for row, values in zip(pack.rows, side, strict=True)).backward()
    gradients = [{name: weight.grad for name, weight in side.named_parameters()} for side in (model, stock)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0, check_device=False)
    return ours


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("qwen3", {}),
        ("qwen3", {"tie_word_embeddings": False}),
        ("llama", {}),
        ("qwen2", {}),
        ("mistral", {"sliding_window": None}),
    ],
)
def test_a_shared_multi_turn_group_gives_the_stock_logprobs_and_gradients(
    tiny, monkeypatch, kind, settings, checkpointing
):
    monkeypatch.setattr(policy, "CHUNK_LOGITS", 5000)
    monkeypatch.setattr(attention, "_QUERY_BLOCK", 8)
    rows = multi_turn_group(1) + multi_turn_group(2)
    assert assert_equal_to_stock(tiny(kind, **settings), rows, checkpointing).shares_prefixes


def test_torchs_default_products_give_the_same(tiny, monkeypatch):
    monkeypatch.setenv("SOPO_ONEDNN", "0")
    assert "forward" not in vars(
        assert_equal_to_stock(tiny(), multi_turn_group(1)).model.model.layers[0].mlp.up_proj
    )


@pytest.mark.parametrize(("kind", "settings"), [("gemma2", {}), ("mistral", {"sliding_window": 8})])
def test_other_architectures_take_the_plain_path(tiny, kind, settings):
    assert not assert_equal_to_stock(tiny(kind, **settings), multi_turn_group(1)).shares_prefixes


@pytest.mark.gpu
def test_on_a_gpu_too(tiny):
    assert assert_equal_to_stock(tiny(), multi_turn_group(1), True, "cuda").shares_prefixes


@pytest.mark.parametrize(("has_flash", "key_heads"), [(False, 4), (True, 2)])
def test_the_attention_for_gpus_equals_the_one_for_cpus_and_flash_gets_no_copied_keys(
    monkeypatch, has_flash, key_heads
):
    torch.manual_seed(0)
    query, key, value = torch.randn(1, 4, 5, 8), torch.randn(1, 2, 12, 8), torch.randn(1, 2, 12, 8)
    expected = attention.SuffixAttention(12)(query, key, value, 0.3)
    kernel = Mock(wraps=attention.scaled_dot_product_attention)
    monkeypatch.setattr(attention, "scaled_dot_product_attention", kernel)
    monkeypatch.setattr(attention, "can_use_flash_attention", lambda _: has_flash)
    torch.testing.assert_close(attention.fused_suffix_attention(query, key, value, 0.3), expected)
    assert kernel.call_args.args[1].shape[1] == key_heads


@pytest.mark.gpu
@pytest.mark.parametrize("queries", [50, 120])
def test_flash_attention_over_grouped_heads_gives_the_cpus_values_and_gradients(queries):
    torch.manual_seed(0)
    inputs = [torch.randn(1, heads, tokens, 64) for heads, tokens in [(8, queries), (2, 120), (2, 120)]]
    results = []
    for device, dtype in [("cpu", torch.float32), ("cuda", torch.bfloat16)]:
        parts = [part.to(device, dtype, copy=True).requires_grad_() for part in inputs]
        output = attention.SuffixAttention(120)(*parts, 0.125)
        results.append([each.float().cpu() for each in (output, *torch.autograd.grad(output.sum(), parts))])
    torch.testing.assert_close(*results, atol=0.1, rtol=0.05)


class Allocations(TorchDispatchMode):
    """The sizes of the tensors that operations make, forward and backward."""

    def __init__(self, model, rows):
        super().__init__()
        self.sizes = []
        with self:
            Policy(model)(pack_of(rows), 1.0)[0].sum().backward()

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        if not operation.is_view:
            self.sizes += [leaf.numel() for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        return result


def test_work_and_memory_grow_linearly_with_the_group(tiny):
    small, large = (
        Allocations(
            load_model(tiny(), "fp32"),
            [TrainingRow([0] * 20 + [member + 1] * 60, [79]) for member in range(size)],
        ).sizes
        for size in (16, 64)
    )
    assert sum(large) < 4.2 * sum(small)
    assert max(large) < 4.2 * max(small)


def test_norms_with_weights_of_their_own_give_the_stock_gradients(tiny, tmp_path):
    model = stock_model(tiny())
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.data.uniform_(0.5, 1.5)
    model.save_pretrained(tmp_path)
    assert_equal_to_stock(tmp_path, multi_turn_group(1))


def saved_bytes(policy, row):
    held = {}

    def note(tensor):
        held[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        policy(pack_of([row]), 1.0)
    return sum(storage.nbytes() for storage in held.values())


def test_layers_keep_less_than_the_stock_ones_for_the_backward_pass(tiny):
    row = TrainingRow(list(range(500)), list(range(1, 500)))
    lean, stock = (saved_bytes(Policy(load_model(tiny(), "fp32"), sharded), row) for sharded in (False, True))
    assert lean < 0.8 * stock


def test_the_last_mlp_runs_only_where_a_token_is_predicted(tiny):
    model, rows = load_model(tiny(), "fp32"), []
    for layer in model.model.layers:
        layer.mlp.up_proj.register_forward_hook(lambda _, inputs, output: rows.append(output.shape[1]))
    Policy(model)(pack_of([TrainingRow(list(range(41)), [38, 39, 40])]), 1.0)
    assert rows == [40, 3]


def test_logits_are_made_in_chunks(tiny, monkeypatch):
    monkeypatch.setattr(policy, "CHUNK_LOGITS", 200_000)
    model = load_model(tiny(vocab_size=20_000), "fp32")
    sizes = Allocations(model, [TrainingRow(list(range(400)), list(range(1, 400)))]).sizes
    assert max(sizes) <= model.lm_head.weight.numel() < 399 * 20_000 / 10


@pytest.mark.parametrize(("device", "chunks"), [("cpu", 38), ("meta", 4)])
def test_off_the_cpu_a_chunk_of_qwen3s_logits_has_thousands_of_tokens(device, chunks):
    states, head = torch.empty(8192, 1, device=device), torch.empty(151_936, 1, device=device)
    assert len(policy._chunks(states, head)) == chunks
