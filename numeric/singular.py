"""The refusal of a matrix that has no inverse.

Every back end calls A singular when rounding its entries could change det A by as much as det A itself:
when eps Σᵢⱼ |Aᵢⱼ (A⁻¹)ⱼᵢ| ≥ 1. Scaling rows or columns leaves that sum as it is. It is at most ‖A‖ ‖A⁻¹‖,
which a few more right-hand sides estimate, so the inverse is only formed for a matrix that looks doubtful.
"""

from collections.abc import Callable
from typing import Any

from showgrad.derive.errors import InputError
from showgrad.derive.model import Model
from showgrad.derive.nodes import Determinant, Inverse, Solve, walk


class SingularError(InputError):
    """A matrix that must be inverted, or solved with, is singular to working precision."""


def singular(model: Model, dtype: object) -> SingularError:
    """The error for a model, which quotes the lines that may need an inverse."""
    lines, kinds = dict[str, None](), set[type]()
    for equation in model.program.equations:
        found = {type(each) for each in walk(equation.value)} & {Solve, Inverse, Determinant}
        kinds |= found
        if found and equation.source:
            lines[f"{equation.source}: {equation.source.text.strip()}"] = None
    precision = str(dtype).removeprefix("torch.")
    cause = f"{model.name}: a matrix is singular to {precision} precision, so it has no inverse"
    aside = " (the gradient of a determinant needs one)" if Determinant in kinds else ""
    return SingularError("\n    ".join([cause + aside, *lines]))


def refusing(solve: Callable[[Any, Any], Any], raised: type[Exception], model: Model) -> Callable[..., Any]:
    """A generated module's `solve`, with our error in place of the one that its library has."""

    def guarded(a: Any, b: Any) -> Any:
        try:
            return solve(a, b)
        except raised:
            raise singular(model, a.dtype) from None

    return guarded
