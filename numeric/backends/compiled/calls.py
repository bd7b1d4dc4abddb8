"""Turning a function and views of one shape into a call: which axes merge, and which is the vector axis."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

from showgrad.numeric.backends.base import executed
from showgrad.numeric.backends.compiled import nests, tiles
from showgrad.numeric.backends.compiled.bytecode import INTEGERS, Call
from showgrad.numeric.backends.compiled.emitter import BYTES, lanes
from showgrad.numeric.backends.compiled.nests import REDUCTIONS, Action, Port
from showgrad.numeric.backends.compiled.views import View

Axis = tuple[int, tuple[int, ...]]
"""An extent, and each access's stride along it."""

_SMALL = 512
"""With fewer elements than this, the last axis is the vector axis: no variant is worth compiling."""
_LONG_ENOUGH = 8
_BY_LANE = frozenset(("tan", "power"))
"""Functions that may call the C library on each lane, or that have twice the vectors in any case."""


class Access(NamedTuple):
    """A `lookup` holds the bytes for a unit of the index, its limit, and the value to skip."""

    action: Action
    view: View
    lookup: tuple[int, int, int] | None = None


def same(value: Any) -> Any:
    return value


def added(a: Any, b: Any) -> Any:
    return a + b


def multiplied(a: Any, b: Any) -> Any:
    return a * b


