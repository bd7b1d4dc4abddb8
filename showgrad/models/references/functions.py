"""Activations, losses and penalties as PyTorch has them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from showgrad.models.references import reference


@reference("sigmoid", "torch.sigmoid")
def sigmoid(x: Tensor) -> Tensor:
    return x.sigmoid()


@reference("tanh", "torch.tanh")
def tanh(x: Tensor) -> Tensor:
    return x.tanh()


@reference("relu", "F.relu")
def relu(x: Tensor) -> Tensor:
    return F.relu(x)


@reference("leaky_relu", "F.leaky_relu")
def leaky_relu(x: Tensor, alpha: float) -> Tensor:
    return F.leaky_relu(x, alpha)


@reference("softplus", "F.softplus")
def softplus(x: Tensor) -> Tensor:
    """By default PyTorch returns x itself above 20, which is 2e-9 out. Above 40 that is exact in float64."""
    return F.softplus(x, threshold=40)


@reference("silu", "F.silu")
def silu(x: Tensor) -> Tensor:
    return F.silu(x)


@reference("gelu", "F.gelu")
def gelu(x: Tensor, approximate: str) -> Tensor:
    return F.gelu(x, approximate=approximate)


@reference("elu", "F.elu")
def elu(x: Tensor, alpha: float) -> Tensor:
    return F.elu(x, alpha)


@reference("softmax", "F.softmax")
def softmax(z: Tensor) -> Tensor:
    return F.softmax(z, dim=-1)


@reference("mse", "F.mse_loss")
def mse(y_hat: Tensor, y: Tensor) -> Tensor:
    return F.mse_loss(y_hat, y)


@reference("softmax_cross_entropy", "F.cross_entropy")
def softmax_cross_entropy(z: Tensor, y: Tensor) -> Tensor:
    return F.cross_entropy(z, y)


@reference("cross_entropy", "torch.xlogy")
def cross_entropy(p: Tensor, q: Tensor) -> Tensor:
    """F.cross_entropy takes scores and normalises them, so its gradient in q is another one."""
    return -torch.xlogy(p, q).sum(-1).mean()


@reference("kl_divergence", "F.kl_div")
def kl_divergence(p: Tensor, q: Tensor) -> Tensor:
    return F.kl_div(q.log(), p, reduction="batchmean")


@reference("entropy", "torch.special.entr")
def entropy(p: Tensor) -> Tensor:
    terms: Tensor = torch.special.entr(p)
    return terms.sum(-1).mean()


@reference("l1_penalty", "F.l1_loss")
def l1_penalty(w: Tensor, lambda_: Tensor) -> Tensor:
    return lambda_ * F.l1_loss(w, torch.zeros_like(w), reduction="sum")


@reference("l2_weight_decay", "F.mse_loss")
def l2_weight_decay(w: Tensor, lambda_: Tensor) -> Tensor:
    return lambda_ / 2 * F.mse_loss(w, torch.zeros_like(w), reduction="sum")


@reference("dropout", "aten.native_dropout_backward")
def dropout(x: Tensor, mask: Tensor, p: float) -> Tensor:
    """F.dropout draws its own mask. This is the operator with which PyTorch applies a given one."""
    kept: Tensor = torch.ops.aten.native_dropout_backward(x, mask.bool(), 1 / (1 - p))
    return kept
