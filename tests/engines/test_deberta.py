"""The reader's forward pass, against transformers' own with the response masked from the context."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import DebertaV2Config, DebertaV2ForTokenClassification

from sopo.engines.deberta import can_read, reader_logits
from sopo.engines.deberta_lookup import padded_logits
from sopo.rl.packing import pack_of, tagged_row
from tests.support.models import DEBERTA_V3


def tiny_reader(**changes):
    torch.manual_seed(0)
    settings = {
        "vocab_size": 50,
        "hidden_size": 24,
        "num_hidden_layers": 2,
        "num_attention_heads": 3,
        "intermediate_size": 32,
        "max_position_embeddings": 16,
        **DEBERTA_V3,
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
        "initializer_range": 0.3,
        "num_labels": 3,
    }
    return DebertaV2ForTokenClassification(DebertaV2Config(**settings | changes)).double()


def stock_logits(model, ids, opening):
    mask = torch.ones(1, len(ids), len(ids), dtype=torch.long)
    mask[0, :opening, opening:] = 0
    states = model.deberta.embeddings(torch.tensor([ids]))
    return model.classifier(model.deberta.encoder(states, mask).last_hidden_state)[0]


@pytest.mark.parametrize("checkpoints", [False, True])
def test_a_pack_gives_the_logits_and_gradients_of_each_row_alone(checkpoints):
    long, short = list(range(1, 31)), [7, 8]  # the long one reaches past the last bucket
    texts = [(long, [40, 41, 42]), (long, [40, 43, 44, 45, 46]), (short, [9]), (long[:20], long[20:])]
    pack = pack_of(tagged_row(context + response, {len(context): 0}, True) for context, response in texts)
    assert len(pack.ids) < sum(len(context + response) for context, response in texts)
    ours, theirs = tiny_reader(), tiny_reader()
    if checkpoints:
        ours.gradient_checkpointing_enable({"use_reentrant": False})

    logits = reader_logits(ours, pack)
    found = torch.cat([logits[path] for path in pack.paths])
    expected = torch.cat([stock_logits(theirs, row.ids[:-1], row.opening) for row in pack.rows]).float()
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)

    found.square().sum().backward()
    expected.square().sum().backward()
    for our_weight, their_weight in zip(ours.parameters(), theirs.parameters(), strict=True):
        torch.testing.assert_close(our_weight.grad, their_weight.grad, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("most_scores", [1, 2500, 10**6])
@torch.no_grad()
def test_padded_rows_give_the_same_logits(monkeypatch, most_scores):
    monkeypatch.setattr("sopo.engines.deberta_lookup._MOST_SCORES", most_scores)
    long = list(range(1, 31))
    texts = [
        (long, [40, 41]),
        (long, [40, 43, 44, 45, 46]),
        (long, [40, 41]),
        ([7, 8], [9]),
        (long[:20], [5]),
    ]
    pack = pack_of(tagged_row(context + response, {len(context): 0}, True) for context, response in texts)
    torch.testing.assert_close(padded_logits(tiny_reader(), pack), reader_logits(tiny_reader(), pack))


@torch.no_grad()
def test_padded_rows_take_as_many_products_as_one_row():
    class Products(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            self.count += "mm" in str(function)
            return function(*arguments, **options or {})

    counts = []
    for rows in (1, 20):
        pack = pack_of(tagged_row([row, *range(row + 5)], {3: 0}, True) for row in range(rows))
        with Products() as products:
            padded_logits(tiny_reader(), pack)
        counts.append(products.count)
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize(
    "change", [{"position_biased_input": True}, {"conv_kernel_size": 3}, {"share_att_key": False}]
)
def test_another_kind_of_deberta_is_not_taken_for_a_reader(change):
    assert can_read(tiny_reader().config)
    assert not can_read(tiny_reader(**change).config)
