"""Element-by-element functions."""

import operator
from collections.abc import Callable

import sympy

from showgrad.derive import build, scalars
from showgrad.derive.nodes import Node
from showgrad.derive.reading.operators import divide, power
from showgrad.derive.reading.registry import spelled
from showgrad.derive.reading.subscripts import sliced
from showgrad.derive.reading.values import (
    Value,
    axis_of,
    elementwise,
    is_number,
    per_channel,
    require,
    tensor,
    truth,
)
from showgrad.derive.scalars import Equal, Greater, GreaterEqual, Not, Where, clamp, sigmoid, softplus, times
from showgrad.derive.sizes import Expr

EVERYWHERE = "sg np torch Tensor math"


def unary(names: str, spaces: str, function: Callable[[Expr], Expr]) -> None:
    spelled(names, spaces)(lambda x, /: elementwise(function, x))


def binary(names: str, spaces: str, function: Callable[[Expr, Expr], Expr]) -> None:
    spelled(names, spaces)(lambda a, b, /: elementwise(function, a, b))


for _name in ("exp", "log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh"):
    unary(_name, EVERYWHERE, getattr(sympy, _name))
unary("log1p", f"{EVERYWHERE} torch.special scipy.special", scalars.log1p)
unary("expm1", f"{EVERYWHERE} torch.special scipy.special", scalars.expm1)
unary("log2", EVERYWHERE, lambda x: sympy.log(x) / sympy.log(2))
unary("log10", EVERYWHERE, lambda x: sympy.log(x) / sympy.log(10))
for _short, _name in scalars.ARCS.items():
    unary(_name, "sg np torch Tensor", getattr(sympy, _short))
    unary(_short, "torch Tensor math", getattr(sympy, _short))
unary("exp2", "np torch Tensor math torch.special", lambda x: 2**x)
unary("logit", "torch Tensor torch.special scipy.special", lambda p: sympy.log(p / (1 - p)))
unary("erf", "sg torch Tensor math torch.special scipy.special", sympy.erf)
unary("erfc", "sg torch Tensor math torch.special scipy.special", scalars.erfc)
unary("ndtr", "torch.special scipy.special", scalars.normal_cdf)
unary("rsqrt", "sg torch Tensor", lambda x: 1 / sympy.sqrt(x))
unary("square", "sg np torch Tensor", lambda x: x**2)
unary("reciprocal", "np torch Tensor", lambda x: 1 / x)
unary("negative", "np torch Tensor", operator.neg)
unary("neg", "torch Tensor", operator.neg)
unary("abs", "sg np torch Tensor builtins", lambda x: abs(x) if x.is_number else scalars.absolute(x))
unary("sign", "sg np torch Tensor", scalars.sign)
unary("detach", "sg torch Tensor", scalars.detach)
unary("stop_gradient", "sg", scalars.detach)
unary("logical_not", "np torch Tensor", Not)
unary("tanh", "F", sympy.tanh)
unary("sigmoid", "sg torch Tensor F", sigmoid)
unary("expit", "scipy.special torch.special", sigmoid)
unary("log_sigmoid", "sg", lambda x: -softplus(-x))
unary("logsigmoid", "F", lambda x: -softplus(-x))
unary("log_expit", "scipy.special", lambda x: -softplus(-x))
unary("softplus", "sg", softplus)
unary("relu", "sg torch Tensor", scalars.relu)
unary("silu", "sg", scalars.silu)
unary("softsign", "F", lambda x: x / (1 + scalars.absolute(x)))
unary("tanhshrink", "F", lambda x: x - sympy.tanh(x))

binary("add", "np torch Tensor", operator.add)
binary("subtract", "np torch", operator.sub)
binary("sub", "torch Tensor", operator.sub)
binary("multiply", "np torch", times)
binary("mul", "torch Tensor", times)
binary("divide", "np torch", divide)
binary("div", "torch Tensor", divide)
binary("power", "sg np", power)
binary("pow", "torch Tensor math builtins", power)
binary("maximum", "sg np torch Tensor", scalars.maximum)
binary("minimum", "sg np torch Tensor", scalars.minimum)
binary("logaddexp", "sg np torch Tensor", scalars.logaddexp)
binary("logical_and", "np torch Tensor", scalars.And)
binary("logical_or", "np torch Tensor", scalars.Or)
binary("xlogy", "torch Tensor torch.special scipy.special", lambda x, y: x * sympy.log(y))
binary("gt", "torch Tensor", Greater)
binary("ge", "torch Tensor", GreaterEqual)
binary("lt", "torch Tensor", lambda a, b: Greater(b, a))
binary("le", "torch Tensor", lambda a, b: GreaterEqual(b, a))
binary("eq", "torch Tensor", Equal)
binary("ne", "torch Tensor", lambda a, b: Not(Equal(a, b)))


@spelled("lerp", "torch Tensor")
def lerp(start: Value, end: Value, weight: Value) -> Value:
    return elementwise(lambda a, b, w: a + times(w, b - a), start, end, weight)


@spelled("addcmul", "torch Tensor")
def addcmul(x: Value, a: Value, b: Value, /, *, value: Value = 1) -> Value:
    return elementwise(lambda u, p, q, c: u + times(c, p, q), x, a, b, value)


