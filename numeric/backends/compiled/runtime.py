"""The Numba functions that run every kernel: loops over time and rows, threads, and matrix products.

They are compiled once for a machine and kept as machine code, so most processes never import this module.
`bytecode` describes the programs that they read.
"""

from typing import Any

from numba import types

from showgrad.numeric.backends.compiled import bytecode as op
from showgrad.numeric.backends.compiled import entering
from showgrad.numeric.backends.compiled.pointers import (
    WORDS,
    Words,
    atomic_add,
    atomic_read,
    atomic_replace,
    call,
    compiled,
    standalone,
    words,
)
from showgrad.numeric.backends.compiled.tiles import PANEL, REGISTERS, ROWS, VECTORS

_ROW_BLOCK, _DEPTH_BLOCK = 96, 256
_SPINS_PER_YIELD, _IDLE_YIELDS = 1000, 400


def multiply(addresses: Words, p: Words) -> None:
    """A matrix product in tiles, a block at a time, so that a panel of `b` stays in the first-level cache."""
    a, b, c = addresses[0], addresses[1], addresses[2]
    tiles, lanes, vector_bytes, height, width, depth = words(p[0]), p[1], p[2], p[3], p[4], p[5]
    a_row, a_step, b_step, b_panel, c_row, adds = p[6], p[7], p[8], p[9], p[10], p[11]
    vectors = (width + lanes - 1) // lanes
    widest = VECTORS if height == 1 else 2 * PANEL if height <= 3 else PANEL
    k = 0
    for depth_blocks in range((depth + _DEPTH_BLOCK - 1) // _DEPTH_BLOCK, 0, -1):
        span = (depth - k) // depth_blocks
        top = 0
        for row_blocks in range((height + _ROW_BLOCK - 1) // _ROW_BLOCK, 0, -1):
            bottom = min(height, top + ((height - top) // row_blocks + ROWS - 1) // ROWS * ROWS)
            column = 0
            while column < vectors:
                left = vectors - column
                across = left if left <= widest or (left == widest + 1 and widest == PANEL) else widest
                valid = width - (vectors - 1) * lanes if across == left else lanes
                tallest = ROWS if across <= PANEL else REGISTERS // across if height > 3 else height
                panel = b + column // PANEL * b_panel + k * b_step
                row = top
                while row < bottom:
                    rest = bottom - row  # The last few tiles share what is left evenly.
                    down = tallest if rest > 3 * tallest else (rest + 2) // 3 if rest > 2 * tallest else rest
                    down = (down + 1) // 2 if down > tallest else down
                    place = c + row * c_row + column * vector_bytes
                    first = a + row * a_row + k * a_step
                    tile = tiles[(down - 1) * VECTORS + across - 1]
                    call(
                        tile,
                        (span, first, a_row, a_step, panel, b_step, b_panel, place, c_row, adds + k, valid),
                    )
                    row += down
                column += across
            top = bottom
        k += span


@compiled
def _run_call(code: Words, at: int, operands: int, counters: Words, start: int) -> None:
    """Call a function at every position of its outer axes, leaving its operands' addresses as they were."""
    function, count, axes, length = code[at], code[at + 1], code[at + 2], code[at + 3]
    addresses, outer = words(operands), at + op.CALL_WORDS + length
    for axis in range(axes):
        counters[axis] = 0
    axis = 0
    while axis < axes:
        call(function, (operands, start + 8 * (at + op.CALL_WORDS)))
        axis = 0
        while axis < axes:
            row = outer + axis * (count + 1)
            counters[axis] += 1
            finished = counters[axis] == code[row]
            move = 1 - code[row] if finished else 1
            for place in range(count):
                addresses[place] += move * code[row + 1 + place]
            if not finished:
                break
            counters[axis] = 0
            axis += 1


@compiled
def _run_part(start: int, scratch: int, stage: int, part: int) -> None:
    code, bases = words(start), words(scratch)
    frame = scratch + code[op.PARTS_START] + part * code[op.PART_BYTES]
    local = frame + code[op.FRAME_BYTES]
    counters, addresses = words(frame), words(frame + 8 * op.COUNTERS)
    at, first_row = code[stage + 1 + 2 * part], code[stage + 2 + 2 * part]
    counters[op.ROW] = counters[op.BLOCK] = 0
    while code[at] != op.RETURN:
        if code[at] == op.SET:
            counters[code[at + 1]] = code[at + 2]
            at += 3
        elif code[at] == op.NEXT:
            counters[code[at + 1]] += code[at + 2]
            at = at + 5 if counters[code[at + 1]] == code[at + 3] else code[at + 4]
        else:
            repeats, count, end = code[at + 1], code[at + 2], code[at + 3]
            row, block = first_row + counters[op.ROW], counters[op.BLOCK]
            for place in range(count):
                o = at + 4 + op.OPERAND_WORDS * place
                base = local if code[o] == op.LOCAL else bases[code[o]]
                addresses[place] = (
                    base + code[o + 1] + part * code[o + 2] + row * code[o + 3] + block * code[o + 4]
                )
            steps = at + 4 + op.OPERAND_WORDS * count
            for _ in range(repeats):
                at, operands = steps + count, frame + 8 * op.COUNTERS
                while at < end:
                    if code[at + 2]:
                        _run_call(code, at, operands, words(frame + 16), start)
                    else:
                        call(code[at], (operands, start + 8 * (at + op.CALL_WORDS)))
                    operands += 8 * code[at + 1]
                    at += op.CALL_WORDS + code[at + 3] + code[at + 2] * (code[at + 1] + 1)
                for place in range(count):
                    addresses[place] += code[steps + place]


@compiled
def _help(board: int) -> bool:
    """Take one part of the posted stage, if any is left. Which thread runs a part affects no result."""
    left = atomic_read(board + 8 * op.UNCLAIMED)
    if left == 0 or not atomic_replace(board + 8 * op.UNCLAIMED, left, left - 1):
        return False
    posted = words(board)
    _run_part(posted[op.CODE], posted[op.MEMORY], posted[op.STAGE], left - 1)
    atomic_add(board + 8 * op.UNFINISHED, -1)
    return True


@compiled
def _attend(board: int, is_worker: bool) -> None:
    """Help until the stage is finished or, for a worker, until no kernel has run for a moment."""
    spins = idle = 0
    while idle < _IDLE_YIELDS if is_worker else atomic_read(board + 8 * op.UNFINISHED) != 0:
        spins += 1
        if _help(board):
            idle = 0
        elif spins % _SPINS_PER_YIELD == 0:
            idle = 0 if atomic_read(board + 8 * op.RUNNING) else idle + 1
            call(words(board)[op.YIELD], (spins,))


def launch(start: int, scratch: int, board: int) -> None:
    """Run a program, with workers if there is a board. With no program, be one."""
    if start == 0:
        _attend(board, True)
        return
    code = words(start)
    if board:
        atomic_add(board + 8 * op.RUNNING, 1)
    stage = code[op.STAGES]
    while code[stage]:
        parts = code[stage]
        if board and parts > 1:
            posted = words(board)
            posted[op.CODE], posted[op.MEMORY], posted[op.STAGE] = start, scratch, stage
            atomic_add(board + 8 * op.UNFINISHED, parts)
            atomic_add(board + 8 * op.UNCLAIMED, parts)
            _attend(board, False)
        else:
            for part in range(parts):
                _run_part(start, scratch, stage, part)
        stage += 1 + 2 * parts
    if board:
        atomic_add(board + 8 * op.RUNNING, -1)


def intermediate_code(name: str) -> str:
    """The LLVM IR of a function that is called from outside."""
    word = types.int64
    functions: dict[str, tuple[Any, Any]] = {
        "launch": (launch, types.void(word, word, word)),
        "multiply": (multiply, types.void(WORDS, WORDS)),
        "enter": (entering.enter, word(word, WORDS, word)),
    }
    return standalone(*functions[name])
