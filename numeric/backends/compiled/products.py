"""Mapping a product of any two views onto the matrix routine, by whichever route looks cheapest."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from showgrad.numeric.backends.compiled import machine, tiles
from showgrad.numeric.backends.compiled.bytecode import Call
from showgrad.numeric.backends.compiled.calls import Access, Nest, copying, filling, multiplied
from showgrad.numeric.backends.compiled.emitter import BYTES, lanes
from showgrad.numeric.backends.compiled.native import routine
from showgrad.numeric.backends.compiled.views import CONFLICTING, LINE, View, spaced

_FIRST_LEVEL = 24 << 10
"""Bytes that can be counted on to stay in the nearest cache."""
_MOST_PAGES = 600 << 10
"""A panel whose rows span more memory than this is packed, or its pages would not all stay mapped."""

Loops = Sequence[int]
"""Axes of the product's views, outermost first."""


class Memory(Protocol):
    """Where a product puts copies of its operands."""

    def temporary(self, dtype: str, count: int) -> View:
        """Memory until the end of this product."""

    def prepared(self, key: object, count: int, write: Callable[[View], list[Nest]]) -> View:
        """Memory that is written once, before the loops around this product."""


class Factor(NamedTuple):
    """`uses` is how often the loops around the product will see these same elements."""

    view: View
    uses: int


def _count(view: View, loops: Loops) -> int:
    return math.prod(view.shape[loop] for loop in loops)


def _run(loops: Loops, *views: View) -> Loops:
    """The most inner loops that are one strided run in all the views."""
    for place in range(len(loops) - 1, 0, -1):
        outer, inner = loops[place - 1], loops[place]
        if any(view.strides[outer] != view.strides[inner] * view.shape[inner] for view in views):
            return loops[place:]
    return loops


def _stride(view: View, loops: Loops) -> int:
    return view.strides[loops[-1]] if loops else 0


def _by_stride(loops: Loops, view: View) -> list[int]:
    return sorted(loops, key=lambda loop: -abs(view.strides[loop]))


def _over(view: View, loops: Loops) -> View:
    return view.with_axes((view.shape[loop], view.strides[loop]) for loop in loops)


def _padded(count: int, dtype: str) -> int:
    """The length of a row in a copy: whole vectors, and no conflicts in the cache."""
    return spaced(count + -count % lanes(dtype), dtype)


def _laid_out(memory: View, like: View, outer: Loops, inner: Loops) -> View:
    """A view like another, in memory whose padded rows run along the `inner` loops."""
    strides, stride = [0] * len(like.shape), BYTES[memory.dtype]
    for loops in (inner, outer):
        for loop in reversed(loops):
            strides[loop] = stride
            stride *= like.shape[loop]
        stride = _padded(_count(like, inner), memory.dtype) * BYTES[memory.dtype]
    return memory.with_axes(zip(like.shape, strides, strict=True))


def _copy_cycles(view: View, inner: Loops, dtype: str) -> float:
    """A guess at the cycles to copy a view into rows along `inner`."""
    count = math.prod(extent for extent, stride in view.axes if stride)
    width, run = lanes(dtype), _count(view, _run(inner, view))
    if _stride(view, inner) == BYTES[view.dtype] and run >= width:
        return 20 + count * (1.5 / width + 4 / run)
    transposable = run >= width and any(
        extent >= width and stride == BYTES[dtype] for extent, stride in view.axes
    )
    return 20 + count * (0.5 if transposable else 1.5)


