"""Feed-forward networks, normalisation and attention as PyTorch has them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from showgrad.models.references import reference


@reference("mlp", "F.linear")
def mlp(x: Tensor, W_xh: Tensor, b_h: Tensor, W_hq: Tensor, b_q: Tensor) -> Tensor:
    return F.linear(F.relu(F.linear(x, W_xh.T, b_h)), W_hq.T, b_q)


@reference("conv2d", "F.conv2d")
def conv2d(x: Tensor, K: Tensor, b: Tensor, **options: Any) -> Tensor:
    return F.conv2d(x, K, b, **options)


@reference("max_pool2d", "F.max_pool2d")
def max_pool2d(x: Tensor, **options: Any) -> Tensor:
    pooled: Tensor = F.max_pool2d(x, **options)
    return pooled


@reference("avg_pool2d", "F.avg_pool2d")
def avg_pool2d(x: Tensor, **options: Any) -> Tensor:
    return F.avg_pool2d(x, **options)


def lenet5_module(device: str = "meta") -> nn.Sequential:
    """LeNet-5 from torch.nn's layers. On the meta device it has shapes and no weights."""
    with torch.device(device):
        return nn.Sequential(
            *(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
            nn.Flatten(),
            *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
        )


@reference("lenet5", "nn.Sequential")
def lenet5(x: Tensor, **weights: Tensor) -> Tensor:
    module = lenet5_module()
    order = ("K_1", "b_1", "K_3", "b_3", "W_5", "b_5", "W_6", "b_6", "W_7", "b_7")
    parameters = {
        key: weights[name].T if name.startswith("W") else weights[name]
        for key, name in zip(module.state_dict(), order, strict=True)
    }
    scores: Tensor = functional_call(module, parameters, (x,))
    return scores


@reference("layer_norm", "F.layer_norm")
def layer_norm(x: Tensor, gamma: Tensor, beta: Tensor, eps: float) -> Tensor:
    return F.layer_norm(x, gamma.shape, gamma, beta, eps)


@reference("rms_norm", "F.rms_norm")
def rms_norm(x: Tensor, gamma: Tensor, eps: float) -> Tensor:
    return F.rms_norm(x, list(gamma.shape), gamma, eps)


@reference("batch_norm", "torch.batch_norm")
def batch_norm(x: Tensor, gamma: Tensor, beta: Tensor, eps: float) -> Tensor:
    """The operator behind F.batch_norm, which itself refuses a batch of one."""
    return torch.batch_norm(x, gamma, beta, None, None, True, 0.0, eps, False)


@reference("attention", "F.scaled_dot_product_attention")
def attention(Q: Tensor, K: Tensor, V: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(Q, K, V)
