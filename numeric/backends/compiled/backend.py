"""The compiled back end: fused groups as machine code, run by Numba's loops over time, rows and threads."""

import threading
from functools import cached_property, partial
from itertools import starmap
from typing import Any

import numpy as np

from showgrad.derive.derivation import Derivation
from showgrad.derive.model import Model
from showgrad.numeric.arguments import Arrays, Case, Slot
from showgrad.numeric.backends.base import NUMPY_ARRAYS, Backward, Values
from showgrad.numeric.backends.compiled import factoring, native, storage
from showgrad.numeric.backends.compiled.assembly import assemble
from showgrad.numeric.backends.compiled.bytecode import ALIGNMENT
from showgrad.numeric.backends.compiled.layout import Layout, Tuning
from showgrad.numeric.backends.compiled.listing import listing
from showgrad.numeric.backends.compiled.lowering import Mode, lower
from showgrad.numeric.backends.compiled.schedule import Scheduler
from showgrad.numeric.plan.plan import plan
from showgrad.numeric.singular import singular
from showgrad.numeric.threads import get_threads

_KEPT_SCRATCH = 64 << 20
"""A thread keeps scratch memory up to this size between calls: fresh pages cost more than filling them."""

_NOTHING = np.empty(0, np.uint8)


class _Scratch(threading.local):
    memory = _NOTHING


_scratch = _Scratch()


class Routine:
    """One phase of a kernel at one size."""

    def __init__(self, layout: Layout, phase: int, results: list[Slot]) -> None:
        self.program = assemble(layout, phase)
        self.address = self.program.code.ctypes.data
        self.integers = layout.integers
        self.saved_bytes = layout.saved_bytes + ALIGNMENT
        self.results = [(slot.shape, np.dtype(slot.computed)) for slot in results]
        self.launch = native.launcher()

    def run(self, saved: np.ndarray, arrays: Values) -> list[np.ndarray]:
        program, scratch = self.program, _scratch.memory
        if len(scratch) < program.scratch_bytes:
            scratch = np.empty(program.scratch_bytes, np.uint8)
            if program.scratch_bytes <= _KEPT_SCRATCH:
                _scratch.memory = scratch
        results = [*starmap(np.empty, self.results)]
        slots = (scratch, saved, self.integers, *arrays, *results)
        if program.parts > 1:
            native.pool().run(self.address, slots, program.parts)
        else:
            self.launch(self.address, slots, None)
        return results


class SolvingRoutine(Routine):
    """A routine that may meet a singular matrix."""

    def __init__(self, model: Model, layout: Layout, phase: int, results: list[Slot]) -> None:
        super().__init__(layout, phase, results)
        self.model, self.dtype = model, layout.dtype

    def run(self, saved: np.ndarray, arrays: Values) -> list[np.ndarray]:
        status = np.zeros(1, np.int64)
        results = super().run(saved, (status, *arrays))
        if status[0]:
            raise singular(self.model, self.dtype)
        return results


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

    def _routines(self, case: Case, mode: Mode) -> list[Routine]:
        """A case too small for threads does not ask how many there are: that takes a system call."""
        routines: list[Routine] | None = case.prepared.get(mode)
        if routines is None and (routines := case.prepared.get((mode, threads := get_threads()))) is None:
            layout = Layout(*self._schedule(mode), case.binding.sizes, case.dtype, threads, self.tuning)
            phases = {
                "forward": [case.outputs],
                "split": [case.outputs, case.gradients],
                "fused": [case.outputs + case.gradients],
            }
            solves = factoring.STATUS in layout.slots[0]
            kind = partial(SolvingRoutine, self.derivation.model) if solves else Routine
            routines = [kind(layout, phase, results) for phase, results in enumerate(phases[mode])]
            is_small = threads > 1 and all(each.program.parts == 1 for each in routines)
            case.prepared[mode if is_small else (mode, threads)] = routines
        return routines

    def forward(self, case: Case, inputs: Values) -> Values:
        return self._routines(case, "forward")[0].run(_NOTHING, inputs)

    def vjp(self, case: Case, inputs: Values) -> tuple[Values, Backward]:
        forward, backward = self._routines(case, "split")
        saved = np.empty(forward.saved_bytes, np.uint8)
        return forward.run(saved, inputs), lambda seeds: backward.run(saved, seeds)

    def value_and_vjp(self, case: Case, inputs: Values, seeds: Values) -> tuple[Values, Values]:
        results = self._routines(case, "fused")[0].run(_NOTHING, (*inputs, *seeds))
        return results[: len(seeds)], results[len(seeds) :]


BACKEND = CompiledBackend
