"""On the blind-spot task, a model that is trained from nothing must learn faster with hints than by GRPO."""

from contextlib import suppress
from pathlib import Path

from sopo.config_files import load_config
from sopo.core.files import JsonObject, read_log
from sopo.selftest.finding import Finding
from sopo.training.pipeline import NothingToLearn, train
from sopo.training.run.folder import RunFolder

_LEVEL = 0.9
# The precision, the rates and the warm-up are those of the study in docs/guidance.md. In its five seeds,
# SOPO reached the level in under 3.4e9 FLOPs, and GRPO needed at least nine times as many as SOPO.
_BOTH = {
    "student.precision": "fp32",
    "train.steps": 400,
    "train.stop_at_f1": _LEVEL,
    "eval.every": 1,
    "eval.validation_rows": 100,
    "eval.test_rows": 8,
}
_GUIDED = {"train.method": "sopo", "train.learning_rate": 4e-3, "train.max_flops": 2e10}
_GRPO = {"train.method": "grpo", "train.learning_rate": 5e-4}
_GRPO_ALLOWANCE = 2  # GRPO may spend this many times SOPO's FLOPs.


def beats_grpo(settings: JsonObject, folder: Path) -> Finding:
    """Trains SOPO to the level, and GRPO from the same cold start. `settings` override those of both."""
    guided_f1, guided_flops = _train(folder / "sopo", _GUIDED | settings)
    allowance = {"sft.reuse": str(folder / "sopo"), "train.max_flops": _GRPO_ALLOWANCE * guided_flops}
    grpo_f1, grpo_flops = _train(folder / "grpo", _GRPO | allowance | settings)
    text = (
        f"SOPO reaches a span F1 of {guided_f1:.2f} in {guided_flops:.2g} FLOPs, and GRPO {grpo_f1:.2f} in "
        f"{grpo_flops:.2g}; SOPO alone should reach {_LEVEL}"
    )
    figures = {"f1": guided_f1, "flops": guided_flops, "grpo_f1": grpo_f1, "grpo_flops": grpo_flops}
    return Finding(text, figures, "ok" if grpo_f1 < _LEVEL <= guided_f1 else "failed")


def _train(out: Path, settings: JsonObject) -> tuple[float, float]:
    """Returns the best validation span F1 of a run, and the FLOPs of its RL."""
    with suppress(NothingToLearn):  # Without hints, every group may tie.
        train(load_config("blindspot", _BOTH | settings), out)
    run = RunFolder(out)
    best = max(line["span"]["f1"] for line in read_log(run.validation))
    return best, sum(step["flops"] for step in read_log(run.metrics))
