"""Programs for the runtime: one array of integers that says what to call, on what, and how often.

A program is a list of stages. A stage is a list of parts, which may run at the same time. A part runs
instructions until `RETURN`:

    SET counter value
    NEXT counter step stop target      add to the counter, and go to `target` unless it is now `stop`
    SEGMENT repeats operands end, then each operand, then each one's step between repeats, then the calls

An operand is a slot, an offset, and how far it moves with the part, the row and the block of steps. A call
is a function, its numbers of operands, outer axes and parameters, then the parameters, then for each outer
axis its extent and the operands' strides.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from showgrad.numeric.backends.compiled.views import View

RETURN, SET, NEXT, SEGMENT = range(4)
ROW, BLOCK = range(2)
COUNTERS = 72
"""Words at the start of a part's frame: the row, the block, and a position on each outer axis."""
OPERAND_WORDS, CALL_WORDS = 5, 4

LOCAL, SCRATCH, SAVED, INTEGERS, FIRST_ARRAY = range(-1, 4)
"""Slots: a part's own memory, the call's, what a pullback keeps, constants, then arguments and results."""
ALIGNMENT = 64

SLOTS, STAGES, PARTS_START, PART_BYTES, FRAME_BYTES, HEADER_WORDS = range(6)
"""The words that a program begins with."""

UNCLAIMED, UNFINISHED, RUNNING, CODE, MEMORY, STAGE, YIELD, BOARD_WORDS = range(8)
"""The words of the board, which a caller shares with the worker threads."""

INTERPRETER = (
    *("Py_IncRef", "Py_DecRef", "PyObject_CallNoArgs", "PyObject_RichCompareBool"),
    *("PyTuple_New", "PyDict_New", "PyDict_SetItem", "PyEval_SaveThread", "PyEval_RestoreThread"),
)
KEEP, RELEASE, CALL, COMPARE, NEW_TUPLE, NEW_DICT, SET_ITEM, LEAVE, RESUME = range(9)
NONE, ARRAY_TYPE, FLOAT_TYPE, LAUNCH, PROGRAM, CONSTANTS, MAKE_SCRATCH = range(9, 16)
ARGUMENTS, RESULTS, UNNAMED, TABLE_WORDS = range(16, 20)
"""The words that an entry's table begins with: the interpreter's functions, other addresses, and counts."""
ARGUMENT_WORDS, RESULT_WORDS = 6, 3
"""An argument is its slot, dtype, classes, skip, the bytes for a Python float, its rank, and then its shape.
A result is its slot, what makes it, and its name."""


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


@dataclass
class Call:
    """`function(addresses, parameters)` at each position of the `outer` axes, the last varying fastest."""

    function: int
    operands: Sequence[View]
    parameters: Sequence[int]
    outer: Sequence[tuple[int, Sequence[int]]] = ()


@dataclass
class Writer:
    code: list[int] = field(default_factory=lambda: [0] * HEADER_WORDS)
    stages: list[int] = field(default_factory=list)
    most_operands: int = 0
    most_parts: int = 1

    def segment(self, calls: Sequence[Call], repeats: int = 1) -> None:
        if not calls:
            return
        operands, start = [view for call in calls for view in call.operands], len(self.code)
        self.most_operands = max(self.most_operands, len(operands))
        self.code += [SEGMENT, repeats, len(operands), 0]
        for view in operands:
            self.code += [view.slot, view.offset, view.per_part, view.per_row, view.per_block]
        self.code += [view.per_step for view in operands]
        for call in calls:
            self.code += [
                call.function,
                len(call.operands),
                len(call.outer),
                len(call.parameters),
                *call.parameters,
            ]
            for extent, strides in reversed(call.outer):
                self.code += [extent, *strides]
        self.code[start + 3] = len(self.code)

    def begin(self, counter: int, start: int) -> int:
        self.code += [SET, counter, start]
        return len(self.code)

    def end(self, counter: int, step: int, stop: int, beginning: int) -> None:
        self.code += [NEXT, counter, step, stop, beginning]

    def stage(self, parts: Sequence[tuple[int, int]]) -> None:
        """A stage, given where each part's instructions begin, and its first row."""
        self.stages += [len(parts), *(number for part in parts for number in part)]
        self.most_parts = max(self.most_parts, len(parts))

    def finished(self, slots: int, shared_bytes: int, local_bytes: int) -> tuple[np.ndarray, int]:
        """The program, and the size of the scratch memory that it needs."""
        frame = aligned(8 * (COUNTERS + self.most_operands))
        part = frame + aligned(local_bytes)
        self.code[:HEADER_WORDS] = [slots, len(self.code), aligned(shared_bytes), part, frame]
        size = aligned(shared_bytes) + self.most_parts * part + ALIGNMENT
        return np.array([*self.code, *self.stages, 0], np.int64), size
