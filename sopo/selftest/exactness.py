"""Tree attention and the sampler, against stock transformers in fp32.

In bf16 the limit is a multiple of stock transformers' own error in bf16.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AutoModelForCausalLM

from sopo.config import Precision, SamplerConfig
from sopo.core.concurrency import gather, run_async
from sopo.core.files import JsonObject
from sopo.core.seeds import derive_random
from sopo.engines.devices import device, dtype_of, has_gpu
from sopo.engines.learning.policy import Policy
from sopo.engines.loading import load_model
from sopo.engines.sampling.sampler import TransformersSampler
from sopo.rl.packing import TrainingRow, pack_of
from sopo.rl.sampling import Request
from sopo.selftest.finding import Finding, require
from sopo.selftest.models import shape, write_model

# Qwen3's head size, and weights so large that a token's context changes its logprob markedly.
_MODEL = shape(128, 256, 2, 4, 2, 128) | {"initializer_range": 0.08}
_WORDS = range(600)
_TEMPERATURE = 0.8
_FP32_LIMIT = 1e-4
_BF16_MARGIN = 2.5


def attention(folder: Path) -> Finding:
    name, pack = write_model(folder, _MODEL), pack_of(_tree())

    def stock(precision: Precision) -> dict[str, Tensor]:
        model = _stock(name, precision)
        return _with_gradient(model, _stock_logprobs(model, pack.rows))

    def ours(precision: Precision) -> dict[str, Tensor]:
        model = load_model(name, precision).to(device())
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION) if has_gpu() and precision == "bf16" else nullcontext():
            return _with_gradient(model, Policy(model)(pack, _TEMPERATURE)[0])

    exact, errors = stock("fp32"), {}
    for precision in precisions():
        found, rounded = ours(precision), stock(precision)
        for kind in exact:
            errors[f"{precision} {kind}"] = judge(precision, kind, found[kind], rounded[kind], exact[kind])
    return report(errors)


def sampler(folder: Path) -> Finding:
    name, errors = write_model(folder, _MODEL), {}
    for precision in precisions():
        rows = run_async(_converse(TransformersSampler(name, precision, SamplerConfig(max_batch=6))))
        found = torch.tensor([logprob for row in rows for logprob in row.sampler_logprobs], device=device())
        with torch.no_grad():
            rounded, exact = (_stock_logprobs(_stock(name, each), rows) for each in (precision, "fp32"))
        errors[f"{precision} logprobs"] = judge(precision, "logprobs", found, rounded, exact)
    return report(errors)


def precisions() -> list[Precision]:
    return ["fp32", "bf16"] if not has_gpu() or torch.cuda.is_bf16_supported(False) else ["fp32"]


def _tree() -> list[TrainingRow]:
    """Returns rows of up to three turns, with twins, and branches on both sides of a kernel's block size."""
    draw = derive_random("tree")
    rows = [TrainingRow(draw.choices(_WORDS, k=150), [])]
    for parent, hint, turn in [
        (0, 0, 40),
        (0, 0, 270),
        (0, 0, 2),
        (1, 30, 5),
        (1, 6, 90),
        (4, 7, 3),
        (2, 0, 0),
    ]:
        start = len(rows[parent].ids) + hint
        ids = rows[parent].ids + draw.choices(_WORDS, k=hint + turn)
        rows.append(TrainingRow(ids, [*rows[parent].trained, *range(start, len(ids))]))
    return rows[1:]


async def _converse(engine: TransformersSampler) -> list[TrainingRow]:
    """Samples two groups of four two-turn episodes, which are more than one batch holds."""

    async def episode(group: int, index: int) -> TrainingRow:
        draw = derive_random(group, index)
        row = TrainingRow(derive_random(group).choices(_WORDS, k=70 + 90 * group), [])
        for turn in range(2):
            row.ids.extend(draw.choices(_WORDS, k=9 * turn))
            length, seed = draw.randint(3, 24), draw.getrandbits(31)
            request = Request(list(row.ids), length, seed, str(group), _TEMPERATURE, may_continue=not turn)
            sample = await engine.sample(request)
            row.trained.extend(range(len(row.ids), len(row.ids) + len(sample.ids)))
            row.ids.extend(sample.ids)
            row.sampler_logprobs.extend(sample.logprobs)
        return row

    return await gather(episode(group, index) for group in range(2) for index in range(4))


def _stock(name: str, precision: Precision) -> Any:
    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype_of(precision), attn_implementation="eager")
    return model.to(device())


def _stock_logprobs(model: Any, rows: Sequence[TrainingRow]) -> Tensor:
    def of(row: TrainingRow) -> Tensor:
        logits: Tensor = model(torch.tensor([row.ids], device=device())).logits[0].float()
        return (logits / _TEMPERATURE).log_softmax(-1)[[at - 1 for at in row.trained], row.labels]

    return torch.cat([of(row) for row in rows])


def _with_gradient(model: Any, logprobs: Tensor) -> dict[str, Tensor]:
    advantages = torch.arange(len(logprobs), device=logprobs.device).cos()
    gradients = torch.autograd.grad(logprobs @ advantages, list(model.parameters()))
    return {"logprobs": logprobs.detach(), "gradients": torch.cat([g.flatten().float() for g in gradients])}


def judge(
    precision: Precision,
    kind: str,
    found: Tensor,
    rounded: Tensor,
    exact: Tensor,
    reference: str = "stock transformers'",
) -> float:
    """Returns the relative error of `found`. `rounded` is the reference's result in the same precision."""
    error, own = (float((each - exact).norm() / exact.norm()) for each in (found, rounded))
    limit = max(_FP32_LIMIT, _BF16_MARGIN * own)
    require(
        error <= limit,
        f"{precision} {kind} differ from {reference} by {error:.2g}; the limit is {limit:.2g}",
    )
    return error


def report(errors: JsonObject) -> Finding:
    text = "relative errors: " + ", ".join(f"{name} {error:.1e}" for name, error in errors.items())
    note = "" if "bf16" in precisions() else "; bf16 is left out, as this GPU lacks it"
    return Finding(text + note, errors)
