"""Strided views of memory that has not been allocated yet."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from showgrad.numeric.backends.compiled.emitter import BYTES

LINE, CONFLICTING = 64, 256
"""Rows that lie a multiple of `CONFLICTING` bytes apart compete for the same few sets of cache lines."""


class View(NamedTuple):
    """Offsets and strides are in bytes. The `per_` fields say how the view moves as a program runs."""

    slot: int
    offset: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    per_part: int = 0
    per_row: int = 0
    per_block: int = 0
    per_step: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def with_axes(self, axes: Iterable[tuple[int, int]], shift: int = 0) -> "View":
        """The same memory, `shift` bytes on, along axes with these extents and strides."""
        axes = list(axes)
        shape, strides = tuple(each[0] for each in axes), tuple(each[1] for each in axes)
        return self._replace(offset=self.offset + shift, shape=shape, strides=strides)

    @property
    def axes(self) -> list[tuple[int, int]]:
        return list(zip(self.shape, self.strides, strict=True))

    def sliced(self, axis: int, start: int, count: int | None, step: int = 1) -> "View":
        """`count` positions of an axis; with a count of None, one position, and the axis goes."""
        axes = self.axes
        axes[axis : axis + 1] = [] if count is None else [(count, self.strides[axis] * step)]
        return self.with_axes(axes, start * self.strides[axis])

    def flipped(self, axis: int) -> "View":
        return self.sliced(axis, self.shape[axis] - 1, self.shape[axis], -1)

    def windows(self, axis: int, count: int, length: int, stride: int, dilation: int) -> "View":
        return self.with_axes(
            [*self.sliced(axis, 0, count, stride).axes, (length, self.strides[axis] * dilation)]
        )

    def reshaped(self, shape: Sequence[int]) -> "View":
        """Axes that this merges must be contiguous with one another."""
        old, strides = [each for each in self.axes if each[0] != 1], []
        stride, left = self.strides[-1] if self.strides else BYTES[self.dtype], 1
        for extent in reversed(shape):
            if left == 1 and extent != 1:
                left, stride = old.pop()
            while left % extent:
                more, more_stride = old.pop()
                if more_stride != stride * left:
                    raise AssertionError("a reshape merges axes that are not contiguous")
                left *= more
            strides.append(stride)
            left, stride = left // extent, stride * extent
        return self.with_axes(zip(shape, reversed(strides), strict=True))

    def placed(self, labels: Sequence[int | None], shape: Sequence[int]) -> "View":
        """The view in a space of this shape, its own axes lying along those that `labels` give."""
        strides = dict(zip(labels, self.strides, strict=True))
        return self.with_axes((extent, strides.get(axis, 0)) for axis, extent in enumerate(shape))


def spaced(count: int, dtype: str) -> int:
    """How many elements to set aside for a row of a matrix, so that a column spreads over the cache."""
    return count + LINE // BYTES[dtype] * (count * BYTES[dtype] % CONFLICTING == 0)


def dense(
    slot: int, offset: int, dtype: str, shape: Sequence[int], order: Sequence[int] | None = None
) -> View:
    """Contiguous memory, whose axes lie in `order` from the outermost."""
    strides, stride = [0] * len(shape), BYTES[dtype]
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = stride
        stride *= shape[axis]
    return View(slot, offset, dtype, tuple(shape), tuple(strides))