@spelled("addcdiv", "torch Tensor")
def addcdiv(x: Value, a: Value, b: Value, /, *, value: Value = 1) -> Value:
    return elementwise(lambda u, p, q, c: u + times(c, divide(p, q)), x, a, b, value)


@spelled("where", "sg np torch")
def where(condition: Value, chosen: Value, otherwise: Value, /) -> Value:
    return elementwise(Where, condition, chosen, otherwise)


spelled("where", "Tensor")(lambda x, condition, other: where(condition, x, other))


@spelled("masked_fill", "sg torch Tensor")
def masked_fill(x: Value, /, mask: Value, value: Value) -> Value:
    return where(mask, value, tensor(x))


@spelled("clip clamp", "sg torch Tensor")
@spelled("clip", "ndarray")
def clip(x: Value, /, min: Value = None, max: Value = None) -> Value:
    return elementwise(clamp, x, -sympy.oo if min is None else min, sympy.oo if max is None else max)


@spelled("clip", "np")
def numpy_clip(
    x: Value, /, a_min: Value = None, a_max: Value = None, *, min: Value = None, max: Value = None
) -> Value:
    return clip(x, min if a_min is None else a_min, max if a_max is None else a_max)


spelled("clamp_min", "torch Tensor")(lambda x, /, min: clip(x, min=min))
spelled("clamp_max", "torch Tensor")(lambda x, /, max: clip(x, max=max))


def activation(function: Callable[..., Expr], inplace: Value, x: Value, *options: Value) -> Value:
    require(not truth(inplace), "inplace=True is not supported")
    return elementwise(function, x, *options)


def _plain(name: str, function: Callable[[Expr], Expr]) -> None:
    spelled(name, "F")(lambda x, /, inplace=False: activation(function, inplace, x))


def _between(x: Expr, low: Expr, high: Expr) -> Expr:
    """A clamp whose slope at its bounds is 0."""
    return scalars.bounded(x, sympy.S(low), sympy.S(high))


_SELU_ALPHA = sympy.Rational("1.6732632423543772848170429916717")
_SELU_SCALE = sympy.Rational("1.0507009873554804934193349852946")
_plain("relu", scalars.relu)
_plain("silu", scalars.silu)
_plain("mish", lambda x: x * sympy.tanh(softplus(x)))
_plain("selu", lambda x: _SELU_SCALE * scalars.elu(x, _SELU_ALPHA))
_plain("relu6", lambda x: _between(x, 0, 6))
_plain("hardsigmoid", lambda x: _between(x + 3, 0, 6) / 6)
_plain("hardswish", lambda x: x * _between(x + 3, 0, 6) / 6)


@spelled("hardtanh", "F")
def hardtanh(x: Value, /, min_val: Value = -1, max_val: Value = 1, inplace: Value = False) -> Value:
    return activation(_between, inplace, x, min_val, max_val)


@spelled("leaky_relu", "sg F")
def leaky_relu(x: Value, /, negative_slope: Value = sympy.S.One / 100, inplace: Value = False) -> Value:
    return activation(scalars.leaky_relu, inplace, x, negative_slope)


@spelled("elu", "sg F")
def elu(x: Value, /, alpha: Value = 1, inplace: Value = False) -> Value:
    return activation(scalars.elu, inplace, x, alpha)


@spelled("celu", "F")
def celu(x: Value, /, alpha: Value = 1, inplace: Value = False) -> Value:
    return activation(lambda u, a: Where(Greater(u, 0), u, a * scalars.expm1(u / a)), inplace, x, alpha)


@spelled("gelu", "sg F")
def gelu(x: Value, /, approximate: Value = "none") -> Value:
    require(approximate in ("none", "tanh"), 'approximate must be "none" or "tanh"')
    return elementwise(scalars.gelu if approximate == "none" else scalars.gelu_tanh, x)


@spelled("softplus", "F")
def torch_softplus(x: Value, /, beta: Value = 1, threshold: Value = 20) -> Value:
    """PyTorch's is exactly linear above its threshold."""
    return elementwise(
        lambda u, b, top: Where(Greater(b * u, top), u, softplus(b * u) / b), x, beta, threshold
    )


@spelled("softshrink", "F")
def softshrink(x: Value, /, lambd: Value = sympy.S.Half) -> Value:
    require(is_number(lambd), "lambd must be a number")
    return elementwise(lambda u, a: scalars.relu(u - a) - scalars.relu(-u - a), x, lambd)


@spelled("prelu", "F")
def prelu(x: Value, /, weight: Value) -> Value:
    x, weight = tensor(x), tensor(weight)
    if weight.ndim and x.ndim > 2:
        weight = per_channel(weight, x)
    return elementwise(scalars.leaky_relu, x, weight)


@spelled("glu", "F")
def glu(x: Value, /, dim: Value = -1) -> Node:
    axis = axis_of(tensor(x).shape, dim)
    half = x.shape[axis] / 2
    first, second = sliced(x, axis, slice(0, half)), sliced(x, axis, slice(half, None))
    return build.apply(lambda a, b: a * sigmoid(b), first, second)
