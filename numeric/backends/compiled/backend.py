"""The compiled back end: fused groups as machine code, run by Numba's loops over time, rows and threads."""

import math
import threading
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from showgrad.derive.derivation import Derivation
from showgrad.derive.errors import InputError
from showgrad.numeric.arguments import Arrays, Case, Slot
from showgrad.numeric.backends.base import NUMPY_ARRAYS, Backward, Mode, Values
from showgrad.numeric.backends.compiled import bytecode as op
from showgrad.numeric.backends.compiled import factoring, native, storage
from showgrad.numeric.backends.compiled.assembly import assemble
from showgrad.numeric.backends.compiled.entry import Argument, Entry, Result, entry
from showgrad.numeric.backends.compiled.layout import Layout, Tuning
from showgrad.numeric.backends.compiled.listing import listing
from showgrad.numeric.backends.compiled.lowering import lower
from showgrad.numeric.backends.compiled.schedule import Scheduler
from showgrad.numeric.plan.plan import plan
from showgrad.numeric.singular import singular
from showgrad.numeric.threads import get_threads

_KEPT_SCRATCH = 64 << 20
"""A thread keeps scratch memory up to this size between calls: fresh pages cost more than filling them."""


class _Scratch(threading.local):
    memory = np.empty(0, np.uint8)


_scratch = _Scratch()


def _scratch_memory(size: int) -> np.ndarray:
    if len(memory := _scratch.memory) < size:
        memory = np.empty(size, np.uint8)
        if size <= _KEPT_SCRATCH:
            _scratch.memory = memory
    return memory


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    memory = np.empty(math.prod(shape) * dtype.itemsize + op.ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % op.ALIGNMENT)


def _maker(shape: tuple[int, ...], dtype: str, is_aligned: bool = False) -> Callable[[], np.ndarray]:
    return partial(_aligned if is_aligned else np.empty, shape, np.dtype(dtype))


def _inputs(case: Case, first: int) -> list[Argument]:
    bounds = {place: (classes, skip or 0) for place, _, classes, skip in case.bounds}
    # Python's floats follow the arrays beside them, and are float64 on their own.
    follows = case.dtype == "float64" or any(a.shape and a.computed == case.dtype for a in case.inputs)
    return [
        Argument(first + place, each.shape, each.computed, *bounds.get(place, (0, 0)))._replace(
            may_be_float=follows and not each.shape and place not in bounds
        )
        for place, each in enumerate(case.inputs)
    ]


def _run(routine: Entry, *arrays: Any) -> tuple[Values, Values]:
    if (found := routine(*arrays)) is None:
        raise InputError("an array was changed while the kernel was being called")
    return found[:-1], list(found[-1].values())


class CompiledBackend:
    tuning = Tuning()

    def __init__(self, derivation: Derivation) -> None:
        self.derivation = derivation
        self._schedules: dict[Mode, tuple[Scheduler, dict[Any, storage.Buffer]]] = {}

    def _schedule(self, mode: Mode) -> tuple[Scheduler, dict[Any, storage.Buffer]]:
        if mode not in self._schedules:
            schedule = Scheduler(lower(plan(self.derivation, gradients=mode != "forward"), mode))
            self._schedules[mode] = schedule, storage.buffers(schedule)
        return self._schedules[mode]

    @cached_property
    def source(self) -> str:
        return listing(self.derivation, self._schedule("fused")[0])

    def library_for(self, inputs: Values) -> Arrays:
        return NUMPY_ARRAYS

    def _routine(self, case: Case, layout: Layout, phase: int) -> tuple[Entry, int]:
        """One phase of a kernel at one size, and the most threads that it uses."""
        mode, solves = layout.lowered.mode, factoring.STATUS in layout.slots[phase]
        arguments = [Argument(op.FIRST_ARRAY, (1,), "int64")] * solves
        arguments += _inputs(case, op.FIRST_ARRAY + solves) if phase == 0 else []
        for seed in case.outputs if phase or mode == "fused" else ():
            slot = op.FIRST_ARRAY + len(arguments)
            arguments.append(Argument(slot, seed.shape, case.dtype, may_be_float=not seed.shape))
        made: list[tuple[Slot, str | None]] = [] if phase else [(each, None) for each in case.outputs]
        made += zip(case.gradients, self.derivation.wrt, strict=True) if phase or mode == "fused" else []
        streamed = {slot for value, slot in layout.slots[phase].items() if layout.is_streamed(value, phase)}
        results = [
            Result(slot, _maker(each.shape, each.computed, slot in streamed), name)
            for slot, (each, name) in enumerate(made, op.FIRST_ARRAY + len(arguments))
        ]
        saved = (layout.saved_bytes + op.ALIGNMENT,)
        if phase:
            arguments.append(Argument(op.SAVED, saved, "uint8"))
        elif mode == "split":
            results.append(Result(op.SAVED, _maker(saved, "uint8")))
        program = assemble(layout, phase)
        scratch = partial(_scratch_memory, program.scratch_bytes)
        function = entry(program.code, layout.integers, scratch, arguments, results)
        routine = (
            partial(native.shared, function, program.parts) if program.parts > 1 else partial(function, None)
        )
        return (partial(self._solving, routine, case.dtype) if solves else routine), program.parts

    def _solving(self, routine: Entry, dtype: str, *arrays: Any) -> Any:
        status = np.zeros(1, np.int64)
        found = routine(status, *arrays)
        if status[0]:
            raise singular(self.derivation.model, dtype)
        return found

    def _routines(self, case: Case, mode: Mode, threads: int) -> list[tuple[Entry, int]]:
        if (key := (mode, threads)) not in case.prepared:
            layout = Layout(*self._schedule(mode), case.binding.sizes, case.dtype, threads, self.tuning)
            case.prepared[key] = [self._routine(case, layout, phase) for phase in range(len(layout.slots))]
        routines: list[tuple[Entry, int]] = case.prepared[key]
        return routines

    def shortcuts(self, case: Case, mode: Mode) -> list[Entry]:
        """A case too small for threads does not ask how many there are: that takes a system call."""
        routines, parts = zip(*self._routines(case, mode, threads := get_threads()), strict=True)
        if threads > 1 and max(parts) == 1:
            return list(routines)
        first = routines[0]
        return [lambda *arrays: first(*arrays) if get_threads() == threads else None, *routines[1:]]

    def forward(self, case: Case, inputs: Values) -> Values:
        return _run(self._routines(case, "forward", get_threads())[0][0], *inputs)[0]

    def vjp(self, case: Case, inputs: Values) -> tuple[Values, Backward]:
        (forward, _), (backward, _) = self._routines(case, "split", get_threads())
        *outputs, saved = _run(forward, *inputs)[0]
        return outputs, lambda seeds: _run(backward, *seeds, saved)[1]

    def value_and_vjp(self, case: Case, inputs: Values, seeds: Values) -> tuple[Values, Values]:
        return _run(self._routines(case, "fused", get_threads())[0][0], *inputs, *seeds)


BACKEND = CompiledBackend
