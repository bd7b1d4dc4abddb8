"""Activations, losses and feed-forward networks in torch.nn.functional."""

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


@reference("softmax", "F.softmax")
def softmax(z: Tensor) -> Tensor:
    return F.softmax(z, dim=-1)


@reference("mse", "F.mse_loss")
def mse(y_hat: Tensor, y: Tensor) -> Tensor:
    return F.mse_loss(y_hat, y)


@reference("softmax_cross_entropy", "F.cross_entropy")
def softmax_cross_entropy(z: Tensor, y: Tensor) -> Tensor:
    return F.cross_entropy(z, y)


@reference("mlp", "F.linear")
def mlp(x: Tensor, W_xh: Tensor, b_h: Tensor, W_hq: Tensor, b_q: Tensor) -> Tensor:
    return F.linear(F.relu(F.linear(x, W_xh.T, b_h)), W_hq.T, b_q)
