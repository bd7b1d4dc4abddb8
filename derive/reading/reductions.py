"""Sums, means, extremes, variances, norms and softmax."""

import sympy

from showgrad.derive import build, indexing, scalars, sizes
from showgrad.derive.errors import ModelError
from showgrad.derive.nodes import Node, Reduction
from showgrad.derive.reading.members import Extremes
from showgrad.derive.reading.registry import spelled
from showgrad.derive.reading.subscripts import stacked
from showgrad.derive.reading.values import (
    Items,
    Value,
    axes_of,
    axis_of,
    elementwise,
    integer,
    known,
    named_axes,
    require,
    tensor,
    truth,
)

TINY = sympy.Rational(1, 10**12)


def array(value: Value) -> Node:
    """NumPy takes a list of arrays as their stack."""
    return stacked(value) if isinstance(value, tuple | Items) else tensor(value)


def reduced(
    op: Reduction, x: Value, axis: Value = None, keepdims: Value = False, correction: Value = 0
) -> Node:
    x = array(x)
    return build.reduce(op, x, axes_of(x, axis), truth(keepdims), integer(correction))


def _dims(dim: Value) -> Value:
    """To PyTorch, an empty tuple of axes means all of them."""
    return None if isinstance(dim, tuple | Items) and not dim else dim


def _simple(op: Reduction, numpy_names: str, torch_names: str) -> None:
    spelled(op, "sg")(lambda x, /, axis=None, keepdims=False: reduced(op, x, axis, keepdims))
    spelled(numpy_names, "np")(lambda x, /, axis=None, *, keepdims=False: reduced(op, x, axis, keepdims))
    spelled(op, "ndarray")(lambda x, /, axis=None, *, keepdims=False: reduced(op, x, axis, keepdims))
    spelled(torch_names, "torch Tensor")(
        lambda x, /, dim=None, keepdim=False: reduced(op, x, _dims(dim), keepdim)
    )


_simple("sum", "sum", "sum")
_simple("mean", "mean", "mean")
_simple("max", "max amax", "amax")
_simple("min", "min amin", "amin")
spelled("logsumexp", "sg")(lambda x, /, axis=None, keepdims=False: reduced("logsumexp", x, axis, keepdims))
spelled("logsumexp", "scipy.special")(
    lambda x, /, axis=None, *, keepdims=False: reduced("logsumexp", x, axis, keepdims)
)
spelled("logsumexp", "torch Tensor torch.special")(
    lambda x, /, dim, keepdim=False: reduced("logsumexp", x, dim, keepdim)
)


def _torch_extreme(name: Reduction, first: Reduction, where: Reduction) -> None:
    @spelled(name, "torch Tensor")
    def extreme(x: Value, /, dim: Value = None, keepdim: Value = False) -> Value:
        if isinstance(dim, Node):
            return elementwise(scalars.maximum if name == "max" else scalars.minimum, x, dim)
        if dim is None:
            return reduced(name, x)
        return Extremes(reduced(first, x, integer(dim), keepdim), reduced(where, x, integer(dim), keepdim))

    def position(x: Value, axis: Value, keepdims: Value) -> Node:
        require(axis is not None or tensor(x).ndim == 1, f"{where} needs an axis")
        return reduced(where, x, None if axis is None else integer(axis), keepdims)

    spelled(where, "np ndarray")(lambda x, /, axis=None, *, keepdims=False: position(x, axis, keepdims))
    spelled(where, "torch Tensor")(lambda x, /, dim=None, keepdim=False: position(x, dim, keepdim))


_torch_extreme("max", "first_max", "argmax")
_torch_extreme("min", "first_min", "argmin")


def _spread(name: str, exponent: sympy.Rational) -> None:
    def result(x: Value, axis: Value, keepdims: Value, correction: Value) -> Node:
        return build.apply(lambda variance: variance**exponent, reduced("var", x, axis, keepdims, correction))

    @spelled(name, "torch Tensor")
    def in_torch(
        x: Value,
        /,
        dim: Value = None,
        unbiased: Value = None,
        keepdim: Value = False,
        *,
        correction: Value = None,
    ) -> Node:
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        require(unbiased is None or correction is None, "give unbiased or correction, not both")
        if correction is None:
            correction = 1 if unbiased is None else int(truth(unbiased))
        return result(x, _dims(dim), keepdim, correction)

    @spelled(f"{name}_mean", "torch")
    def with_mean(x: Value, /, dim: Value = None, *, keepdim: Value = False, **options: Value) -> Value:
        require(options.keys() <= {"unbiased", "correction"}, "this takes dim, keepdim and correction")
        require(not isinstance(dim, bool), "give unbiased by name")
        return in_torch(x, dim, keepdim=keepdim, **options), reduced("mean", x, _dims(dim), keepdim)

    spelled(name, "sg")(lambda x, /, axis=None, ddof=0, keepdims=False: result(x, axis, keepdims, ddof))
    spelled(name, "np ndarray")(
        lambda x, /, axis=None, *, ddof=0, keepdims=False: result(x, axis, keepdims, ddof)
    )