@dataclass(frozen=True)
class Nest:
    """A function applied all over its accesses, which have one shape.

    The reductions at the positions in `fresh` start from nothing; others add to what is there.
    """

    function: Callable[..., Any]
    accesses: Sequence[Access]
    dtype: str
    cost: int = 0
    fresh: frozenset[int] = frozenset()

    @property
    def size(self) -> int:
        return self.accesses[0].view.size

    def piece(self, number: int, pieces: int) -> list["Nest"]:
        """One of several shares of work that has no reduction over its axes."""
        shape = self.accesses[0].view.shape
        axis = next((axis for axis, extent in enumerate(shape) if extent >= pieces), None)
        if axis is None:
            return [] if number else [self]
        start, stop = (shape[axis] * each // pieces for each in (number, number + 1))
        return [
            replace(
                self,
                accesses=[a._replace(view=a.view.sliced(axis, start, stop - start)) for a in self.accesses],
            )
        ]

    def calls(self) -> list[Call]:
        axes = self._axes()
        if self.function is same and (transposing := self._transposing(axes)):
            return [transposing]
        running = any(each.action == "running" for each in self.accesses)
        choices = [len(axes) - 1] if running or self.size < _SMALL else range(len(axes) - 1, -1, -1)
        length, strides = axes.pop(min(choices, key=lambda axis: self._cycles(axes, axis)))
        long = [axis for axis, (extent, _) in enumerate(axes) if extent >= _LONG_ENOUGH]
        rows, row_strides = (1, (0,) * len(strides))
        if axes:
            rows, row_strides = axes.pop(
                long[-1] if long else max(range(len(axes)), key=lambda axis: axes[axis][0])
            )
        calls, ports, parameters = [], [], [rows, length]
        for place, (action, view, lookup) in enumerate(self.accesses):
            port = Port(action, view.dtype, self._step(place, strides[place]), lookup is not None)
            ports.append(port)
            parameters += [row_strides[place], strides[place]]
            if action in REDUCTIONS:
                once = port.in_register and all(
                    each[place] or extent == 1 for extent, each in (*axes, (rows, row_strides))
                )
                parameters.append(once and place in self.fresh)
                if place in self.fresh and not once:
                    calls += filling(_distinct(view), nests.identity(action, view.dtype), self.dtype).calls()
            parameters += lookup or ()
        width = 1 if running else self._width(length)
        unroll = self._unroll(ports) if width == lanes(self.dtype) else 1
        function = nests.compiled(self.function, tuple(ports), self.dtype, width, unroll)
        return [*calls, Call(function, [each.view for each in self.accesses], parameters, axes)]

    def _step(self, place: int, stride: int) -> Any:
        action, view, lookup = self.accesses[place]
        if view.slot == INTEGERS and stride == BYTES[view.dtype] and action == "load" and lookup is None:
            return "count"
        if stride == BYTES[view.dtype] or (stride == 0 and action in ("store", "stream", "running")):
            return "unit"
        return "any" if stride else "none"

    def _width(self, length: int) -> int:
        """The lanes of the widest vector that fits in a row."""
        fitting = 1 << max(length.bit_length() - 1, 0)
        return lanes(self.dtype) if length >= lanes(self.dtype) else fitting if length >= 4 else 1

    def _unroll(self, ports: list[Port]) -> int:
        """How many vectors to interleave, so that their chains of instructions overlap."""
        scalar = any(port.step == "any" or port.looks_up for port in ports)
        if scalar or _BY_LANE.intersection(self.function.__code__.co_names):
            return 1
        return 4 if self.cost + len(ports) <= 60 else 2

    def _axes(self) -> list[Axis]:
        shape = self.accesses[0].view.shape
        axes: list[Axis] = list(
            zip(shape, zip(*(each.view.strides for each in self.accesses), strict=True), strict=True)
        )
        if any(each.action == "running" for each in self.accesses):
            return axes
        merged: list[Axis] = []
        for place, (extent, strides) in enumerate(axes, 1):
            if extent == 1 and (place < len(axes) or self.size >= _SMALL):
                continue
            if merged and merged[-1][1] == tuple(extent * stride for stride in strides):
                extent *= merged.pop()[0]
            merged.append((extent, strides))
        return merged or [(1, (0,) * len(self.accesses))]

    def _cycles(self, axes: list[Axis], axis: int) -> float:
        """A guess at the cycles for each element, with this as the vector axis."""
        length, strides = axes[axis]
        width, each, row = self._width(length), 1 + self.cost / 2, 4.0
        for place, stride in enumerate(strides):
            step, (action, _, lookup) = self._step(place, stride), self.accesses[place]
            scattered = step == "any" or (lookup is not None and strides[place - 1] != 0)
            far = 3 if abs(stride) >= 256 else 1
            each += width * far * (1 if action == "load" else 2) if scattered else 0.5
            row += 12 if action in REDUCTIONS and step == "none" else 1
        each *= 1.5 if 1 < width < lanes(self.dtype) else 1  # Nothing overlaps with a short row's work.
        return (math.ceil(length / width) * each + row) / length * (0.8 if axis == len(axes) - 1 else 1)

    def _transposing(self, axes: list[Axis]) -> Call | None:
        if [(a.action, a.view.dtype, a.lookup) for a in self.accesses] != [
            (b, self.dtype, None) for b in ("load", "store")
        ]:
            return None
        size, width = BYTES[self.dtype], lanes(self.dtype)
        columns, rows = ([a for a in axes if a[1][side] == size and a[0] >= width] for side in (0, 1))
        if not (columns and rows) or rows[0] in columns:
            return None
        outer = [each for each in axes if each is not columns[0] and each is not rows[0]]
        parameters = [rows[0][0], columns[0][0], rows[0][1][0], columns[0][1][1]]
        return Call(tiles.transposer(self.dtype), [each.view for each in self.accesses], parameters, outer)


def _distinct(view: View) -> View:
    return view.with_axes(each for each in view.axes if each[1])


def copying(source: View, target: View, dtype: str, adds: bool = False) -> Nest:
    return Nest(same, [Access("load", source), Access("sum" if adds else "store", target)], dtype)


@cache
def _constant(text: str) -> Any:
    return executed(f"def fill():\n    return {text}", {})["fill"]


def filling(target: View, number: float, dtype: str) -> Nest:
    text = f"integer({number})" if target.dtype == "int64" else f"real({float(number)!r})"
    return Nest(_constant(text), [Access("store", target)], dtype)
