"""The functions of the model language, run at once on NumPy arrays or on torch tensors.

Signatures and meanings are NumPy's. On tensors each function is torch's own operator, so autograd gives
torch's values at kinks. Nothing here knows about derivations.
"""

import importlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from showgrad.derive.errors import InputError
from showgrad.numeric import eager
from showgrad.numeric.eager import Array, Axes


def _special(name: str) -> Callable[..., Array]:
    return lambda *args, **options: getattr(importlib.import_module("scipy.special"), name)(*args, **options)


exp = eager.unary("exp", np.exp)
expm1 = eager.unary("expm1", np.expm1)
log = eager.unary("log", np.log)
log1p = eager.unary("log1p", np.log1p)
log2 = eager.unary("log2", np.log2)
log10 = eager.unary("log10", np.log10)
sqrt = eager.unary("sqrt", np.sqrt)
rsqrt = eager.unary("rsqrt", lambda x: 1 / np.sqrt(x))
square = eager.unary("square", np.square)
abs = eager.unary("abs", np.abs)
sign = eager.unary("sign", np.sign)
sin = eager.unary("sin", np.sin)
cos = eager.unary("cos", np.cos)
tan = eager.unary("tan", np.tan)
sinh = eager.unary("sinh", np.sinh)
cosh = eager.unary("cosh", np.cosh)
tanh = eager.unary("tanh", np.tanh)
arcsin = eager.unary("arcsin", np.arcsin)
arccos = eager.unary("arccos", np.arccos)
arctan = eager.unary("arctan", np.arctan)
arcsinh = eager.unary("arcsinh", np.arcsinh)
arccosh = eager.unary("arccosh", np.arccosh)
arctanh = eager.unary("arctanh", np.arctanh)
erf = eager.unary("erf", _special("erf"))
erfc = eager.unary("erfc", _special("erfc"))
sigmoid = eager.unary("sigmoid", _special("expit"))
relu = eager.unary("relu", lambda x: np.maximum(x, 0))
detach = eager.unary("detach", lambda x: x)
stop_gradient = eager.unary("stop_gradient", lambda x: x, "detach")
zeros_like = eager.unary("zeros_like", np.zeros_like)
ones_like = eager.unary("ones_like", np.ones_like)

power = eager.binary("power", "pow")
logaddexp = eager.binary("logaddexp")
maximum = eager.binary("maximum")
minimum = eager.binary("minimum")
matmul = eager.binary("matmul")

conv1d = eager.functional("conv1d")
conv2d = eager.functional("conv2d")
max_pool1d = eager.functional("max_pool1d")
max_pool2d = eager.functional("max_pool2d")
avg_pool1d = eager.functional("avg_pool1d")
avg_pool2d = eager.functional("avg_pool2d")
layer_norm = eager.functional("layer_norm")
rms_norm = eager.functional("rms_norm")
cross_entropy = eager.functional("cross_entropy")
mse_loss = eager.functional("mse_loss")


def clip(x: Array, min: Array = None, max: Array = None) -> Array:
    """`x` held within the bounds. At a bound, the gradient goes to `x`."""
    if torch := eager.torch_for(x, min, max):
        if min is not None:
            x = torch.clamp_min(*eager.tensors(torch, x, min))
        return x if max is None else torch.clamp_max(*eager.tensors(torch, x, max))
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


def clamp(x: Array, min: Array = None, max: Array = None) -> Array:
    """The same as `clip`."""
    return clip(x, min, max)


def where(condition: Array, x: Array, y: Array) -> Array:
    """`x` where the condition is not zero, else `y`."""
    if torch := eager.torch_for(condition, x, y):
        if eager.torch_for(x, y):
            x, y = eager.tensors(torch, x, y)
            condition = torch.as_tensor(condition, device=x.device)
        return torch.where(condition.bool(), x, y)
    return np.where(condition, x, y)


def masked_fill(x: Array, mask: Array, value: Array) -> Array:
    """`x`, with `value` where the mask is not zero."""
    return where(mask, value, x)


