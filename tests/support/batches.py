"""Training rows, and a script that takes one update for each case in a file: `batches.py OUT CASES`."""

import json
import random
import sys
from pathlib import Path

import torch
from deepspeed.utils import safe_get_full_optimizer_state

from sopo.config import LearnerConfig, LoraConfig
from sopo.engines.learning.learner import load_learner
from sopo.engines.ranks import join_ranks
from sopo.rl.loss import RowLoss
from sopo.rl.packing import TrainingRow


def multi_turn_group(seed):
    """One to three turns, with twins, a shared first turn, and a row that is the start of another."""
    draw = random.Random(seed)
    rows = [TrainingRow(draw.choices(range(600), k=20), [])]
    for parent, lead, turn in [(0, 0, 4), (0, 0, 11), (0, 0, 1), (1, 30, 5), (1, 6, 9), (4, 7, 3), (2, 0, 0)]:
        start = len(rows[parent].ids) + lead
        ids = rows[parent].ids + draw.choices(range(600), k=lead + turn)
        rows.append(TrainingRow(ids, [*rows[parent].trained, *range(start, len(ids))], draw.gauss(0, 1)))
    return rows[1:]


BATCHES = {"even": [multi_turn_group(seed) for seed in range(3)], "one group": [multi_turn_group(0)]}


def objective(pack, logprobs):
    return [
        RowLoss(-row.advantage * values.sum(), {}) for row, values in zip(pack.rows, logprobs, strict=True)
    ]


def one_update(model, batch, precision="fp32", lora_rank=0, **settings):
    """The gradient as the optimiser saw it: after one step, Adam's first moment is a tenth of it."""
    config = LearnerConfig(**{"max_grad_norm": 1e9} | settings)
    learner = load_learner(model, precision, config, join_ranks(), LoraConfig(rank=lora_rank))
    metrics = learner.update(learner.plan(BATCHES[batch]), objective, 1e-3)
    if learner.stage in (1, 2):  # DeepSpeed's accessor would see the first parameter group only
        learner.engine.optimizer._hp_optimizer_states_linked = False
        learner.engine.optimizer._lazy_init_hp_params_optimizer_state()
    gradient = {}
    for name, weight in learner.model.named_parameters():
        if not weight.requires_grad:
            continue
        state = learner.optimizer.state
        moment = (
            safe_get_full_optimizer_state(weight, "exp_avg") if learner.stage else state[weight]["exp_avg"]
        )
        gradient[name] = 10 * moment.cpu()
    return learner, metrics, gradient


if __name__ == "__main__":
    *_, out, cases = sys.argv
    for index, case in enumerate(json.loads(Path(cases).read_text())):
        learner, metrics, gradient = one_update(**case)
        weights = dict(learner.weights())
        learner.export(Path(out) / str(index))
        if learner.ranks.rank == 0:
            torch.save((metrics, gradient, weights), Path(out) / f"{index}.pt")
        learner.close()
