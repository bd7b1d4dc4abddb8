"""Recurrent networks as torch.nn's modules. These pack their gates along axis 0 of (out, in) weights."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from showgrad.models.references import reference


def run_module(
    kind: Any, x: Tensor, state: Any, gates: str, weights: dict[str, Tensor], biases: list[Tensor]
) -> Tensor:
    """One layer's states. `biases` are added to the input's and to the state's products, in that order."""
    inputs, recurrent = (torch.cat([weights[f"W_{source}{gate}"].T for gate in gates]) for source in "xh")
    module = kind(inputs.shape[1], recurrent.shape[1], device="meta")
    names = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")
    parameters = dict(zip(names, (inputs, recurrent, *biases), strict=True))
    states: Tensor = functional_call(module, parameters, (x, state))[0]
    return states


@reference("rnn", "nn.RNN")
def rnn(x: Tensor, h: Tensor, b_h: Tensor, **weights: Tensor) -> Tensor:
    return run_module(nn.RNN, x, h[None], "h", weights, [b_h, torch.zeros_like(b_h)])


@reference("gru_torch", "nn.GRU")
def gru_torch(
    x: Tensor, h: Tensor, b_r: Tensor, b_z: Tensor, b_xn: Tensor, b_hn: Tensor, **weights: Tensor
) -> Tensor:
    zero = torch.zeros_like(b_r)
    return run_module(
        nn.GRU, x, h[None], "rzn", weights, [torch.cat([b_r, b_z, b_xn]), torch.cat([zero, zero, b_hn])]
    )


@reference("lstm", "nn.LSTM")
def lstm(x: Tensor, h: Tensor, c: Tensor, **weights: Tensor) -> Tensor:
    bias = torch.cat([weights[f"b_{gate}"] for gate in "ifco"])
    return run_module(nn.LSTM, x, (h[None], c[None]), "ifco", weights, [bias, torch.zeros_like(bias)])


@reference("rnn_language_model", "nn.RNN, F.cross_entropy")
def rnn_language_model(
    x: Tensor, y: Tensor, h: Tensor, W_hq: Tensor, b_q: Tensor, **weights: Tensor
) -> Tensor:
    states = rnn(F.one_hot(x, len(b_q)).to(h.dtype), h, **weights)
    return F.cross_entropy(F.linear(states, W_hq.T, b_q).flatten(0, 1), y.flatten())
