"""Matrix products. In fp32 on an x86 CPU they may go to oneDNN, which torch ships but uses only for bf16.

It is twice as fast as torch's default on some processors and slower on others, so each is measured once.
Either way, with AVX2 it takes the products of a few rows, which decoding is made of.
"""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from timeit import timeit
from typing import Any

import torch
from torch import Tensor, nn

from sopo.core.errors import InputError
from sopo.core.files import cache_folder, read_record, write_record
from sopo.core.seeds import digest

SWITCH = "SOPO_ONEDNN"  # 1 or 0 overrides the measurement

# oneDNN and torch's wrapper of it each keep kernels for 1,024 shapes. Hardly two packs have the same
# length, so those would only pile up. Both read their limit at the first product.
for _limit in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_limit, "64")

_FEW_ROWS = range(4, 33)
_LARGE_WEIGHT = 1 << 18  # for a smaller one, the call costs more than it saves

_fixed: list[bool] = []


def uses_onednn(stored: bool | None = None) -> bool:
    """`stored` is the choice of a run that is resumed."""
    if not (
        torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    ):
        return False
    if os.environ.get(SWITCH):
        return os.environ[SWITCH] != "0"
    if stored is not None:
        return stored
    return _fixed[-1] if _fixed else _is_onednn_faster()


def streams_weights() -> bool:
    """Needs no record in a run: where this differs, so do the vector instructions and all rounding."""
    is_avx2 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX2"
    return is_avx2 and os.environ.get(SWITCH) != "0"


@contextmanager
def fixed_kernels(onednn: bool) -> Iterator[None]:
    """The two round differently, so a run keeps to one."""
    _fixed.append(onednn)
    try:
        yield
    finally:
        _fixed.pop()


@cache
def _is_onednn_faster() -> bool:
    machine = digest([torch.__version__, sorted(torch.cpu.get_capabilities().items())])
    path = cache_folder() / f"kernels-{machine[:12]}.json"
    with suppress(InputError, KeyError):
        return bool(read_record(path)["onednn"])
    is_faster = math.prod(_time_ratio(rows) for rows in (8, 256)) < 1  # decoding, and the update
    with suppress(OSError):
        write_record(path, {"onednn": is_faster})
    return is_faster


def _time_ratio(rows: int) -> float:
    """Of oneDNN to the default. The best of several turns leaves out what other processes took."""
    inputs, weights = torch.ones(rows, 576), torch.ones(256 // rows + 1, 1536, 576)

    def seconds(kernel: Any) -> float:
        return timeit(lambda: [kernel(inputs, weight) for weight in weights], number=1)

    ours, default = zip(*((seconds(_onednn), seconds(nn.functional.linear)) for _ in range(6)), strict=True)
    return float(min(ours) / min(default))


def _suits_onednn(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and uses_onednn()


def product(rows: Tensor, weight: Tensor) -> Tensor:
    """`rows @ weight.T`, for callers that work out the gradient themselves."""
    return _onednn(rows, weight) if _suits_onednn(weight) else rows @ weight.T


def use_fastest_products(model: Any) -> None:
    for module in model.modules():
        if type(module) is nn.Linear and module.bias is None and _suits_onednn(module.weight):
            module.forward = partial(_forward, module)


def use_decoding_products(model: Any) -> None:
    """For a model that is never trained."""
    for module in model.modules() if streams_weights() else ():
        if type(module) is nn.Linear and module.bias is None:
            weight = module.weight
            if weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= _LARGE_WEIGHT:
                module.forward = partial(_decoding_forward, module, module.forward)


def _decoding_forward(layer: nn.Linear, otherwise: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Kernels repack their second operand at each call. Swapped, that is the few rows and not the weight."""
    if inputs.numel() // layer.in_features not in _FEW_ROWS:
        return otherwise(inputs)
    return _onednn(layer.weight, inputs.flatten(0, -2)).T.contiguous().view(*inputs.shape[:-1], -1)


def _onednn(rows: Tensor, weight: Tensor) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise.default(rows, weight, None, "none", [], "")
    return result


def _forward(layer: nn.Linear, inputs: Tensor) -> Any:
    return (_Linear.apply if torch.is_grad_enabled() else _onednn)(inputs, layer.weight)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _onednn(inputs, weight)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Any:
        (inputs, weight), (grad,) = ctx.saved_tensors, upstream
        for_inputs, for_weight = ctx.needs_input_grad
        return (
            _onednn(grad, weight.T) if for_inputs else None,
            _onednn(grad.flatten(0, -2).T, inputs.flatten(0, -2).T) if for_weight else None,
        )
