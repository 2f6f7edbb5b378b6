"""The default detector's architecture, with random weights: it must give the CPU's scores, and must learn."""

from pathlib import Path

import torch
from torch import Tensor
from transformers import DebertaV2Config, DebertaV2ForTokenClassification

from sopo.config import Precision
from sopo.config_files import load_config
from sopo.core.files import JsonObject
from sopo.core.seeds import derive_random
from sopo.core.span_kinds import READER_LABELS, SUPPORTED, UNMENTIONED
from sopo.engines.deberta import reader_logits
from sopo.engines.devices import device, has_gpu
from sopo.engines.encoder import Encoder, Weights
from sopo.engines.learning import lora
from sopo.engines.learning.learner import Learner, freeze_layers
from sopo.engines.ranks import join_ranks
from sopo.rl.loss import reader_losses
from sopo.rl.packing import TrainingRow, pack_of, tagged_row
from sopo.selftest.exactness import judge, precisions, report
from sopo.selftest.finding import Finding, require

_DEBERTA_V3_BASE = {
    "vocab_size": 128_100,
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "relative_attention": True,
    "position_buckets": 256,
    "position_biased_input": False,
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
    "pos_att_type": ["p2c", "c2p"],
}
_ON_CPU = {
    "vocab_size": 1024,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 6,
    "num_attention_heads": 2,
}
_CONTEXT_TOKENS = (600, 40)  # The first reaches past the greatest distance that DeBERTa tells apart.
_SUPPORTED_WORDS, _OTHER_WORDS = range(10, 20), range(20, 30)
_STEPS, _LEARNING_RATE = 12, 5e-4
_MOST_LOSS_LEFT = 0.7


def scores_and_learns(folder: Path) -> Finding:
    torch.manual_seed(0)
    shape = _DEBERTA_V3_BASE if has_gpu() else _DEBERTA_V3_BASE | _ON_CPU
    config = DebertaV2Config(id2label=dict(enumerate(READER_LABELS)), **shape)
    DebertaV2ForTokenClassification(config).save_pretrained(folder)
    weights, rows = Weights(str(folder), is_reader=True), _rows()

    exact = _scores_on_cpu(weights, "fp32", rows)
    errors: JsonObject = {}
    for precision in precisions():
        by_row = Encoder(weights.load(precision)).distributions(rows)
        found = torch.cat([torch.tensor(row) for row in by_row])
        rounded = _scores_on_cpu(weights, precision, rows)
        errors[f"{precision} scores"] = judge(precision, "scores", found, rounded, exact, "the CPU's")
    # The head alone could learn the rows, so the pass back through the layers is checked by itself.
    found, exact = (_gradient(weights, rows, each) for each in (device(), torch.device("cpu")))
    errors["fp32 gradients"] = judge("fp32", "gradients", found, exact, exact, "the CPU's")

    precision = precisions()[-1] if has_gpu() else "fp32"
    first, *_, last = _losses(weights, precision, rows)
    learnt = f"the loss goes from {first:.2f} to {last:.2f} in {_STEPS} steps in {precision}"
    require(last <= _MOST_LOSS_LEFT * first, f"{learnt}, and should fall by {1 - _MOST_LOSS_LEFT:.0%}")
    return Finding(f"{report(errors).text}; {learnt}", errors | {"first_loss": first, "last_loss": last})


def _rows() -> list[TrainingRow]:
    """Returns two responses to each context. A word is unsupported if no context has it."""
    draw, rows = derive_random("reader"), []
    for length in _CONTEXT_TOKENS:
        context = draw.choices(_SUPPORTED_WORDS, k=length)
        for words in (_SUPPORTED_WORDS, [*_SUPPORTED_WORDS, *_OTHER_WORDS]):
            response = draw.choices(words, k=draw.randint(20, 40))
            labels = {
                place: SUPPORTED if word in _SUPPORTED_WORDS else UNMENTIONED
                for place, word in enumerate(response, length)
            }
            rows.append(tagged_row(context + response, labels, shares_opening=True))
    return rows


@torch.no_grad()
def _scores_on_cpu(weights: Weights, precision: Precision, rows: list[TrainingRow]) -> Tensor:
    """Returns the probabilities of the responses' tokens, as [token, label]. Each row is read alone."""
    model = weights.load(precision)
    return torch.cat([reader_logits(model, pack_of([row]))[row.opening :].softmax(-1) for row in rows])


def _gradient(weights: Weights, rows: list[TrainingRow], on: torch.device) -> Tensor:
    """Returns the gradient of the lowest layer's attention, which has come back through all the others."""
    model = weights.load("fp32").to(on)
    loss = reader_logits(model, pack_of(rows)).log_softmax(-1)[:, SUPPORTED].sum()
    parts = torch.autograd.grad(loss, list(model.deberta.encoder.layer[0].attention.self.parameters()))
    return torch.cat([part.flatten() for part in parts]).cpu()


def _losses(weights: Weights, precision: Precision, rows: list[TrainingRow]) -> list[float]:
    """Trains with the `reader` config's adapter and learner, and returns the loss of each step."""
    config, model = load_config("reader"), weights.load(precision)
    lora.add_adapter(model, config.lora, config.seed, head="classifier")
    freeze_layers(model, config.learner.frozen_layers)
    learner = Learner(model, config.learner, join_ranks())
    packs = learner.plan([rows])
    losses = [learner.update(packs, reader_losses, _LEARNING_RATE)["loss"] for _ in range(_STEPS)]
    learner.close()
    return losses
