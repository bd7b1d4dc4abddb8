"""The innermost loops of a matrix product: tiles of the result in registers, and transposing."""

from collections.abc import Sequence
from functools import reduce

from llvmlite import ir

from showgrad.numeric.backends.compiled import machine
from showgrad.numeric.backends.compiled.emitter import (
    BYTE,
    BYTES,
    INT32,
    IR,
    TYPES,
    WORD,
    Emitter,
    lanes,
    module_text,
    suffix,
    word,
)

PANEL = 4 if machine.vector_bytes() == 64 else 2
"""The right operand is read in panels that are this many vectors wide. AVX-512 has twice the registers."""

ROWS, VECTORS, REGISTERS = 6, 8, 6 * PANEL
"""A tile has at most this many rows, vectors in a row, and vectors in all."""

_UNROLL, _BUSY = 4, 8
"""A tile takes `_UNROLL` steps at a time. It needs `_BUSY` independent sums to keep the processor busy."""


def _tile(module: IR, dtype: str, rows: int, vectors: int) -> IR:
    """`c = a @ b`, or `c += a @ b`. Only `valid` lanes of each row's last vector belong to `c`."""
    code = Emitter(module, f"tile_{rows}_{vectors}", [WORD] * 11)
    depth, a, a_row, a_step, b, b_step, b_panel, c, c_row, adds, valid = code.arguments
    width, size = lanes(dtype), machine.vector_bytes()
    vector = ir.VectorType(TYPES[dtype], width)
    a_rows = [code.moved(code.address(a), code.mul(a_row, word(row))) for row in range(rows)]
    panels = [code.moved(code.address(b), code.mul(b_panel, word(at // PANEL))) for at in range(vectors)]
    c_rows = [code.moved(code.address(c), code.mul(c_row, word(row))) for row in range(rows)]

    for row in c_rows:
        code.prefetch(row, 3)

    def step(_: IR, a_offset: IR, b_offset: IR, *sums: IR) -> list[IR]:
        right = [
            code.read(code.moved(code.moved(panels[at], b_offset), at % PANEL * size), vector)
            for at in range(vectors)
        ]
        updated = []
        for row in range(rows):
            left = code.splat(code.read(code.moved(a_rows[row], a_offset), vector.element), width)
            updated += [
                code.intrinsic("fmuladd", left, right[at], sums[row * vectors + at]) for at in range(vectors)
            ]
        return [code.opaque(code.add(a_offset, a_step)), code.opaque(code.add(b_offset, b_step)), *updated]

    count = rows * vectors
    banks = 1 if count >= _BUSY else 2 if 2 * count >= _BUSY else _UNROLL

    def steps(k: IR, *carried: IR) -> Sequence[IR]:
        """Several steps. A small tile has several banks of sums, so that no step waits for the one before."""
        offsets, sums = list(carried[:2]), list(carried[2:])
        for turn in range(_UNROLL):
            bank = slice(turn % banks * count, (turn % banks + 1) * count)
            updated = step(k, *offsets, *sums[bank])
            offsets, sums[bank] = updated[:2], updated[2:]
        return offsets + sums

    stop, zeros = code.sub(depth, word(_UNROLL - 1)), [word(0), word(0), *[vector(None)] * (banks * count)]
    done, a_offset, b_offset, *sums = code.repeat(word(0), stop, _UNROLL, steps, zeros)
    sums = [reduce(code.fadd, sums[place::count]) for place in range(count)]
    sums = code.repeat(done, depth, 1, step, [a_offset, b_offset, *sums])[3:]
    places = [code.moved(c_rows[row], at * size) for row in range(rows) for at in range(vectors)]
    mask = code.not_(code.lanes_from(valid, width))

    def finish(add: bool, masked: bool) -> None:
        for number, (place, total) in enumerate(zip(places, sums, strict=True)):
            if masked and number % vectors == vectors - 1:
                pointer, kind = code.bitcast(place, vector.as_pointer()), f"{suffix(vector)}.p0"
                if add:
                    old = code.external(
                        f"llvm.masked.load.{kind}", vector, pointer, INT32(1), mask, vector(None)
                    )
                    total = code.fadd(old, total)
                code.external(f"llvm.masked.store.{kind}", ir.VoidType(), total, pointer, INT32(1), mask)
            else:
                code.write(place, code.fadd(code.read(place, vector), total) if add else total)

    with code.if_else(code.icmp_signed("<", valid, word(width))) as by_width:
        for masked, branch in zip((True, False), by_width, strict=True):
            with branch, code.if_else(code.icmp_signed("!=", adds, word(0))) as by_mode:
                for add, mode in zip((True, False), by_mode, strict=True):
                    with mode:
                        finish(add, masked)
    code.ret_void()
    code.function.linkage = "internal"
    return code.function.bitcast(BYTE.as_pointer())


def _table(dtype: str) -> str:
    module, nothing = ir.Module(), BYTE.as_pointer()(None)
    entries = [
        _tile(module, dtype, rows, vectors) if rows * vectors <= REGISTERS else nothing
        for rows in range(1, ROWS + 1)
        for vectors in range(1, VECTORS + 1)
    ]
    table = ir.GlobalVariable(module, ir.ArrayType(nothing.type, len(entries)), machine.ENTRY)
    table.initializer = ir.Constant(table.value_type, entries)
    return module_text(module)


def table(dtype: str) -> int:
    """The address of a table of all tiles, by rows and then by vectors."""
    return machine.address(("tiles", dtype), lambda: _table(dtype))


def _transposer(dtype: str) -> str:
    """Copies the source's rows to the target's columns, a square at a time. The last ones may overlap."""
    module, width, size = ir.Module(), lanes(dtype), word(BYTES[dtype])
    code = Emitter(module, machine.ENTRY, [WORD.as_pointer()] * 2)
    source, target = (code.address(code.entry(code.arguments[0], place)) for place in range(2))
    rows, columns, source_row, target_row = (code.entry(code.arguments[1], place) for place in range(4))

    def within(position: IR, length: IR) -> IR:
        last = code.sub(length, word(width))
        return code.select(code.icmp_signed("<", position, last), position, last)

    def lines(start: IR, stride: IR, line: IR, position: IR) -> list[IR]:
        first = code.moved(start, code.add(code.mul(line, stride), code.mul(position, size)))
        return [code.moved(first, code.mul(stride, word(number))) for number in range(width)]

    def square(row: IR, column: IR) -> list[IR]:
        vectors = [
            code.read(each, ir.VectorType(TYPES[dtype], width))
            for each in lines(source, source_row, row, column)
        ]
        for bit in (1 << power for power in range(width.bit_length() - 1)):
            for low in (each for each in range(width) if not each & bit):
                order = [lane + width - bit if lane & bit else lane for lane in range(width)]
                pair = vectors[low], vectors[low + bit]
                vectors[low] = code.shuffled(*pair, order)
                vectors[low + bit] = code.shuffled(*pair, [each + bit for each in order])
        for pointer, vector in zip(lines(target, target_row, column, row), vectors, strict=True):
            code.write(pointer, vector)
        return []

    def band(row: IR) -> list[IR]:
        first = within(row, rows)
        return code.repeat(word(0), columns, width, lambda column: square(first, within(column, columns)))[1:]

    code.repeat(word(0), rows, width, band)
    code.ret_void()
    return module_text(module)


def transposer(dtype: str) -> int:
    return machine.address(("transposer", dtype), lambda: _transposer(dtype))
