"""NumPy's and SciPy's functions, written with torch's operators.

Each entry has NumPy's signature and meaning, and takes tensors and numbers. Where the language's own
function is already that, the entry is that function. Verification compares the result with real NumPy's.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch

from showgrad.numeric import eager
from showgrad.numeric import functions as sg
from showgrad.numeric.eager import Array, Axes

Function = Callable[..., Any]


def _arithmetic(function: Function) -> Function:
    """Torch computes little with truth values; NumPy counts them as 0 and 1."""

    def apply(*operands: Array) -> Array:
        return function(
            *(eager.real(x) if torch.is_tensor(x) and x.dtype == torch.bool else x for x in operands)
        )

    return apply


def _logic(function: Function) -> Function:
    return lambda *operands: function(*(x.bool() for x in eager.tensors(torch, *operands)))


def _promoted(function: Function) -> Function:
    return lambda *operands: function(*eager.tensors(torch, *operands))


def array(value: Any, dtype: Any = None, copy: bool | None = None) -> Array:
    """Nested lists of tensors and numbers as one tensor."""
    return sg.stack([array(each) for each in value]) if isinstance(value, list | tuple) else value


def clip(x: Array, a_min: Array = None, a_max: Array = None, min: Array = None, max: Array = None) -> Array:
    return sg.clip(x, min if a_min is None else a_min, max if a_max is None else a_max)


def norm(x: Array, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Array:
    return sg.norm(x, axis, keepdims) if ord is None else torch.linalg.norm(x, ord, axis, keepdims)


def vector_norm(x: Array, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Array:
    return eager.reduced(torch.linalg.vector_norm, x, axis, keepdims, ord=ord)


def _accumulation(function: Function) -> Function:
    def apply(
        x: Array, axis: Axes = None, dtype: Any = None, out: None = None, keepdims: bool = False
    ) -> Array:
        return function(x, axis, keepdims)

    return apply


def _extreme(function: Function) -> Function:
    return lambda x, axis=None, out=None, keepdims=False: function(x, axis, keepdims)


def _spread(function: Function) -> Function:
    def apply(
        x: Array,
        axis: Axes = None,
        dtype: Any = None,
        out: None = None,
        ddof: int = 0,
        keepdims: bool = False,
        correction: int = 0,
    ) -> Array:
        return function(x, axis, ddof or correction, keepdims)

    return apply


def average(x: Array, axis: Axes = None, weights: Array = None, *, keepdims: bool = False) -> Array:
    if weights is None:
        return sg.mean(x, axis, keepdims)
    if weights.ndim != x.ndim:
        weights = weights.reshape([-1] + [1] * (x.ndim - 1)).movedim(0, axis)
    return sg.sum(x * weights, axis, keepdims) / sg.sum(weights, axis, keepdims)


def full_like(x: Array, fill_value: Array, dtype: Any = None) -> Array:
    return torch.zeros_like(x) + fill_value


def repeat(x: Array, repeats: int, axis: int | None = None) -> Array:
    return torch.repeat_interleave(x, repeats, axis)


def roll(x: Array, shift: int, axis: int | None = None) -> Array:
    return torch.roll(x, shift) if axis is None else torch.roll(x, shift, axis)


def pad(x: Array, pad_width: Any, mode: str = "constant", constant_values: float = 0) -> Array:
    pairs = torch.as_tensor(pad_width).broadcast_to(x.ndim, 2)
    return torch.nn.functional.pad(x, pairs.flip(0).flatten().tolist(), mode, constant_values)


def _listed(value: Any) -> Any:
    return (value,) if isinstance(value, int) else tuple(value)


_SAME_AS_OURS = """exp expm1 log log1p log2 log10 sqrt square sign sin cos tan sinh cosh tanh erf erfc
    arcsin arccos arctan arcsinh arccosh arctanh
    power logaddexp maximum minimum where transpose swapaxes squeeze expand_dims concatenate stack split flip
    diagonal diag trace tril triu take take_along_axis full matmul dot outer"""
_SAME_AS_TORCH = "exp2 floor ceil reciprocal isnan isinf isfinite"

TABLE: dict[str, Function] = {
    **{name: sg.FUNCTIONS[name] for name in _SAME_AS_OURS.split()},
    **{name: getattr(torch, name) for name in _SAME_AS_TORCH.split()},
    # Operators.
    "add": operator.add,
    "subtract": _arithmetic(operator.sub),
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "power": _arithmetic(operator.pow),
    "float_power": _arithmetic(operator.pow),
    "negative": _arithmetic(operator.neg),
    "positive": _arithmetic(operator.pos),
    "absolute": torch.abs,
    "fabs": torch.abs,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
    **dict.fromkeys(("logical_and", "bitwise_and"), _logic(operator.and_)),
    **dict.fromkeys(("logical_or", "bitwise_or"), _logic(operator.or_)),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), _logic(operator.xor)),
    **dict.fromkeys(("logical_not", "invert"), _logic(operator.invert)),
    # Other pointwise functions.
    "clip": clip,
    "hypot": _promoted(torch.hypot),
    "arctan2": _promoted(torch.atan2),
    "heaviside": lambda x, at_zero: sg.where(x == 0, at_zero, eager.real(x > 0)),
    "expit": torch.sigmoid,
    "log_expit": sg.log_sigmoid,
    "logit": torch.logit,
    "softplus": sg.softplus,
    "ndtr": torch.special.ndtr,
    "xlogy": _promoted(torch.xlogy),
    # Reductions.
    "sum": _accumulation(sg.sum),
    "mean": _accumulation(sg.mean),
    **dict.fromkeys(("max", "amax"), _extreme(sg.max)),
    **dict.fromkeys(("min", "amin"), _extreme(sg.min)),
    "argmax": _extreme(torch.argmax),
    "argmin": _extreme(torch.argmin),
    "any": _extreme(lambda x, axis, keepdims: sg.sum(x.bool(), axis, keepdims) > 0),
    "all": _extreme(lambda x, axis, keepdims: sg.sum(~x.bool(), axis, keepdims) == 0),
    "var": _spread(sg.var),
    "std": _spread(sg.std),
    "average": average,
    "norm": norm,
    "vector_norm": vector_norm,
    "cumsum": sg.cumsum,
    "diff": lambda x, n=1, axis=-1: torch.diff(x, n, axis),
    "logsumexp": lambda x, axis=None, *, keepdims=False: sg.logsumexp(x, axis, keepdims),
    "softmax": lambda x, axis=None: sg.softmax(x, axis),
    "log_softmax": lambda x, axis=None: sg.log_softmax(x, axis),
    # Making and moving elements.
    **dict.fromkeys(("array", "asarray", "asanyarray", "ascontiguousarray", "copy"), array),
    **dict.fromkeys(("zeros_like", "empty_like"), lambda x, dtype=None: torch.zeros_like(x)),
    "ones_like": lambda x, dtype=None: torch.ones_like(x),
    "full_like": full_like,
    "shape": lambda x: tuple(x.shape),
    "ndim": lambda x: x.ndim,
    "size": lambda x, axis=None: x.numel() if axis is None else x.shape[axis],
    "reshape": lambda x, shape=None, newshape=None: x.reshape(newshape if shape is None else shape),
    "ravel": torch.flatten,
    "matrix_transpose": lambda x: x.mT,
    "moveaxis": torch.movedim,
    "broadcast_to": lambda x, shape: x.broadcast_to(_listed(shape)),
    "tile": lambda x, reps: x.tile(_listed(reps)),
    "repeat": repeat,
    "roll": roll,
    "pad": pad,
    "flipud": torch.flipud,
    "fliplr": torch.fliplr,
    "atleast_1d": torch.atleast_1d,
    "atleast_2d": torch.atleast_2d,
    "hstack": lambda parts: torch.hstack(eager.tensors(torch, *parts)),
    "vstack": lambda parts: torch.vstack(eager.tensors(torch, *parts)),
    "column_stack": lambda parts: torch.column_stack(eager.tensors(torch, *parts)),
    "array_split": lambda x, indices_or_sections, axis=0: list(x.tensor_split(indices_or_sections, axis)),
    "hsplit": lambda x, indices_or_sections: sg.split(x, indices_or_sections, min(x.ndim - 1, 1)),
    "vsplit": sg.split,
    "unstack": lambda x, axis=0: x.unbind(axis),
    # Products and linear algebra.
    "einsum": lambda subscripts, *operands, optimize=False: sg.einsum(subscripts, *operands),
    "inner": _promoted(torch.inner),
    "vdot": lambda a, b: sg.dot(a.flatten(), b.flatten()),
    "vecdot": lambda a, b, axis=-1: torch.linalg.vecdot(a, b, dim=axis),
    "tensordot": lambda a, b, axes=2: torch.tensordot(
        a, b, axes if isinstance(axes, int) else [*map(_listed, axes)]
    ),
    **{name: sg.FUNCTIONS[name] for name in ("inv", "det", "slogdet", "solve", "matrix_power")},
    "cholesky": torch.linalg.cholesky,
}
"""By each function's `__name__`."""

TAKING_LISTS = ("concatenate", "stack", "hstack", "vstack", "column_stack")
ARRAY_KEYWORDS = ("a", "x", "m", "v", "ary", "arr", "array")
"""What NumPy and SciPy call the first argument."""
