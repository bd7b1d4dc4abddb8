"""The Numba function behind `entry`. It reads Python's objects where the C interface says that they lie."""

from showgrad.numeric.backends.compiled import bytecode as op
from showgrad.numeric.backends.compiled.pointers import Words, call, compiled, half_word, to_single, words

_HEAD = object.__basicsize__
_TYPE, _ITEMS, _NUMBER = _HEAD - 8, tuple.__basicsize__, _HEAD
_DATA, _RANK, _SHAPE, _DTYPE, _FLAGS = (_HEAD + 8 * field for field in (0, 1, 2, 5, 6))
_CONTIGUOUS, _EQUAL = 1, 2


@compiled
def _fits(table: Words, at: int, array: int) -> bool:
    dtype, classes, skip, float_bytes, rank = (
        table[at + 1],
        table[at + 2],
        table[at + 3],
        table[at + 4],
        table[at + 5],
    )
    kind = words(array + _TYPE)[0]
    if kind != table[op.ARRAY_TYPE]:
        return bool(kind == table[op.FLOAT_TYPE] and float_bytes != 0)
    if half_word(array + _RANK) != rank or not half_word(array + _FLAGS) & _CONTIGUOUS:
        return False
    shape, data, count, wrong = words(words(array + _SHAPE)[0]), words(words(array + _DATA)[0]), 1, False
    for axis in range(rank):
        count *= shape[axis]
        wrong |= shape[axis] != table[at + op.ARGUMENT_WORDS + axis]
    if wrong or call(table[op.COMPARE], (words(array + _DTYPE)[0], dtype, _EQUAL)) & 3 != 1:
        return False
    for place in range(count if classes else 0):
        wrong |= ((data[place] < 0) | (data[place] >= classes)) & (data[place] != skip)
    return not wrong


def enter(owned: int, arguments: Words, count: int) -> int:
    """Gives a new reference, or 0 with Python's error set."""
    table, at = words(words(words(owned + _ITEMS)[0] + _DATA)[0]), op.TABLE_WORDS
    for place in range(1, table[op.ARGUMENTS] + 1):
        if count != table[op.ARGUMENTS] + 1 or not _fits(table, at, arguments[place]):
            call(table[op.KEEP], (table[op.NONE],))
            return int(table[op.NONE])
        at += op.ARGUMENT_WORDS + table[at + 5]

    # A thread's scratch memory is shared by its calls, so no Python code may run once it is in use.
    made = call(table[op.NEW_TUPLE], (table[op.RESULTS] + 1,))
    if not made:
        return 0
    arrays = words(made + _ITEMS)
    for place in range(table[op.RESULTS] + 1):
        maker = (
            table[at + op.RESULT_WORDS * place + 1] if place < table[op.RESULTS] else table[op.MAKE_SCRATCH]
        )
        arrays[place] = call(table[op.CALL], (maker,))
        if not arrays[place]:
            call(table[op.RELEASE], (made,))
            return 0

    scratch = (words(arrays[table[op.RESULTS]] + _DATA)[0] + op.ALIGNMENT - 1) & -op.ALIGNMENT
    slots, numbers, at = words(scratch), words(table[op.PROGRAM])[op.SLOTS], op.TABLE_WORDS
    slots[op.SCRATCH], slots[op.INTEGERS] = scratch, table[op.CONSTANTS]
    for place in range(1, count):
        slot, value = table[at], words(arguments[place] + _DATA)[0]
        if words(arguments[place] + _TYPE)[0] == table[op.FLOAT_TYPE]:
            bits = words(arguments[place] + _NUMBER)[0]
            slots[numbers + slot] = to_single(bits) if table[at + 4] == 4 else bits
            value = scratch + 8 * (numbers + slot)
        slots[slot] = value
        at += op.ARGUMENT_WORDS + table[at + 5]
    for place in range(table[op.RESULTS]):
        slots[table[at + op.RESULT_WORDS * place]] = words(arrays[place] + _DATA)[0]
    slots[op.SAVED] = (slots[op.SAVED] + op.ALIGNMENT - 1) & -op.ALIGNMENT

    board = 0 if arguments[0] == table[op.NONE] else words(arguments[0] + _DATA)[0]
    state = call(table[op.LEAVE], (board,))
    call(table[op.LAUNCH], (table[op.PROGRAM], scratch, board))
    call(table[op.RESUME], (state,))

    unnamed = table[op.UNNAMED]
    found, named = call(table[op.NEW_TUPLE], (unnamed + 1,)), call(table[op.NEW_DICT], (unnamed,))
    failed = found == 0 or named == 0
    for place in range(0 if failed else table[op.RESULTS]):
        if place < unnamed:
            call(table[op.KEEP], (arrays[place],))
            words(found + _ITEMS)[place] = arrays[place]
        elif call(table[op.SET_ITEM], (named, table[at + op.RESULT_WORDS * place + 2], arrays[place])) & 1:
            failed = True
    call(table[op.RELEASE], (made,))
    if failed:
        call(table[op.RELEASE], (found,))
        call(table[op.RELEASE], (named,))
        return 0
    words(found + _ITEMS)[unnamed] = named
    return int(found)
