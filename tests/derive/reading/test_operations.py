"""Each spelling against its own library."""

import math

import numpy as np
import pytest
import scipy.special
import torch
import torch.nn.functional as F

import showgrad as sg

SHAPES = {
    "x": "B D",
    "z": "B D",
    "p": "B D: positive",
    "q": "B D: simplex",
    "m": "B D: mask",
    "y": "B: index D",
    "v": "D",
    "c": "D: positive",
    "s": "",
    "W": "D H",
    "A": "D D",
    "t": "B T D",
    "u": "B T D",
    "k": "B T: index D",
    "e": "... D",
    "g": "B 6",
    "im": "N 4 R S",
    "w": "6 4 3 2",
    "wg": "6 2 2 3",
    "wt": "4 3 3 2",
    "b": "6",
    "sig": "N C R",
    "w1": "O C K",
    "ch": "4",
    "depthwise": "C 1 K",
}

ELEMENTWISE = [
    lambda x, z, p: np.exp(x) * np.log(p) / np.sqrt(p) - np.sin(z) * np.cos(x) + np.arctan(x) ** 3,
    lambda x, p: torch.sinh(x) + x.cosh() * p.rsqrt() + torch.log2(p) + p.log10() + torch.erf(x) * x.erfc(),
    lambda x, p: np.arcsinh(x) + np.arccosh(1.5 + p) + np.arcsin(np.sin(x) / 2) + np.exp2(np.cos(x)),
    lambda x, z: torch.atanh(x.tanh() / 2) * torch.acos(z.sigmoid() / 2) + torch.logit(x.sigmoid() / 2),
    lambda x, p: p**x + 2**x + p**-1.5 + np.log1p(p) + np.expm1(x) + math.sqrt(2 / math.pi) * x,
    lambda x, z: np.maximum(x, z) + np.minimum(x, 0.3) + abs(z) * np.sign(x) + np.clip(x, -0.5, 0.5),
    lambda x, z: x.clamp(min=0.1) + torch.clamp(x, z, z + 1) + torch.logaddexp(x, z) + torch.max(x, z),
    lambda x, z: np.where((x > 0) & ~(z >= x), x * z, np.where((x < -1) | (z <= 0), x, 2.0)),
    lambda x, z: (x > 0).float() + (z > 0).float() * x + x * (x > z),
    lambda x, m: x.masked_fill(m == 0, -3.0) + x * m,
    lambda x, z: x * z.detach() + (x - x.detach()) + sg.stop_gradient(z) * z,
    lambda x: F.relu(x) + F.leaky_relu(x, 0.2) + F.elu(x, 0.7) + F.selu(x) + F.celu(x, 2.0) + F.silu(x),
    lambda x: F.gelu(x) + 2 * F.gelu(x, approximate="tanh") + F.mish(x) + F.softsign(x) + F.logsigmoid(x),
    lambda x: F.softplus(x, beta=2, threshold=1) + F.tanhshrink(x) + F.softshrink(x),
    lambda x: F.hardtanh(x) + F.relu6(4 * x) + F.hardsigmoid(3 * x) + F.hardswish(3 * x),
    lambda im, ch: F.prelu(im, ch),
    lambda g: F.glu(g),
    lambda x, v, s: (x + v) * s + v[None, :] * x[:, :1] + 3,
    lambda e, v: scipy.special.expit(e * v) + e.sum(-1, keepdims=True) * e[..., :1],
]
REDUCTIONS = [
    lambda t: t.sum(0).mean(-1) + t.mean((0, 2)) + t.sum(),
    lambda t: np.var(t, axis=1) + t.std(1, ddof=0) + t.var(),
    lambda t: torch.var(t, dim=1) + t.std(1, unbiased=False) + t.var(-2, correction=0),
    lambda t: t.max(1) + np.min(t, axis=1) + t.max() + np.amax(t, (0, 1)),
    lambda t: t.max(dim=1).values + torch.min(t, 1)[0] + t.amax((0, 1)) + t.min(),
    lambda t: torch.logsumexp(t, (0, 2)) + t.logsumexp(-1).sum(0),
    lambda t: F.softmax(t, dim=1) + t.log_softmax(0) + F.normalize(t, dim=-1) + F.normalize(t, p=1),
    lambda x: scipy.special.softmax(x) + scipy.special.log_softmax(x, axis=0) + scipy.special.logsumexp(x),
    lambda x, v: (
        np.linalg.norm(x) + np.linalg.norm(x, axis=0) + np.linalg.norm(v, 1) + np.linalg.norm(v, np.inf)
    ),
    lambda x, z: x.norm(p=3, dim=1) + F.cosine_similarity(x, z) + torch.linalg.vector_norm(z),
    lambda x: np.cumsum(x, axis=1) + x.cumsum(0) + np.cumsum(x).reshape(x.shape),
    lambda e: sg.softmax(e) * sg.mean(e) + sg.normalize(e),
    lambda x, z: sum(x) + np.sum([x, z], axis=0) + sum([x, z]),
]
PRODUCTS = [
    lambda x, W, v, A: (x @ W).T @ x @ v + v @ W + v @ A @ v,
    lambda t, u, W: (t @ u.transpose(-1, -2) / math.sqrt(t.shape[-1])).softmax(-1) @ (u @ W),
    lambda t, v, x: t @ v + (x[:, None, :] @ t.mT)[:, 0] + (t[:1] @ t.mT).sum(-1),
    lambda e, W, v: e @ W + (e @ v)[..., None],
    lambda t, W, v: np.dot(t, W).sum(1) + np.outer(v, v).dot(W).sum(0) + np.tensordot(t, W, 1)[:, 0],
    lambda t, u, A: torch.einsum("btd,de,bse->bts", t, A, u) + torch.einsum("ii", A) + torch.bmm(t, u.mT),
    lambda e, A: np.einsum("...i,ii->...i", e, A) + np.einsum("...i,ij", e, A) + np.einsum("ij->j", A),
    lambda x, W, v: F.linear(x, W.t(), W[0]) + torch.outer(x.mv(v), W[-1]),
]
INDEXING = [
    lambda t: t[:, 1:, ::2] * t[:, :-1, ::2] + t[0, -1, 0],
    lambda t: np.flip(t, 1)[..., ::-1] + t[::-1] + t[:, ::-2].sum(1, keepdims=True),
    lambda g: g[:, 1:4] * g[:, 3:] + g[:, [0, 0, 5]] + g[:, 4:1:-1],
    lambda g: np.split(g, 3, axis=1)[0] * np.split(g, [1, 3], axis=-1)[1],
    lambda g: torch.split(g, 4, dim=1)[1] * g.chunk(3, 1)[2] + g.split([2, 4], 1)[0],
    lambda t: t.reshape(-1, t.shape[-1]).T + t.transpose(2, 0, 1).reshape(t.shape[2], -1) + np.sum(t),
    lambda t: t.permute(2, 0, 1).flatten(1) * t.view(-1, t.size(2)).t() + t.transpose(0, 2).mean(),
    lambda t: t.view(t.size(0), t.size(1), 2, t.size(2) // 2).softmax(-1).reshape(t.shape) * t,
    lambda x, z, v: np.concatenate([x, z * x, v[None]]) * np.stack([v, v**2], axis=1).sum(1),
    lambda x, z: torch.cat((x, z.exp()), 1).unsqueeze(0).squeeze(0) + torch.stack([x, z], -1).flatten(1),
    lambda A, v: np.diag(v) @ A + np.trace(A) * np.eye(len(v)) + np.diag(A) + np.tril(A) * np.triu(A, -1),
    lambda t, A: torch.diagonal(t @ t.mT, dim1=1, dim2=2).sum() + A.diagonal(1).sum() + torch.diag_embed(t),
    lambda W, k: W[k] + F.embedding(k, W, padding_idx=0),
    lambda x, y: x[np.arange(len(y)), y] + x[:, y].sum(0) + np.take(x, y, axis=1).sum(1),
    lambda t, k: t.gather(2, k.unsqueeze(-1)).squeeze(-1) + (F.one_hot(k, t.shape[-1]) * t**2).sum(-1),
    lambda x, y: x[range(len(x)), y] * x[..., 0],
    lambda A, k, x, y: A[k[:, :-1], k[:, 1:]].sum(1) + x.T[y, np.arange(len(y))],
    lambda x: (
        np.tile(x, (2, 1)) * np.repeat(np.roll(x, -1, axis=1), 2, axis=0) + np.diff(x).sum() * np.float64(2)
    ),
    lambda x: x.repeat(2, 1, 2) * torch.roll(x, 1, 0).repeat_interleave(2, dim=1) + torch.sum(input=x),
    lambda x: F.pad(x, (1, 2, 0, 1), value=0.5) ** 2,
    lambda x, v: np.pad(x, ((1, 0), (0, 0))) * v + np.arange(len(v)),
    lambda t: (
        (t @ t.mT)
        .masked_fill(~torch.tril(torch.ones(t.size(1), t.size(1), dtype=torch.bool)), -math.inf)
        .softmax(-1)
    ),
    lambda t, u: F.scaled_dot_product_attention(t, u, t * u, is_causal=True),
]
LAYERS = [
    lambda x, z, p: torch.addcmul(x, z, p, value=0.3) * x.addcdiv(z, p) + torch.special.xlogy(z, p),
    lambda t, u, v, A: torch.baddbmm(t, t @ u.mT, u) * v.addmv(A, v) + t.new_full((t.shape[2],), 0.5),
    lambda x: F.softmin(x, 1) * torch.sub(*torch.var_mean(x, 1, keepdim=True, correction=0)),
    lambda t: torch.mul(*torch.std_mean(t, dim=(0, 2), unbiased=False)),
    lambda im, w, b: F.conv2d(im, w, b),
    lambda im, w: F.conv2d(im, w, stride=(2, 3), padding=(1, 2), dilation=(1, 2)),
    lambda im, wg, b: F.conv2d(im, wg, b, stride=2, padding=1, groups=2),
    lambda im, w: F.conv2d(im[0], w[:, :, :, :1], padding="same", dilation=2),
    lambda im, ch: F.conv_transpose2d(im, im[:1, :, :3, :2].transpose(0, 1) * ch[:, None, None, None]),
    lambda im, wt, b: F.conv_transpose2d(im, wt, b, (2, 3), (1, 0), (1, 2), groups=2, dilation=(1, 2)),
    lambda sig, depthwise: F.conv_transpose1d(sig[0], depthwise, stride=2, padding=1),
    lambda sig, w1: sg.conv1d(sig, w1, stride=2, padding=1),
    lambda sig, depthwise: F.conv1d(sig, depthwise, groups=sig.shape[1]),
    lambda im: F.max_pool2d(im, 2) * F.adaptive_avg_pool2d(im, 1),
    lambda im: F.max_pool2d(im, (3, 2), stride=(2, 1), padding=1),
    lambda im: F.avg_pool2d(im, 3, 2, 1) + F.avg_pool2d(im, 3, 2, 1, count_include_pad=False),
    lambda sig: F.max_pool1d(sig, 2, 1, dilation=2) * F.avg_pool1d(sig, 3, 1),
    lambda t, v, c: F.layer_norm(t, t.shape[-1:], c, v) + F.layer_norm(t, t.shape[1:]),
    lambda e, c: F.rms_norm(e, (e.shape[-1],), c, eps=1e-3),
    lambda x, v, c: F.batch_norm(x, None, None, c, v, training=True, eps=1e-2),
    lambda im, ch: (
        F.group_norm(im, 2, ch, ch) + F.instance_norm(im) + F.batch_norm(im, None, None, training=True)
    ),
]
LOSSES = [
    lambda x, y: F.cross_entropy(x, y),
    lambda x, y, c: F.cross_entropy(x, y, c.detach(), label_smoothing=0.1, reduction="sum"),
    lambda x, y, c: F.cross_entropy(x, y, c.detach(), ignore_index=1, label_smoothing=0.2),
    lambda t, k: F.cross_entropy(t.transpose(1, 2), k, ignore_index=-100, reduction="none"),
    lambda x, q, c: F.cross_entropy(x, q, weight=c.detach(), label_smoothing=0.1),
    lambda x, z, q: (
        F.margin_ranking_loss(x, z, q, 0.2)
        + F.triplet_margin_loss(x, z, q)
        + F.soft_margin_loss(x, z.detach())
    ),
    lambda x, p, q: F.poisson_nll_loss(x, p) + F.poisson_nll_loss(p, q, log_input=False, reduction="sum"),
    lambda x, y: F.nll_loss(x.log_softmax(1), y),
    lambda x, z: F.mse_loss(x, z) + F.l1_loss(x, z, reduction="sum") + F.huber_loss(x, z, delta=0.7),
    lambda x, z: F.smooth_l1_loss(x, z, beta=0.5, reduction="none"),
    lambda x, q: F.binary_cross_entropy(x.sigmoid(), q / 2),
    lambda x, q, c: F.binary_cross_entropy_with_logits(x, q, pos_weight=c.detach()),
    lambda x, q, z: F.kl_div(x, q, reduction="batchmean") + F.kl_div(x, z, reduction="sum", log_target=True),
]
GROUPS = [ELEMENTWISE, REDUCTIONS, PRODUCTS, INDEXING, LAYERS, LOSSES]


def model_of(function):
    return sg.model(**{name: SHAPES[name] for name in function.__code__.co_varnames})(function)


@pytest.mark.parametrize(
    "function",
    [each for group in GROUPS for each in group],
    ids=lambda each: f"line{each.__code__.co_firstlineno}",
)
def test_gradients_match(function, verified):
    if "hardswish" in function.__code__.co_names and torch.__version__ < "2.11":
        pytest.skip("older releases of PyTorch give hardswish other slopes at its kinks")
    verified(model_of(function))


def test_a_method_means_what_the_function_s_library_means():
    x = np.random.default_rng(0).normal(size=(3, 4))
    in_numpy = sg.kernel(model_of(lambda x: np.exp(x).var(1)), backend="numpy")
    in_torch = sg.kernel(model_of(lambda x: torch.exp(x).var(1)), backend="numpy")
    np.testing.assert_allclose(in_numpy(x), np.exp(x).var(1))
    np.testing.assert_allclose(in_torch(x), torch.tensor(x).exp().var(1))


def test_ignored_rows_are_left_out_of_the_mean():
    x, y = np.random.default_rng(0).normal(size=(3, 4)), np.array([2, -100, 0])
    kernel = sg.kernel(model_of(lambda x, y: F.cross_entropy(x, y, ignore_index=-100)), backend="numpy")
    logits = torch.tensor(x, requires_grad=True)
    expected = F.cross_entropy(logits, torch.tensor(y))
    expected.backward()
    loss, gradients = kernel.value_and_grad(x, y)
    np.testing.assert_allclose(loss, expected.item())
    np.testing.assert_allclose(gradients["x"], logits.grad)