def softplus(x: Array) -> Array:
    """log(1 + exp(x)), with no threshold."""
    return logaddexp(x, 0.0)


def log_sigmoid(x: Array) -> Array:
    if torch := eager.torch_for(x):
        return torch.nn.functional.logsigmoid(x)
    return -softplus(np.negative(x))


def leaky_relu(x: Array, negative_slope: Array = 0.01) -> Array:
    if (torch := eager.torch_for(x)) and isinstance(negative_slope, int | float):
        return torch.nn.functional.leaky_relu(x, negative_slope)
    x = eager.real(x)
    return where(x > 0, x, negative_slope * x)


def elu(x: Array, alpha: Array = 1.0) -> Array:
    if (torch := eager.torch_for(x)) and isinstance(alpha, int | float):
        return torch.nn.functional.elu(x, alpha)
    x = eager.real(x)
    return where(x > 0, x, alpha * expm1(clip(x, max=0)))


def silu(x: Array) -> Array:
    if torch := eager.torch_for(x):
        return torch.nn.functional.silu(x)
    return x * sigmoid(x)


def gelu(x: Array, approximate: str = "none") -> Array:
    """x Φ(x), or with `approximate="tanh"` its usual approximation."""
    if approximate not in ("none", "tanh"):
        raise InputError(f'approximate must be "none" or "tanh", not {approximate!r}')
    if torch := eager.torch_for(x):
        return torch.nn.functional.gelu(x, approximate=approximate)
    x = eager.real(x)
    if approximate == "tanh":
        return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))
    return x * (erfc(-x / math.sqrt(2)) / 2)


