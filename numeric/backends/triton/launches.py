"""Launching generated kernels: the tiles that suit a shape, and the way to run a loop."""

import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from inspect import signature
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from showgrad.derive.errors import InputError

OPTIONS = {"enable_fp_fusion": False, "enable_reflect_ftz": False}
"""Products and sums round one by one, and underflow is gradual, as on the CPU."""
TILE, LARGE_TILE = 1024, 8192
"""The elements that one program holds at a time: as a rule, and at most."""
SMALL = 8192
"""Up to this many elements, all shapes share one compiled kernel."""
SWEEP_WARPS, SWEEP_TILE = 8, 16384
MOST_SWEPT = 100_000
"""The elements that one multiprocessor may read in a part of a sweep: by estimate, the time of a launch."""

_PROGRAMS = 256
"""About as many as fill a device."""
_MOST_REMEMBERED = 4096
_runners: dict[tuple[Any, ...], Callable[..., None]] = {}


class Tiling(NamedTuple):
    rows: int
    columns: int
    warps: int
    is_general: bool = False


def _power_above(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _tiles(count: int, size: int) -> int:
    return -(-count // size)


@lru_cache(_MOST_REMEMBERED)
def _tiling(shape: tuple[int, ...], reduces: bool, has_totals: bool) -> Tiling:
    """To reduce a row, one program walks all of it. Tall tiles leave few shares of a total."""
    count, rows, columns = math.prod(shape), _power_above(math.prod(shape[:-1])), _power_above(shape[-1])
    if count <= SMALL and (columns <= 256 or not reduces):
        down, across = (8, 64) if shape[1:] else (1, 512)
        return Tiling(down, across, 4, is_general=True)
    tile = min(max(_power_above(count) // _PROGRAMS, TILE // 4), LARGE_TILE if has_totals else TILE)
    across = min(columns, LARGE_TILE if reduces else max(tile // rows, 128) if has_totals else tile)
    down = min(max(tile // across, 1), rows)
    return Tiling(down, across, min(max(down * across // 512, 4), 16))


@cache
def _variant(function: Callable[..., Any], is_general: bool) -> Any:
    """Triton compiles a kernel again for each pattern of ones and multiples of 16 in its arguments."""
    names = [name for name in signature(function).parameters if name not in function.__annotations__]
    return triton.jit(function, do_not_specialize=names if is_general else ("t", "first", "count"))


def compiled(kernel: Any, grid: tuple[int, ...], arguments: Sequence[Any], tiling: Tiling) -> Any:
    variant = _variant(kernel.fn, tiling.is_general)
    return variant.warmup(*arguments, grid=grid, num_warps=tiling.warps, num_stages=1, **OPTIONS)


def runner(
    kernel: Any, grid: tuple[int, ...], arguments: Sequence[Any], tiling: Tiling
) -> Callable[..., None]:
    """A function that launches the kernel on arguments like these, and skips Triton's dispatch."""
    device = next(each.device for each in arguments if isinstance(each, Tensor))
    if device.type == "cuda":
        return compiled(kernel, grid, arguments, tiling)[grid]  # type: ignore[no-any-return]
    if device.type != "cpu":
        raise InputError(f"the triton back end does not run on {device}; use the torch back end")
    from showgrad.numeric.backends.triton.interpreter import interpret

    return partial(interpret, kernel, grid)


def _remembered(key: tuple[Any, ...], made: Callable[..., None]) -> Callable[..., None]:
    if len(_runners) >= _MOST_REMEMBERED:
        _runners.clear()
    _runners[key] = made
    return made


def _located(tensors: Sequence[Tensor]) -> tuple[Sequence[Any], tuple[Any, ...]]:
    """The tensors as a runner takes them, and all else about them that compiled code depends on."""
    last, addresses = tensors[-1], [each.data_ptr() for each in tensors]
    layout = (last.dtype, last.device, *map(Tensor.stride, tensors), *[each % 16 for each in addresses])
    return addresses if last.is_cuda else tensors, layout


class Step:
    """A kernel with its arguments. It runs over `shape`, as rows of the last axis."""

    def __init__(
        self,
        kernel: Any,
        shape: tuple[int, ...],
        *tensors: Tensor,
        sizes: tuple[int, ...] = (),
        reduces: bool = False,
    ) -> None:
        self.kernel, self.shape, self.tensors = kernel, shape, tensors
        self.sizes, self.reduces = sizes, reduces
        self.rows, self.columns = math.prod(shape[:-1]), shape[-1]

    def _numbers(self, down: int, across: int) -> list[int]:
        strides = [stride for each in self.tensors for stride in each.stride()]
        extents = [*self.shape[1:-1], self.rows, self.columns, _tiles(self.columns, across)]
        return [*strides, *self.sizes, *extents, down, across]

    def bound(
        self, tiling: Tiling, time: Sequence[int] = (), shares: Sequence[Tensor] = ()
    ) -> Callable[..., None]:
        """A function that launches this. It takes the step, if `time` holds one."""
        places, layout = _located([*self.tensors, *shares])
        key = (self.kernel.fn, self.shape, self.sizes, layout)
        if (run := _runners.get(key)) is None:
            across = 1 if self.reduces else min(_tiles(self.columns, tiling.columns), 65535)
            numbers, grid = self._numbers(*tiling[:2]), (_tiles(self.rows, tiling.rows), across, 1)
            made = runner(self.kernel, grid, [*time, *self.tensors, *shares, *numbers], tiling)
            run = _remembered(key, lambda *given: made(*given, *numbers))
        return lambda *t: run(*t, *places)

    def stepwise(self) -> Callable[[int], object]:
        return self.bound(_tiling(self.shape, self.reduces, False), time=[0])

    @property
    def cost(self) -> int:
        """Elements read and written for one row."""
        return self.columns * len(self.tensors)

    def in_sweep(self, is_general: bool) -> list[Any]:
        return [*self.tensors, *self._numbers(1, 64 if is_general else min(_power_above(self.columns), TILE))]


class Product:
    """`y[t] = x[t] @ w`, where each step of `x` is a vector or a matrix."""

    def __init__(self, x: Tensor, w: Tensor, y: Tensor) -> None:
        self.tensors = (x, y) if x.ndim == 3 else (x[:, None], y[:, None])
        self.w, self.cost = w, w.numel()
        self.rows, self.columns = self.tensors[0].shape[1], max(w.shape)

    def stepwise(self) -> Callable[[int], object]:
        x, y = (each.unbind() for each in self.tensors)
        return lambda t: torch.mm(x[t], self.w, out=y[t])

    def in_sweep(self, is_general: bool) -> list[Any]:
        (x, y), (rows, columns) = self.tensors, self.w.shape
        across = 64 if is_general else min(_power_above(columns), 512)
        down = 16 if is_general else min(_power_above(rows), SWEEP_TILE * 4 // x.element_size() // across)
        strides = [*x.stride()[:2], *y.stride()[:2], x.stride(2)]
        counts = [_tiles(rows, down), _tiles(columns, across)]
        return [x, self.w.contiguous(), y, *strides, rows, columns, *counts, down, across]


def launch(
    kernel: Any,
    shape: tuple[int, ...],
    *tensors: Tensor,
    sizes: tuple[int, ...] = (),
    reduces: bool = False,
    totals: Sequence[Tensor] = (),
) -> None:
    """Run a kernel now. Each tile writes its share of the `totals`, and the shares are then added."""
    step = Step(kernel, shape, *tensors, sizes=sizes, reduces=reduces)
    tiling, shares = _tiling(shape, reduces, bool(totals)), []
    for total in totals:
        width = total.numel()
        count = _tiles(step.rows, tiling.rows) * (_tiles(step.columns, tiling.columns) if width == 1 else 1)
        shares.append(total if count == 1 else total.new_empty((count, width)))
    step.bound(tiling, shares=shares)()
    for total, share in zip(totals, shares, strict=True):
        if share is not total:
            torch.sum(share, 0, out=total.view(-1))


@cache
def _processors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 128


def loop(sweep: Any, times: range, *parts: Step | Product) -> None:
    """Run a loop whose rows are independent.

    With small weights, one launch of `sweep` takes each row through all the steps. Large ones are better read
    once for all the rows, so each step then launches its parts.
    """
    rows, device = parts[0].rows, parts[0].tensors[0].device
    if _tiles(rows, _processors(device)) * max(each.cost for each in parts) > MOST_SWEPT:
        calls = [each.stepwise() for each in parts]
        for t in times:
            for call in calls:
                call(t)
        return
    tiling = Tiling(1, 0, SWEEP_WARPS, is_general=max(each.columns for each in parts) < 64)
    arguments = [each for part in parts for each in part.in_sweep(tiling.is_general)]
    layout = _located([each for each in arguments if isinstance(each, Tensor)])[1]
    key = (sweep.fn, rows, times.step, layout, *(each for each in arguments if isinstance(each, int)))
    arguments = [times.start, times.step, len(times), *arguments]
    run = _runners.get(key) or _remembered(key, runner(sweep, (rows, 1, 1), arguments, tiling))
    run(*arguments)


def states(memory: Tensor, boundary: Tensor, lag: int) -> tuple[Tensor, Tensor]:
    """Room for a state at each step, and the same memory `lag` steps before."""
    memory[0 if lag == 1 else -1] = boundary
    return (memory[1:], memory[:-1]) if lag == 1 else (memory[:-1], memory[1:])
