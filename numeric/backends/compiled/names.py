"""The names that a generated group can use."""

import math
from functools import partial
from typing import Any

from llvmlite import ir

from showgrad.numeric.backends.compiled import primitives, trigonometry
from showgrad.numeric.backends.compiled.emitter import WORD
from showgrad.numeric.backends.compiled.vectors import Trace, by_lane

_PRIMITIVES = "where exp expm1 sigmoid sigmoid_slope tanh log log1p power erf erfc maximum minimum sign sqrt"
_FIXED = {
    **{name: getattr(primitives, name) for name in (*_PRIMITIVES.split(), "isnan", "root", "position")},
    **{name: getattr(trigonometry, name) for name in ("sin", "cos", "arctan", "sinh", "cosh")},
    "tan": partial(by_lane, "tan"),
    "absolute": abs,
    "inf": math.inf,
    "nan": math.nan,
}
RESERVED = (*_FIXED, "real", "integer")


def namespace(trace: Trace) -> dict[str, Any]:
    integer = partial(trace.constant, kind=ir.VectorType(WORD, trace.width))
    return {**_FIXED, "real": trace.lift, "integer": integer}
