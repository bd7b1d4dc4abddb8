"""Slices, and their transposes, with ranges as Python writes them."""

from typing import TYPE_CHECKING

import sympy

from showgrad.derive.nodes import Embed, Node, Slice
from showgrad.derive.sizes import ONE, window_count
from showgrad.reports import maths
from showgrad.reports.maths import COLON, Math
from showgrad.reports.notation.axes import Scope
from showgrad.reports.notation.names import Notation

if TYPE_CHECKING:
    from showgrad.reports.notation.printer import Printer


def _span(node: Slice | Embed, short: Node, long: Node, notation: Notation) -> Math:
    """The positions of `long` that `short` takes."""
    if node.drop:
        return notation.size(node.start)
    count, length = short.shape[node.axis], long.shape[node.axis]
    to_the_end = count == window_count(length - node.start, ONE, node.step, ONE)
    stop = length if to_the_end else sympy.expand(node.start + (count - 1) * node.step + 1)
    start, *rest = map(notation.size, (node.start, stop) if node.step == 1 else (node.start, stop, node.step))
    return maths.glue(start, *(maths.glue(COLON, each) for each in rest))


def sliced(printer: "Printer", node: Slice, scope: Scope) -> Math:
    """Slices of different axes share one subscript."""
    printer.used.add("slice")
    index, value = {node.axis: _span(node, node, node.value, printer.notation)}, node.value
    while isinstance(value, Slice) and not value.drop and value.axis not in index:
        index[value.axis], value = _span(value, value, value.value, printer.notation), value.value
    return maths.indexed(printer.whole(value, scope), [index.get(axis, COLON) for axis in range(value.ndim)])


def embedded(printer: "Printer", node: Embed, scope: Scope) -> Math:
    printer.used.add("embed")
    span = _span(node, node.value, node, printer.notation)
    index = maths.commas(span if axis == node.axis else COLON for axis in range(node.ndim))
    fill = [printer.notation.size(node.fill)] if node.fill != 0 else []
    return maths.call(maths.scripts(maths.operator("embed"), index), printer.whole(node.value, scope), *fill)