def sum(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    if torch := eager.torch_for(x):
        return eager.reduced(torch.sum, x, axis, keepdims)
    return np.sum(x, axis, keepdims=keepdims)


def mean(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    if torch := eager.torch_for(x):
        return eager.reduced(torch.mean, eager.real(x), axis, keepdims)
    return np.mean(x, axis, keepdims=keepdims)


def max(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """The largest element. Ties share the gradient evenly."""
    if torch := eager.torch_for(x):
        return eager.reduced(torch.amax, x, axis, keepdims)
    return np.max(x, axis, keepdims=keepdims)


def min(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """The smallest element. Ties share the gradient evenly."""
    if torch := eager.torch_for(x):
        return eager.reduced(torch.amin, x, axis, keepdims)
    return np.min(x, axis, keepdims=keepdims)


def logsumexp(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    if torch := eager.torch_for(x):
        return eager.reduced(torch.logsumexp, x, axis, keepdims)
    return _special("logsumexp")(x, axis, keepdims=keepdims)


def norm(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """The Euclidean norm. Its gradient at zero is zero."""
    if torch := eager.torch_for(x):
        return eager.reduced(torch.linalg.vector_norm, eager.real(x), axis, keepdims)
    return np.sqrt(np.sum(np.square(eager.real(x)), axis, keepdims=keepdims))


def var(x: Array, axis: Axes = None, ddof: int = 0, keepdims: bool = False) -> Array:
    if torch := eager.torch_for(x):
        return eager.reduced(torch.var, eager.real(x), axis, keepdims, correction=ddof)
    return np.var(x, axis, ddof=ddof, keepdims=keepdims)


def std(x: Array, axis: Axes = None, ddof: int = 0, keepdims: bool = False) -> Array:
    if torch := eager.torch_for(x):
        return eager.reduced(torch.std, eager.real(x), axis, keepdims, correction=ddof)
    return np.std(x, axis, ddof=ddof, keepdims=keepdims)


def softmax(x: Array, axis: Axes = -1) -> Array:
    if torch := eager.torch_for(x):
        return torch.softmax(x, axis) if isinstance(axis, int) else torch.exp(log_softmax(x, axis))
    return _special("softmax")(eager.real(x), axis)


def log_softmax(x: Array, axis: Axes = -1) -> Array:
    if torch := eager.torch_for(x):
        return torch.log_softmax(x, axis) if isinstance(axis, int) else x - logsumexp(x, axis, keepdims=True)
    return _special("log_softmax")(eager.real(x), axis)


def cumsum(x: Array, axis: int | None = None) -> Array:
    if eager.torch_for(x):
        return x.flatten().cumsum(0) if axis is None else x.cumsum(axis)
    return np.cumsum(x, axis)


def normalize(x: Array, axis: Axes = -1, eps: float = 1e-12) -> Array:
    """`x` divided by its Euclidean norm along an axis, or by `eps` if that is larger."""
    return x / clip(norm(x, axis, keepdims=True), min=eps)


def reshape(x: Array, shape: int | Sequence[int]) -> Array:
    return x.reshape(shape) if eager.torch_for(x) else np.reshape(x, shape)


def flatten(x: Array, start_dim: int = 0, end_dim: int = -1) -> Array:
    """The axes from `start_dim` to `end_dim`, both included, as one."""
    shape = tuple(np.shape(x)) or (1,)
    return reshape(x, (*shape[:start_dim], -1, *shape[end_dim:][1:]))


def transpose(x: Array, axes: Sequence[int] | None = None) -> Array:
    if eager.torch_for(x):
        return x.permute(tuple(reversed(range(x.ndim)) if axes is None else axes))
    return np.transpose(x, axes)


def swapaxes(x: Array, axis1: int, axis2: int) -> Array:
    return x.transpose(axis1, axis2) if eager.torch_for(x) else np.swapaxes(x, axis1, axis2)


def squeeze(x: Array, axis: Axes = None) -> Array:
    return reshape(x, np.squeeze(np.broadcast_to(0, np.shape(x)), axis).shape)


def expand_dims(x: Array, axis: int | tuple[int, ...]) -> Array:
    return reshape(x, np.expand_dims(np.broadcast_to(0, np.shape(x)), axis).shape)


def concatenate(arrays: Iterable[Array], axis: int | None = 0) -> Array:
    parts = [flatten(each) if axis is None else each for each in arrays]
    if torch := eager.torch_for(*parts):
        return torch.cat(eager.tensors(torch, *parts), axis or 0)
    return np.concatenate(parts, axis or 0)


def stack(arrays: Iterable[Array], axis: int = 0) -> Array:
    parts = list(arrays)
    if torch := eager.torch_for(*parts):
        return torch.stack(eager.tensors(torch, *parts), axis)
    return np.stack(parts, axis)


def split(x: Array, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Array]:
    """That many equal parts, or the parts between those positions."""
    if torch := eager.torch_for(x):
        if isinstance(indices_or_sections, int) and x.shape[axis] % indices_or_sections:
            raise ValueError("array split does not result in an equal division")
        return list(torch.tensor_split(x, indices_or_sections, axis))
    return np.split(np.asarray(x), indices_or_sections, axis)


def chunk(x: Array, chunks: int, axis: int = 0) -> list[Array]:
    """At most that many parts, all of one length but the last, as torch.chunk makes them."""
    if eager.torch_for(x):
        return list(x.chunk(chunks, axis))
    length = np.shape(x)[axis]
    step = -(-length // chunks)
    return split(x, range(step, length, step), axis)


def flip(x: Array, axis: Axes = None) -> Array:
    if eager.torch_for(x):
        return x.flip(tuple(range(x.ndim)) if axis is None else axis)
    return np.flip(x, axis)


def diagonal(x: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return (eager.torch_for(x) or np).diagonal(x, offset, axis1, axis2)


def diag(x: Array, k: int = 0) -> Array:
    """The diagonal of a matrix, or the diagonal matrix of a vector."""
    return (eager.torch_for(x) or np).diag(x, k)


def trace(x: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return diagonal(x, offset, axis1, axis2).sum(-1)


def tr(x: Array) -> Array:
    """The same as `trace`, but a scalar is its own trace."""
    return trace(x) if np.ndim(x) else x


def tril(x: Array, k: int = 0) -> Array:
    return (eager.torch_for(x) or np).tril(x, k)


def triu(x: Array, k: int = 0) -> Array:
    return (eager.torch_for(x) or np).triu(x, k)


def take(x: Array, indices: Array, axis: int | None = None) -> Array:
    if eager.torch_for(x):
        return x.flatten()[indices] if axis is None else x[(*[slice(None)] * (axis % x.ndim), indices)]
    return np.take(x, indices, axis)


def take_along_axis(x: Array, indices: Array, axis: int | None = -1) -> Array:
    if torch := eager.torch_for(x):
        return torch.take_along_dim(x, torch.as_tensor(indices, device=x.device), axis)
    return np.take_along_axis(x, indices, axis)


def zeros(shape: int | Sequence[int]) -> Array:
    return np.zeros(shape)


def ones(shape: int | Sequence[int]) -> Array:
    return np.ones(shape)


def full(shape: int | Sequence[int], fill_value: Array) -> Array:
    if eager.torch_for(fill_value):
        return fill_value.expand(shape)
    return np.full(shape, fill_value, dtype=np.float64)


def arange(start: float, stop: float | None = None, step: float = 1) -> Array:
    return np.arange(0, start, step) if stop is None else np.arange(start, stop, step)


def eye(N: int, M: int | None = None, k: int = 0) -> Array:
    return np.eye(N, M, k)


def one_hot(index: Array, classes: int) -> Array:
    """A new last axis that holds 1.0 at each index and 0.0 elsewhere."""
    if torch := eager.torch_for(index):
        return eager.real(torch.nn.functional.one_hot(index, classes))
    return eager.real(np.asarray(index)[..., None] == np.arange(classes))


def dot(a: Array, b: Array) -> Array:
    if torch := eager.torch_for(a, b):
        a, b = eager.tensors(torch, a, b)
        if a.ndim == 0 or b.ndim == 0:
            return a * b
        return a @ b if b.ndim <= 2 else torch.tensordot(a, b, ([-1], [-2]))
    return np.dot(a, b)


def outer(a: Array, b: Array) -> Array:
    if torch := eager.torch_for(a, b):
        return torch.outer(*map(flatten, eager.tensors(torch, a, b)))
    return np.outer(a, b)


def einsum(subscripts: str, *operands: Array) -> Array:
    if torch := eager.torch_for(*operands):
        return torch.einsum(subscripts, *eager.tensors(torch, *operands))
    return np.einsum(subscripts, *operands)


inv = eager.of_matrices("inv")
det = eager.of_matrices("det")
slogdet = eager.of_matrices("slogdet")
matrix_power = eager.of_matrices("matrix_power")


def logdet(a: Array) -> Array:
    """log det, without overflow. It is NaN where the determinant is negative."""
    if torch := eager.torch_for(a):
        return torch.logdet(eager.real(a))
    signs, logarithms = np.linalg.slogdet(a)
    return np.where(signs < 0, np.nan, logarithms)[()]


def solve(a: Array, b: Array) -> Array:
    """The x of `a @ x = b`. `b` is one vector, or matrices."""
    if np.ndim(b) == 1:
        return solve(a, expand_dims(b, 1))[..., 0]
    more = tuple(range(np.ndim(a) - np.ndim(b)))  # With one axis fewer, b could pass for several vectors.
    if torch := eager.torch_for(a, b):
        return torch.linalg.solve(*map(eager.real, eager.tensors(torch, a, expand_dims(b, more))))
    return np.linalg.solve(a, expand_dims(b, more))


FUNCTIONS: Mapping[str, Callable[..., Any]] = MappingProxyType(
    {
        name: value
        for name, value in sorted(globals().items())
        if not name.startswith("_") and callable(value) and value.__module__ == __name__
    }
)
"""Every function of the language, by name."""
