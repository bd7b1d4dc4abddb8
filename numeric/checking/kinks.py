"""Finding points close to where a model's conditions change from one way to the other."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from showgrad.numeric.eager import Array
from showgrad.numeric.verification.arithmetic import Floats
from showgrad.numeric.verification.branches import Branch, choices
from showgrad.numeric.verification.point import Point

_HALVINGS = 13


def taken(point: Point, ways: Sequence[Branch]) -> list[Array]:
    """For each branch, the elements that take it."""
    return choices(point.interpret(point.model.program, Floats()), [each.taken for each in ways])


def _between(start: Point, end: Point, share: float) -> Point:
    """Masks and indices stay as they are. Every other property holds all along the line."""
    inputs = dict(start.inputs)
    for name, spec in start.model.specs.items():
        if spec.classes is None and "mask" not in spec.properties:
            inputs[name] = np.asarray((1 - share) * inputs[name] + share * end.inputs[name])
    return replace(start, inputs=inputs)


def _differing(a: Point, b: Point, ways: Sequence[Branch]) -> list[Branch]:
    """The branches that other elements take at one point than at the other."""
    try:
        return [way for way, x, y in zip(ways, taken(a, ways), taken(b, ways), strict=True) if (x != y).any()]
    except np.linalg.LinAlgError:
        return []


def _straddling(start: Point, end: Point, way: Branch) -> tuple[Point, Point]:
    """Two points on either side of a change. They stand back from it, so that rounding cannot cross it."""
    low, high = 0.0, 1.0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        if _differing(start, _between(start, end, middle), [way]):
            high = middle
        else:
            low = middle
    width = high - low
    return _between(start, end, max(low - width, 0)), _between(start, end, min(high + width, 1))


def beside(start: Point, ends: Iterable[Point], ways: Sequence[Branch]) -> Iterator[Point]:
    """A pair of points for each branch that changes on the line from `start` to one of the `ends`."""
    pending = list(ways)
    for end in ends:
        for way in _differing(start, _between(start, end, 1), pending):
            if way in pending:
                pair = _straddling(start, end, way)
                settled = [way, *_differing(*pair, pending)]
                pending = [each for each in pending if each not in settled]
                yield from pair
        if not pending:
            return
