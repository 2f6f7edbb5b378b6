"""Norms and gated MLPs that keep less for the backward pass, which redoes only their elementwise work.

They save a third of the activations in fp32, without the second forward pass that checkpointing costs:
four layers shaped like SmolLM2-135M's keep 58 MB for 512 tokens, where the stock ones keep 87 MB.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from sopo.engines.matmul import product


def keep_fewer_activations(model: Any) -> None:
    """Swaps in the lean norms and MLPs. The model's layers must be built like Llama's."""
    if model.dtype != torch.float32:  # in half precision they would round differently from the sampler
        return
    for layer in model.model.layers:
        if layer.gradient_checkpointing:  # it keeps nothing as it is
            continue
        for module in layer.modules():
            if type(module) is type(model.model.norm):
                module.forward = partial(_norm_forward, module)
        down = layer.mlp.down_proj
        if type(down) is nn.Linear and down.bias is None and model.config.hidden_act == "silu":
            layer.mlp.forward = partial(_mlp_forward, layer.mlp)


def _norm_forward(norm: Any, states: Tensor) -> Any:
    return _RmsNorm.apply(states, norm.weight, norm.variance_epsilon)  # type: ignore[no-untyped-call]


def _mlp_forward(mlp: Any, states: Tensor) -> Any:
    gate, up = mlp.gate_proj(states), mlp.up_proj(states)
    return _GatedProduct.apply(gate, up, mlp.down_proj.weight)  # type: ignore[no-untyped-call]


class _RmsNorm(torch.autograd.Function):
    """Computes an RMS norm, and keeps only its input and one scale for each token."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        scale = torch.rsqrt(states.pow(2).mean(-1, keepdim=True) + epsilon)
        ctx.save_for_backward(states, weight, scale)
        return (states * scale).mul_(weight)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Any:
        states, weight, scale = ctx.saved_tensors
        grad = upstream[0]
        normed = states * scale
        along = grad * normed
        for_weight = along.flatten(0, -2).sum(0) if ctx.needs_input_grad[1] else None
        mean = (along @ weight)[..., None] / len(weight)
        # This is (grad * weight - normed * mean) * scale, computed in the memory of `normed`.
        for_states = normed.mul_(-mean).addcmul_(grad, weight).mul_(scale)
        return for_states, for_weight, None


class _GatedProduct(torch.autograd.Function):
    """Computes `(silu(gate) * up) @ weight.T`, and keeps only `gate` and `up`."""

    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(gate, up, weight)
        return product(silu(gate).mul_(up), weight)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Any:
        gate, up, weight = ctx.saved_tensors
        grad = upstream[0]
        opened = silu(gate)
        for_weight = None
        if ctx.needs_input_grad[2]:
            for_weight = product(grad.flatten(0, -2).T, (opened * up).flatten(0, -2).T)
        for_inner = product(grad, weight.T)
        # From here on, each result is written over a tensor that is no longer needed.
        for_up = opened.mul_(for_inner)
        for_opened = for_inner.mul_(up)
        for_gate = torch.ops.aten.silu_backward.grad_input(for_opened, gate, grad_input=for_opened)
        return for_gate, for_up, for_weight