_spread("var", sympy.S.One)
_spread("std", sympy.S.Half)


@spelled("vector_norm", "torch.linalg")
def vector_norm(x: Value, /, ord: Value = 2, dim: Value = None, keepdim: Value = False) -> Node:
    order = known(2 if ord in ("fro", None) else ord)
    if order == 2:
        return reduced("norm", x, dim, keepdim)
    size = elementwise(scalars.absolute, array(x))
    if order.is_infinite:
        return reduced("max" if order > 0 else "min", size, dim, keepdim)
    require(order >= 1, "a norm's order must be at least 1")
    total = reduced("sum", build.apply(lambda u: u**order, size), dim, keepdim)
    return total if order == 1 else build.apply(lambda s: scalars.Where(s, s ** (1 / order), 0), total)


@spelled("norm", "np.linalg")
def linalg_norm(x: Value, /, ord: Value = None, axis: Value = None, keepdims: Value = False) -> Node:
    if ord not in (None, "fro") and (
        len(axes_of(array(x), axis)) != 1 or sizes.LEADING in array(x).shape[-1:]
    ):
        raise ModelError("of the matrix norms, only Frobenius's is supported")
    return vector_norm(x, ord, axis, keepdims)


spelled("norm", "torch.linalg")(
    lambda x, /, ord=None, dim=None, keepdim=False: linalg_norm(x, ord, dim, keepdim)
)
spelled("norm", "torch Tensor")(
    lambda x, /, p="fro", dim=None, keepdim=False: vector_norm(x, p, dim, keepdim)
)
spelled("norm", "sg")(lambda x, /, axis=None, keepdims=False: vector_norm(x, 2, axis, keepdims))


@spelled("normalize", "F")
def normalize(x: Value, /, p: Value = 2, dim: Value = 1, eps: Value = TINY) -> Node:
    return build.divide(tensor(x), elementwise(scalars.clamp, vector_norm(x, p, dim, True), eps, sympy.oo))


spelled("normalize", "sg")(lambda x, /, axis=-1, eps=TINY: normalize(x, 2, axis, eps))


@spelled("cosine_similarity", "F")
def cosine_similarity(a: Value, b: Value, /, dim: Value = 1, eps: Value = sympy.S.One / 10**8) -> Node:
    shape = sizes.broadcast(tensor(a).shape, tensor(b).shape)

    def unit(x: Node) -> Node:
        """PyTorch raises a norm to `eps` out of autograd's sight."""
        x = build.spread(x, shape, x.steps)
        length = vector_norm(x, 2, dim, True)
        raised = elementwise(
            lambda n, e: scalars.Where(scalars.Greater(e, n), n + scalars.detach(e - n), n), length, eps
        )
        return build.divide(x, raised)

    return reduced("sum", build.multiply(unit(tensor(a)), unit(tensor(b))), dim)


def _softmax(name: str, log: bool) -> None:
    def result(x: Value, axis: Value) -> Node:
        x = array(x)
        return build.softmax(x, axes_of(x, axis), log)

    spelled(name, "sg")(lambda x, /, axis=-1: result(x, axis))
    spelled(name, "scipy.special")(lambda x, /, axis=None: result(x, axis))
    spelled(name, "torch Tensor F torch.special")(lambda x, /, dim: result(x, integer(dim)))


_softmax("softmax", log=False)
_softmax("log_softmax", log=True)


@spelled("softmin", "F")
def softmin(x: Value, /, dim: Value) -> Node:
    return build.softmax(build.multiply(-1, tensor(x)), [axis_of(tensor(x).shape, dim)], False)


@spelled("cumsum", "sg np ndarray")
def cumsum(x: Value, /, axis: Value = None) -> Node:
    x = array(x)
    if axis is None:
        x, axis = indexing.reshape(named_axes(x), [sizes.product(x.shape)]), 0
    return build.cumsum(x, axis_of(x.shape, axis))


spelled("cumsum", "torch Tensor")(lambda x, /, dim: cumsum(x, integer(dim)))
