"""The notation of linear algebra: X⁻¹, X⁻ᵀ, det, tr and I."""

from typing import TYPE_CHECKING

import sympy

from showgrad.derive import matrices, scalars
from showgrad.derive.nodes import Determinant, Diagonal, Inverse, Iota, Node, Reduce, Reshape, Transpose
from showgrad.derive.sizes import Expr, Shape
from showgrad.reports import maths
from showgrad.reports.maths import Math, atom
from showgrad.reports.notation.axes import Scope, long_axes

if TYPE_CHECKING:
    from showgrad.reports.notation.names import Notation
    from showgrad.reports.notation.printer import Printer


def swaps_last_axes(node: Node) -> bool:
    return isinstance(node, Transpose) and node.order == (*range(node.ndim - 2), node.ndim - 1, node.ndim - 2)


def absorbed(node: Node, transposed: bool) -> tuple[Node, bool]:
    """A factor and whether it is transposed, with (X⁻¹)ᵀ as (Xᵀ)⁻¹, which prints as X⁻ᵀ."""
    if transposed and isinstance(node, Inverse):
        return matrices.inverse(matrices.transposed(node.value)), False
    return node, transposed


def inverse(printer: "Printer", node: Inverse, scope: Scope) -> Math:
    if node.ndim > 2:
        printer.used.add("stacked matrices")
    if node.value in printer.stand_ins or not swaps_last_axes(node.value):
        return maths.power(printer.whole(node.value, scope), atom("-1", "−1"))
    printer.used.add("inverse transpose")
    return maths.power(printer.whole(node.value.value, scope), atom(r"-\top", "−⊤", 1.6))


def determinant(printer: "Printer", node: Determinant, scope: Scope) -> Math:
    if node.ndim:
        printer.used.add("stacked matrices")
    value = maths.call("det", printer.whole(node.value, scope))
    if node.kind == "value":
        return value
    if node.kind == "sign":
        return maths.call("sign", value)
    return maths.logarithm(maths.fenced(value, "||") if node.kind == "log_abs" else value)


def is_trace(node: Reduce) -> bool:
    diagonal = node.value
    return node.op == "sum" and isinstance(diagonal, Diagonal) and not diagonal.embed and diagonal.ndim == 1


def trace(printer: "Printer", matrix: Math) -> Math:
    printer.used.add("trace")
    return maths.call("tr", matrix)


def identity(notation: "Notation") -> Math:
    notation.used.add("identity matrix" if "I" not in notation.taken else "Id")
    return atom(r"\mathbf{I}", "I") if "I" not in notation.taken else maths.operator("Id")


def with_identity(expr: Expr, operands: list[Node], shape: Shape) -> tuple[Expr, Expr | None]:
    """The expression with a new symbol for the test that row and column are the same, if it has that test."""
    if len(shape) < 2 or shape[-1] != shape[-2]:
        return expr, None
    axes = {}
    for each in operands:
        counts = isinstance(each.value if isinstance(each, Reshape) else each, Iota)
        if counts and len(along := long_axes(each.shape)) == 1:
            axes[each.symbol] = along[0] - each.ndim
    tests = [each for each in expr.atoms(scalars.Equal) if {axes.get(side) for side in each.args} == {-1, -2}]
    if not tests:
        return expr, None
    symbol = sympy.Dummy(real=True)
    return scalars.substitute(expr, dict.fromkeys(tests, symbol)), symbol
