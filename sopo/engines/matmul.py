"""Matrix products. In fp32 on an x86 CPU they go to oneDNN, which torch ships but uses only for bf16.

Torch's default, MKL, is much slower for the few rows of a decoding step, and half as fast on AMD processors.
"""

import os
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

SWITCH = "SOPO_ONEDNN"  # 0 keeps torch's default

# oneDNN and torch's wrapper of it each keep kernels for 1,024 shapes. Hardly two packs have the same
# length, so those would only pile up. Both read their limit at the first product.
for _limit in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_limit, "64")


def _suits_onednn(weight: Tensor) -> bool:
    return (
        weight.is_cpu
        and weight.dtype == torch.float32
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and os.environ.get(SWITCH) != "0"
    )


def product(rows: Tensor, weight: Tensor) -> Tensor:
    """`rows @ weight.T`, for callers that work out the gradient themselves."""
    return _onednn(rows, weight) if _suits_onednn(weight) else rows @ weight.T


def use_fastest_products(model: Any) -> None:
    for module in model.modules():
        if type(module) is nn.Linear and module.bias is None and _suits_onednn(module.weight):
            module.forward = partial(_forward, module)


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