@dataclass
class _Route:
    """c[m, n] = Σₖ a[m, k] b[k, n], each index standing for some loops, and repeated over all others."""

    a: Factor
    b: Factor
    c: View
    m: Loops
    n: Loops
    k: Loops
    direct: bool
    dtype: str

    @cached_property
    def batch(self) -> list[int]:
        return [
            loop
            for loop, extent in enumerate(self.c.shape)
            if extent > 1 and loop not in (*self.m, *self.n, *self.k)
        ]

    @cached_property
    def extents(self) -> list[int]:
        return [_count(self.c, loops) for loops in (self.m, self.n, self.k)]

    def _is_matrix(self, view: View, rows: Loops) -> bool:
        return view.dtype == self.dtype and all(_run(loops, view) == loops for loops in (rows, self.k))

    @cached_property
    def copies_a(self) -> bool:
        view, (_, width, depth) = self.a.view, self.extents
        conflicts = _stride(view, self.k) % (4 * CONFLICTING) == 0 and depth >= 32 and width >= 64
        return conflicts or not self._is_matrix(view, self.m)

    @cached_property
    def a_rows(self) -> tuple[Loops, Loops]:
        """The outer and inner loops of a copy of `a`."""
        layouts = ((self.m, self.k), (self.k, self.m))
        return min(layouts, key=lambda each: _copy_cycles(self.a.view, each[1], self.dtype))

    @cached_property
    def copies_b(self) -> bool:
        return not self._is_matrix(self.b.view, self.n)

    @cached_property
    def packs_b(self) -> bool:
        view, (height, width, depth) = self.b.view, self.extents
        readable = self.copies_b or (
            _stride(view, self.n) == BYTES[self.dtype] and width % lanes(self.dtype) == 0
        )
        near = (
            depth * (width * BYTES[self.dtype] if self.copies_b else abs(_stride(view, self.k)))
            <= _FIRST_LEVEL
        )
        reads = self.b.uses * height * _count(view, [loop for loop in self.batch if not view.strides[loop]])
        row = _padded(width, self.dtype) * BYTES[self.dtype] if self.copies_b else abs(_stride(view, self.k))
        spread = row % (2 * LINE) == LINE and min(depth, 256) * row <= _MOST_PAGES and self.b.uses == 1
        return not readable or not (near or spread or reads <= 3 * tiles.ROWS)

    def cycles(self) -> float:
        height, width, depth = self.extents
        vectors = math.ceil(width / lanes(self.dtype))
        across = tiles.VECTORS if height == 1 else 2 * tiles.PANEL if height <= 3 else tiles.PANEL
        count = math.ceil(height / tiles.ROWS) * math.ceil(vectors / across)
        each = (
            depth * max(height * vectors / 2, 4 * count, vectors * math.ceil(height / tiles.ROWS))
            + 30 * count
        )
        total = _count(self.c, self.batch) * (each + 60)
        total += _copy_cycles(self.a.view, self.a_rows[1], self.dtype) if self.copies_a else 0
        total += _copy_cycles(self.b.view, self.n, self.dtype) * (self.copies_b + self.packs_b) / self.b.uses
        return total + (0 if self.direct else _copy_cycles(self.c, self.n, self.dtype))

    def _moving(self, view: View) -> list[int]:
        return [loop for loop in self.batch if view.strides[loop]]

    def _copy(self, view: View, outer: Loops, inner: Loops) -> tuple[int, Callable[[View], View], list[int]]:
        """For a copy of a view: its size, how to see memory as it, and its loops."""
        outer = [*self._moving(view), *outer]
        size = _count(view, outer) * _padded(_count(view, inner), self.dtype)
        return size, lambda memory: _laid_out(memory, view, outer, inner), [*outer, *inner]

    def _copied(self, view: View, outer: Loops, inner: Loops, memory: Memory) -> tuple[View, list[Nest]]:
        size, seen, loops = self._copy(view, outer, inner)
        copy = seen(memory.temporary(self.dtype, size))
        return copy, [copying(_over(view, loops), _over(copy, loops), self.dtype)]

    def _packing(self, source: View, target: View) -> list[Nest]:
        """Copy a matrix into panels, each holding a few columns of every row. Spare lanes are zero."""
        (_, width, depth), size, panel = self.extents, BYTES[self.dtype], tiles.PANEL * lanes(self.dtype)
        moving, column, whole = self._moving(source), _stride(source, self.n), width // panel
        counts = [*(source.shape[loop] for loop in moving), math.ceil(width / panel), depth, panel]
        target = target.with_axes(
            (count, size * math.prod(counts[at + 1 :])) for at, count in enumerate(counts)
        )
        source = source.with_axes(
            [
                *_over(source, moving).axes,
                (counts[-3], panel * column),
                (depth, _stride(source, self.k)),
                (panel, column),
            ]
        )
        at, nests = len(moving), []
        if whole:
            nests.append(copying(source.sliced(at, 0, whole), target.sliced(at, 0, whole), self.dtype))
        if rest := width % panel:
            ends = [each.sliced(at, whole, None).sliced(at + 1, 0, rest) for each in (source, target)]
            if spare := -rest % lanes(self.dtype):
                unused = target.sliced(at, whole, None).sliced(at + 1, rest, spare)
                nests.append(filling(unused, 0, self.dtype))
            nests.append(copying(ends[0], ends[1], self.dtype))
        return nests

    def _right(self, memory: Memory) -> tuple[View, int, int, list[Nest]]:
        """`b` as the tiles read it: with its strides between rows and between panels, and how to make it."""
        view, nests, (_, width, depth) = self.b.view, list[Nest](), self.extents
        panel = tiles.PANEL * machine.vector_bytes()
        if self.copies_b:
            view, nests = self._copied(view, self.k, self.n, memory)
        if not self.packs_b:
            return view, _stride(view, self.k), panel, nests
        moving, each = self._moving(view), math.ceil(width * BYTES[self.dtype] / panel) * depth * panel
        size = _count(view, moving) * each // BYTES[self.dtype]
        if self.b.uses > 1 and not self.copies_b:
            key = (_over(view, [*moving, *self.k, *self.n]), len(moving), len(self.k))
            packed = memory.prepared(key, size, lambda target: self._packing(view, target))
        else:
            packed = memory.temporary(self.dtype, size)
            nests += self._packing(view, packed)
        strides = {loop: each * _count(view, moving[at + 1 :]) for at, loop in enumerate(moving)}
        return (
            packed.with_axes((n, strides.get(loop, 0)) for loop, n in enumerate(view.shape)),
            panel,
            panel * depth,
            nests,
        )

    def calls(self, adds: bool, memory: Memory) -> list[Call]:
        a, before = self._copied(self.a.view, *self.a_rows, memory) if self.copies_a else (self.a.view, [])
        b, b_step, b_panel, packing = self._right(memory)
        c, after = self.c, []
        if not self.direct:
            size, seen, loops = self._copy(self.c, self.m, self.n)
            c = seen(memory.temporary(self.dtype, size))
            after = copying(_over(c, loops), _over(self.c, loops), self.dtype, adds).calls()
        parameters = [tiles.table(self.dtype), lanes(self.dtype), machine.vector_bytes(), *self.extents]
        parameters += [
            _stride(a, self.m),
            _stride(a, self.k),
            b_step,
            b_panel,
            _stride(c, self.m),
            adds and self.direct,
        ]
        outer = [(c.shape[loop], [each.strides[loop] for each in (a, b, c)]) for loop in self.batch]
        prepared = [call for nest in before + packing for call in nest.calls()]
        return [*prepared, Call(routine("multiply"), [a, b, c], parameters, outer), *after]


