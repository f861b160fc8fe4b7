"""Squared per-example gradient norms in PyTorch. Each peer takes a model and returns f(x, y) for a batch."""

from __future__ import annotations

import copy
import sys
from functools import partial
from pathlib import Path

import torch
from opacus.grad_sample import GradSampleModule, GradSampleModuleFastGradientClipping, register_grad_sampler
from torch import nn
from torch.nn.functional import batch_norm, cross_entropy

sys.path.insert(0, str(Path(__file__).parents[1] / "export"))
import networks


def _squared_norm(gradients, start_dim=0):
    return sum(torch.linalg.vector_norm(g.flatten(start_dim), dim=-1).square() for g in gradients)


def loop(model):
    parameters = list(model.parameters())

    def one(x, y):
        return _squared_norm(torch.autograd.grad(cross_entropy(model(x[None]), y[None]), parameters))

    return lambda x, y: torch.stack([one(*row) for row in zip(x, y)])


def vmap(model):
    parameters = {name: value.detach() for name, value in model.named_parameters()}

    def loss(parameters, x, y):
        return cross_entropy(torch.func.functional_call(model, parameters, (x[None],)), y[None])

    gradients = torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0, 0))
    return lambda x, y: _squared_norm(gradients(parameters, x, y).values(), start_dim=1)


class _EvalBatchNorm(nn.Module):
    """Opacus refuses BatchNorm and skips layers in eval mode, so it gets this twin with a fast rule."""

    def __init__(self, layer):
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self.normalise = partial(
            batch_norm, running_mean=layer.running_mean, running_var=layer.running_var, eps=layer.eps
        )

    def forward(self, x):
        return self.normalise(x, weight=self.weight, bias=self.bias)


@register_grad_sampler(_EvalBatchNorm)
def _batch_norm_gradients(layer, activations, grad):
    products = layer.normalise(activations[0]) * grad
    return {layer.weight: products.flatten(2).sum(2), layer.bias: grad.flatten(2).sum(2)}


@register_grad_sampler(networks.Positions)
def _position_gradients(layer, activations, grad):
    return {layer.weight: grad}


def opacus(model, ghost):
    """One backward pass, which skips the batch's summed weight gradients: norms need neither more."""
    model = copy.deepcopy(model)
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, (nn.BatchNorm1d, nn.BatchNorm2d)):
                setattr(parent, name, _EvalBatchNorm(child))
    wrapper = GradSampleModuleFastGradientClipping if ghost else GradSampleModule
    wrapped = wrapper(model.train(), loss_reduction="sum")
    first = next(model.parameters())

    def scores(x, y):
        wrapped.zero_grad(set_to_none=True)
        torch.autograd.grad(cross_entropy(wrapped(x), y, reduction="sum"), first)
        if ghost:
            return wrapped.get_norm_sample().square()
        return _squared_norm((p.grad_sample for p in model.parameters()), start_dim=1)

    return scores


PEERS = {
    "torch.func vmap": vmap,
    "Opacus": partial(opacus, ghost=False),
    "Opacus ghost": partial(opacus, ghost=True),
    "Plain loop": loop,
}
