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
    """Whether fp32 products go to oneDNN. `stored` is what a resumed run chose when it began."""
    has_avx = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (torch.backends.mkldnn.is_available() and has_avx):
        return False
    if os.environ.get(SWITCH):
        return os.environ[SWITCH] != "0"
    if stored is not None:
        return stored
    return _fixed[-1] if _fixed else _is_onednn_faster()


def streams_weights() -> bool:
    """Whether oneDNN takes the products of a few rows, as in decoding.

    A run does not record this. Where it differs, so do the vector instructions and with them all rounding.
    """
    is_avx2 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX2"
    return is_avx2 and os.environ.get(SWITCH) != "0"


@contextmanager
def fixed_kernels(onednn: bool) -> Iterator[None]:
    """Fixes the choice of kernels within the block. They round differently, so a run keeps to one."""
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
    """Returns oneDNN's time over the default's, each at its best of six turns."""
    inputs, weights = torch.ones(rows, 576), torch.ones(256 // rows + 1, 1536, 576)

    def seconds(kernel: Any) -> float:
        return timeit(lambda: [kernel(inputs, weight) for weight in weights], number=1)

    onednn_times, default_times = [], []
    for _ in range(6):
        onednn_times.append(seconds(_onednn))
        default_times.append(seconds(nn.functional.linear))
    return min(onednn_times) / min(default_times)


def _suits_onednn(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and uses_onednn()


def product(rows: Tensor, weight: Tensor) -> Tensor:
    """Returns `rows @ weight.T`, for callers that work out the gradient themselves."""
    return _onednn(rows, weight) if _suits_onednn(weight) else rows @ weight.T


def use_fastest_products(model: Any) -> None:
    """Sends the model's linear layers to oneDNN, where that is faster."""
    for module in model.modules():
        if type(module) is nn.Linear and _suits_onednn(module.weight):
            module.forward = partial(_forward, module)  # type: ignore[method-assign]


def use_decoding_products(model: Any) -> None:
    """Speeds up the large linear layers for a few rows at a time. The model must never be trained."""
    if not streams_weights():
        return
    for module in model.modules():
        if type(module) is nn.Linear and module.bias is None:
            weight = module.weight
            if weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= _LARGE_WEIGHT:
                module.forward = partial(_decoding_forward, module, module.forward)


def _decoding_forward(layer: nn.Linear, otherwise: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Multiplies a few rows by a layer's weight, with the two operands swapped.

    Kernels repack their second operand at each call, and the few rows are far smaller than the weight.
    """
    if inputs.numel() // layer.in_features not in _FEW_ROWS:
        return otherwise(inputs)
    return _onednn(layer.weight, inputs.flatten(0, -2)).T.contiguous().view(*inputs.shape[:-1], -1)


def _onednn(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise.default(rows, weight, bias, "none", [], "")
    return result


def _forward(layer: nn.Linear, inputs: Tensor) -> Any:
    if torch.is_grad_enabled():
        output = _Linear.apply(inputs, layer.weight)  # type: ignore[no-untyped-call]
        return output if layer.bias is None else output + layer.bias
    return _onednn(inputs, layer.weight, layer.bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _onednn(inputs, weight)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Any:
        inputs, weight = ctx.saved_tensors
        grad = upstream[0]
        for_inputs = for_weight = None
        if ctx.needs_input_grad[0]:
            for_inputs = _onednn(grad, weight.T)
        if ctx.needs_input_grad[1]:
            for_weight = _onednn(grad.flatten(0, -2).T, inputs.flatten(0, -2).T)
        return for_inputs, for_weight