def _routes(first: Factor, second: Factor, c: View, dtype: str) -> Iterator[_Route]:
    loops = [loop for loop, extent in enumerate(c.shape) if extent > 1]
    summed = [loop for loop in loops if not c.strides[loop]]
    for a, b in ((first, second), (second, first)):
        m, n = (
            [loop for loop in loops if c.strides[loop] and not each.view.strides[loop]] for each in (b, a)
        )
        if not n:
            continue
        for k in dict.fromkeys(tuple(_by_stride(summed, each.view)) for each in (a, b)):
            rows, columns = _by_stride(m, c), _by_stride(n, c)
            if _stride(c, columns) == BYTES[dtype]:
                for run in (_run(rows, c, a.view), _run(rows, c)):
                    yield _Route(a, b, c, run, _run(columns, c), k, True, dtype)
            yield _Route(a, b, c, _by_stride(m, a.view), _by_stride(n, b.view), k, False, dtype)


def _elementwise_cycles(a: View, b: View, c: View, dtype: str) -> float:
    """A guess at the cycles for multiplying and adding up as a fused group does, which suits vectors."""
    cycles = 2.0
    for axis, extent in enumerate(c.shape):
        if extent >= lanes(dtype) and all(each.strides[axis] in (0, BYTES[dtype]) for each in (a, b, c)):
            cycles = min(cycles, (3 if c.strides[axis] else 1.5) / lanes(dtype) + 16 / extent)
    return 100 + c.size * cycles


def product(a: Factor, b: Factor, c: View, adds: bool, dtype: str, memory: Memory) -> list[Call]:
    """Calls for `c = a b`, or `c += a b`. The views have one shape; `c` stands still along summed axes."""
    route = min(_routes(a, b, c, dtype), key=_Route.cycles, default=None)
    if route is not None and route.cycles() <= _elementwise_cycles(a.view, b.view, c, dtype):
        return route.calls(adds, memory)
    kept = [loop for loop, stride in enumerate(c.strides) if stride]
    loads = [Access("load", a.view), Access("load", b.view)]
    if _count(c, kept) == c.size:
        return Nest(multiplied, [*loads, Access("sum" if adds else "store", c)], dtype, 1).calls()
    sums = _laid_out(memory.temporary("float64", _padded(_count(c, kept), "float64")), c, [], kept)
    summing = Nest(multiplied, [*loads, Access("sum", sums)], dtype, 1, frozenset([2]))
    return [*summing.calls(), *copying(_over(sums, kept), _over(c, kept), dtype, adds).calls()]
