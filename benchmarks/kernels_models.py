"""The models that the kernel benchmark gives to showgrad, besides those of the catalog."""

import torch
import torch.nn.functional as F

import showgrad as sg
from showgrad import sigmoid, stack, tanh


@sg.model(x="T B D", h="B H", c="B H", U="D 4*H", W="H 4*H", b="4*H", p_i="H", p_f="H", p_o="H")
def peephole_lstm(x, h, c, U, W, b, p_i, p_f, p_o):
    hs = []
    for x_t in x:
        i, f, g, o = sg.split(x_t @ U + h @ W + b, 4, axis=1)
        c = sigmoid(f + p_f * c) * c + sigmoid(i + p_i * c) * tanh(g)
        h = sigmoid(o + p_o * c) * tanh(c)
        hs.append(h)
    return stack(hs)


def normalised(a):
    centred = a - sg.mean(a, axis=-1, keepdims=True)
    return centred / sg.sqrt(sg.mean(centred**2, axis=-1, keepdims=True) + 1e-5)


@sg.model(x="T B D", h="B H", c="B H", U="D 4*H", W="H 4*H", b="4*H", g_x="4*H", g_h="4*H", g_c="H", b_c="H")
def layer_norm_lstm(x, h, c, U, W, b, g_x, g_h, g_c, b_c):
    hs = []
    for x_t in x:
        i, f, g, o = sg.split(g_x * normalised(x_t @ U) + g_h * normalised(h @ W) + b, 4, axis=1)
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        h = sigmoid(o) * tanh(g_c * normalised(c) + b_c)
        hs.append(h)
    return stack(hs)


@sg.model(x="T B D", h="B H", U_f="D H", W_f="H H", b_f="H", U_n="D H", W_n="H H", b_n="H")
def minimal_gated(x, h, U_f, W_f, b_f, U_n, W_n, b_n):
    hs = []
    for x_t in x:
        f = sigmoid(x_t @ U_f + h @ W_f + b_f)
        n = tanh(x_t @ U_n + (f * h) @ W_n + b_n)
        h = (1 - f) * h + f * n
        hs.append(h)
    return stack(hs)


@sg.model(x="T B D", h="B H", U="D 2*H", W="H 2*H", b="2*H", alpha="2*H")
def multiplicative(x, h, U, W, b, alpha):
    hs = []
    for x_t in x:
        u, v = x_t @ U, h @ W
        z, n = sg.split(alpha * u * v + u + v + b, 2, axis=1)
        h = h + sigmoid(z) * (tanh(n) - h)
        hs.append(h)
    return stack(hs)


@sg.model(z="N C", y="N: index C")
def cross_entropy(z, y):
    return F.cross_entropy(z, y)


@sg.model(x="N D", g="D", b="D")
def layer_norm(x, g, b):
    return F.layer_norm(x, x.shape[-1:], g, b)


@sg.model(x="N D: constant", y="N: index C", W_1="D H", b_1="H", W_2="H C", b_2="C")
def mlp(x, y, W_1, b_1, W_2, b_2):
    return F.cross_entropy(torch.relu(x @ W_1 + b_1) @ W_2 + b_2, y)


@sg.model(q="N T D", k="N T D", v="N T D")
def attention(q, k, v):
    return torch.softmax(q @ k.transpose(-1, -2) / q.shape[-1] ** 0.5, -1) @ v


@sg.model(
    x="N 1 28 28: constant", y="N: index 10",
    K_1="6 1 5 5", b_1="6", K_2="16 6 5 5", b_2="16",
    W_3="400 120", b_3="120", W_4="120 84", b_4="84", W_5="84 10", b_5="10",
)  # fmt: skip
def lenet(x, y, K_1, b_1, K_2, b_2, W_3, b_3, W_4, b_4, W_5, b_5):
    first = F.max_pool2d(torch.relu(F.conv2d(x, K_1, b_1, padding=2)), 2)
    second = F.max_pool2d(torch.relu(F.conv2d(first, K_2, b_2)), 2)
    third = torch.relu(second.flatten(1) @ W_3 + b_3)
    return F.cross_entropy(torch.relu(third @ W_4 + b_4) @ W_5 + b_5, y)
