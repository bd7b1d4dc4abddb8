"""Contractions as matrix products, outer products and transposes."""

from typing import TYPE_CHECKING, TypeAlias

from showgrad.derive.nodes import Contract, Node
from showgrad.reports import maths
from showgrad.reports.maths import COLON, Math
from showgrad.reports.notation import matrices
from showgrad.reports.notation.axes import NeedsEntries, Scope, core, long_axes

if TYPE_CHECKING:
    from showgrad.reports.notation.printer import Printer

Side: TypeAlias = tuple[Node, str]
Factor: TypeAlias = tuple[Node, bool]
"""An operand, and whether it is transposed."""


def _sides(node: Contract) -> tuple[Side, Side, str]:
    """Operands with their labels, and the result's labels. Axes added only to make an outer product go."""
    (a, b), left, right = node.operands, node.left, node.right
    bare = [core(a), core(b)]
    if (
        all(each.ndim == 1 and long_axes(each.shape) for each in bare)
        and len(long_axes(node.shape)) == node.ndim
    ):
        return (bare[0], left[long_axes(a.shape)[0]]), (bare[1], right[long_axes(b.shape)[0]]), node.out
    return (a, left), (b, right), node.out


def _arranged(first: Side, second: Side, out: str, rows: bool) -> list[Factor] | None:
    """The two factors in the order of a matrix product, if there is one."""
    summed = [label for label in first[1] if label not in out]
    for (a, left), (b, right) in ((first, second), (second, first)):
        if not summed and len(left) == len(right) == 1 and left + right == out:
            return [(a, rows), (b, not rows)]
        if len(summed) != 1:
            continue
        k = summed[0]
        if left == right == k:
            return [(a, not rows), (b, rows)]
        if right == k and k in left[-2:] and left.replace(k, "") == out:
            if len(left) > 2 and left[-1] != k:
                return None
            return [(b, False), (a, left[-1] == k)] if rows else [(a, left[-1] != k), (b, False)]
        if min(map(len, (left, right, out))) >= 2:
            batch, i, j = out[:-2], out[-2], out[-1]
            stacked = all(batch.endswith(each[:-2]) for each in (left, right))
            if stacked and set(left[-2:]) == {i, k} and set(right[-2:]) == {k, j}:
                return [(a, left[-1] != k), (b, right[-1] == k)]
    return None


def _transposed(factors: list[Factor]) -> list[Factor]:
    return [(each, not flag) for each, flag in reversed(factors)]


def _chain(factors: list[Factor], printer: "Printer") -> list[Factor]:
    """Nested products of plain matrices and vectors as one, since they associate."""
    result: list[Factor] = []
    for node, transposed in factors:
        inner = None
        if {node.ndim, (bare := core(node)).ndim} == {1, 2} and len(long_axes(node.shape)) == 1:
            as_row = max(node.shape, bare.shape, key=len)[0] == 1  # A vector, and the same as a matrix.
            inner = [(bare, as_row != printer.notation.rows)]
        if isinstance(node, Contract) and node not in printer.stand_ins:
            plain = all(each.ndim <= 2 for each in node.operands)
            inner = _arranged(*_sides(node), printer.notation.rows) if plain else None
        if inner is None:
            result.append((node, transposed))
        else:
            flat = _chain(inner, printer)
            result.extend(_transposed(flat) if transposed else flat)
    return result


def _written(factors: list[tuple[Math, bool]]) -> Math:
    return maths.juxtaposed([maths.transposed(each) if flag else each for each, flag in factors])


def _flat(factors: list[Factor], printer: "Printer", scope: Scope) -> Math:
    chain = _chain(factors, printer)
    first, *middle, last = chain
    is_quadratic = first == (last[0], True) and not last[1] and last[0].shape[1:] == (1,)
    if is_quadratic and all(flag for _, flag in middle):  # A 1 × 1 matrix is its own transpose.
        chain = _transposed(chain)
    absorbed = (matrices.absorbed(*each) for each in chain)
    return _written([(printer.whole(each, scope), flag) for each, flag in absorbed])


def product(printer: "Printer", node: Contract, scope: Scope) -> Math:
    (a, left), (b, right), out = _sides(node)
    rows = printer.notation.rows
    if min(a.ndim, b.ndim) == 1:
        printer.used.add("rows" if rows else "columns")
    if factors := _arranged((a, left), (b, right), out, rows):
        if max(a.ndim, b.ndim) > 2:
            printer.used.add("batched")
        return _flat(factors, printer, scope)
    if len(left) == len(right) == 2 and not out:
        return matrices.trace(printer, _flat([(a, left == right), (b, False)], printer, scope))
    # A weight that a batch of matrices shares collects a product from each of them.
    shared = len(left) - 2
    if shared > 0 and len(right) == len(left) and left[:shared] == right[:shared] and len(out) == 2:
        factors = _arranged((a, left[shared:]), (b, right[shared:]), out, rows)
        if factors:
            letters, inner = printer.fresh(scope, shared)
            index = printer.positions(letters)
            parts = [(printer.part(each, inner, [*index, COLON, COLON]), flag) for each, flag in factors]
            return maths.over("Σ", maths.commas(index), _written(parts))
    raise NeedsEntries
