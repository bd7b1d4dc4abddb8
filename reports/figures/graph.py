"""The computation graph of a forward pass, in layers from the inputs up, with the gradients' way back."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

from showgrad.derive.derivation import Derivation
from showgrad.derive.nodes import At, Node, Shift, Var, variables
from showgrad.reports import maths
from showgrad.reports.drawing import (
    COLOURS,
    INK,
    WIDTH,
    Drawing,
    Label,
    Mark,
    Point,
    arrow,
    frame,
    label_width,
)
from showgrad.reports.maths import Math
from showgrad.reports.notation.axes import moved_to_front
from showgrad.reports.notation.printer import Printer

_HALF_HEIGHT, _GAP, _TALLEST = 8.0, 6.0, 520.0
_BACKWARD, _INPUT = COLOURS[1], "999999"


@dataclass(eq=False)
class _Box:
    """A value, or with no label a point that a long edge passes through."""

    label: Math | None
    layer: int = 0
    x: float = 0
    active: bool = False
    sources: list["_Box"] = field(default_factory=list)

    @property
    def width(self) -> float:
        return 4 if self.label is None else max(label_width(self.label) + 5, 20)


def _reads(node: Node) -> Iterator[Node]:
    """The variables that a node reads, with a step's slice or the step before as values of their own."""
    inner = node.value.value if isinstance(node, At) and moved_to_front(node.value) else None
    if isinstance(inner or node, Var) or (isinstance(node, At | Shift) and isinstance(node.value, Var)):
        yield node
    else:
        for each in node.operands:
            yield from _reads(each)


def _boxes(derivation: Derivation, printer: Printer, parameters: bool) -> list[_Box]:
    forward = derivation.forward
    moving = forward.influenced_by(each for each in forward.inputs if each.name in derivation.wrt)
    passed = {(step.target.of, term.user) for step in derivation.steps for term in step.terms}
    reached = {source for source, _ in passed} | set(forward.outputs)
    reads = {each.target: list(dict.fromkeys(_reads(each.value))) for each in forward.equations}
    boxes: dict[Node, _Box] = {}
    grouped = []
    for target, read in reads.items():
        private = [
            each
            for each in read
            if each in forward.inputs and sum(each in other for other in reads.values()) == 1
        ]
        private = [each for each in private if each in moving and each != forward.inputs[0]]
        sources = []
        for each in read:
            if each not in private:
                var = variables(each)[0]
                sources.append(
                    boxes.setdefault(each, _Box(printer.node(each), active=var in moving & reached))
                )
        if private and (parameters or not sources):
            grouped.append(_Box(maths.listed([printer.node(each) for each in private]), active=True))
            sources.append(grouped[-1])
        layer = 1 + max((each.layer for each in sources), default=0)
        boxes[target] = _Box(printer.node(target), layer, active=target in moving & reached, sources=sources)
    used = {source for each in boxes.values() for source in each.sources}
    everything = [each for each in (*boxes.values(), *grouped) if each.sources or each in used]
    for box in everything:
        if not box.sources:  # An input stands just below its first use.
            box.layer = min((user.layer - 1 for user in everything if box in user.sources), default=0)
    return everything


def _arranged(boxes: list[_Box]) -> tuple[list[list[_Box]], list[list[_Box]]] | None:
    """The layers, with boxes near their neighbours, and each edge's path; None if a layer is too wide."""
    layers = [
        [each for each in boxes if each.layer == level]
        for level in range(max((each.layer for each in boxes), default=0) + 1)
    ]
    paths = []
    for box in boxes:
        for source in box.sources:
            between = [_Box(None, level) for level in range(source.layer + 1, box.layer)]
            paths.append([source, *between, box])
            for each in between:
                layers[each.layer].append(each)
    if any(sum(each.width + _GAP for each in layer) > WIDTH for layer in layers):
        return None
    links = [pair for path in paths for pair in pairwise(path)]
    for sweep in range(9):
        for layer in layers[:: 1 if sweep % 2 == 0 else -1]:
            if sweep:
                near = {
                    each: [(a if b is each else b).x for a, b in links if each in (a, b)] for each in layer
                }
                layer.sort(key=lambda each: fmean(near[each] or [each.x]))
            gap = min((WIDTH - sum(each.width for each in layer)) / max(len(layer), 1), 45)
            x = (WIDTH - sum(each.width + gap for each in layer) + gap) / 2
            for each in layer:
                each.x, x = x + each.width / 2, x + each.width + gap
    return layers, paths


def _offset(points: list[Point], distance: float) -> list[Point]:
    """A path moved sideways, so that it runs at about this distance from where it was."""
    (x0, y0), (x1, y1) = points[0], points[-1]
    slant = min(math.hypot(x1 - x0, y1 - y0) / (y1 - y0), 3)
    return [(x + distance * slant, y) for x, y in points]


def drawing(derivation: Derivation, printer: Printer) -> Drawing | None:
    """The graph, or None if it cannot be drawn legibly on a page. Parameters give way first."""
    if not 1 < len(derivation.forward.equations) <= 40:
        return None
    for parameters in (True, False):
        if arranged := _arranged(_boxes(derivation, printer, parameters)):
            break
    else:
        return None
    layers, paths = arranged
    pitch = min(48 if max(map(len, layers)) > 3 else 36, _TALLEST / len(layers))
    if pitch < 26 or not paths:
        return None

    def height(box: _Box) -> float:
        return _HALF_HEIGHT + 1 + pitch * box.layer

    def port(box: _Box, other: _Box, side: int) -> Point:
        reach = box.width / 2 - 4
        return box.x + max(-reach, min(reach, (other.x - box.x) / 8)), height(box) + side * (_HALF_HEIGHT + 1)

    marks: list[Mark] = []
    for path in paths:
        bends = [(each.x, height(each) + side * _HALF_HEIGHT) for each in path[1:-1] for side in (-1, 1)]
        points = [port(path[0], path[1], 1), *bends, port(path[-1], path[-2], -1)]
        if path[0].active and path[-1].active:
            marks += [*arrow(_offset(points, -1.5)), *arrow(_offset(points, 1.5)[::-1], _BACKWARD)]
        else:
            marks += arrow(points)
    for box in (each for layer in layers for each in layer):
        if box.label is not None:
            x, y, half = box.x, height(box), box.width / 2
            outline = frame(
                x - half, y - _HALF_HEIGHT, x + half, y + _HALF_HEIGHT, INK if box.sources else _INPUT
            )
            marks += [outline, Label((x, y), box.label)]
    return Drawing(WIDTH, pitch * (len(layers) - 1) + 2 * _HALF_HEIGHT + 2, marks)
