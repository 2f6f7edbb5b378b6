"""Norms and gated MLPs that keep less for the backward pass, which redoes only their elementwise work.

They hold about a third less of a layer's activations, without the second forward pass of checkpointing.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from sopo.engines.matmul import product


def keep_fewer_activations(model: Any) -> None:
    """For a model that shares prefixes, whose layers are all built as Llama's."""
    if model.dtype != torch.float32:  # in half precision they would round otherwise than the sampler's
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
    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        scale = torch.rsqrt(states.pow(2).mean(-1, keepdim=True) + epsilon)
        ctx.save_for_backward(states, weight, scale)
        return (states * scale).mul_(weight)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Any:
        (states, weight, scale), (grad,) = ctx.saved_tensors, upstream
        normed = states * scale
        along = grad * normed
        for_weight = along.flatten(0, -2).sum(0) if ctx.needs_input_grad[1] else None
        mean = (along @ weight)[..., None] / len(weight)
        return normed.mul_(-mean).addcmul_(grad, weight).mul_(scale), for_weight, None


class _GatedProduct(torch.autograd.Function):
    """`(silu(gate) * up) @ weight.T`"""

    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(gate, up, weight)
        return product(silu(gate).mul_(up), weight)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Any:
        (gate, up, weight), (grad,) = ctx.saved_tensors, upstream
        opened, for_weight = silu(gate), None
        if ctx.needs_input_grad[2]:
            for_weight = product(grad.flatten(0, -2).T, (opened * up).flatten(0, -2).T)
        for_inner = product(grad, weight.T)
        for_up = opened.mul_(for_inner)
        torch.ops.aten.silu_backward.grad_input(for_inner.mul_(up), gate, grad_input=for_inner)
        return for_inner, for_up, for_weight
