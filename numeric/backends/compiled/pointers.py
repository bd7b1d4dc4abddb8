"""What the Numba functions need beyond Python: addresses, atomic operations, and calls to machine code."""

import inspect
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from showgrad.numeric.backends.compiled import machine
from showgrad.numeric.backends.compiled.emitter import INT32, WORD

Words = Any
"""A pointer to 64-bit integers."""

WORDS = types.CPointer(types.int64)


def compiled(function: Callable[..., Any]) -> Any:
    """A function that only compiled code calls. Its annotations spare Numba a copy for each constant."""
    kinds = {int: types.int64, float: types.float64, bool: types.boolean, Words: WORDS}
    arguments = tuple(kinds[each.annotation] for each in inspect.signature(function).parameters.values())
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return numba.njit([arguments], error_model="numpy", **options)(function)


def standalone(function: Callable[..., Any], signature: Any) -> str:
    """The LLVM IR of a function that is called from outside."""
    made = numba.cfunc(signature, error_model="numpy", _nrt=False)(function)
    return machine.standalone(made.inspect_llvm(), made.native_name)


def _pointer(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, WORD.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def words(context: Any, address: Any) -> Any:
    return WORDS(types.int64), lambda context, builder, _, values: _pointer(builder, values[0])


@intrinsic  # type: ignore[untyped-decorator]
def atomic_read(context: Any, address: Any) -> Any:
    def write(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load_atomic(_pointer(builder, values[0]), "acquire", 8)

    return types.int64(types.int64), write


@intrinsic  # type: ignore[untyped-decorator]
def atomic_add(context: Any, address: Any, amount: Any) -> Any:
    def write(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", _pointer(builder, values[0]), values[1], "seq_cst")

    return types.int64(types.int64, types.int64), write


@intrinsic  # type: ignore[untyped-decorator]
def atomic_replace(context: Any, address: Any, old: Any, new: Any) -> Any:
    def write(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(_pointer(builder, values[0]), *values[1:], "seq_cst"), 1)

    return types.boolean(types.int64, types.int64, types.int64), write


@intrinsic  # type: ignore[untyped-decorator]
def call(context: Any, address: Any, arguments: Any) -> Any:
    """Call the machine code at an address, with a tuple of integers."""

    def write(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind = ir.FunctionType(WORD, [WORD] * len(arguments))
        plain = [builder.extract_value(values[1], place) for place in range(len(arguments))]
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), plain)

    return types.int64(types.int64, types.UniTuple(types.int64, len(arguments))), write


@intrinsic  # type: ignore[untyped-decorator]
def half_word(context: Any, address: Any) -> Any:
    """The 32-bit integer at an address."""

    def write(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.sext(builder.load(builder.inttoptr(values[0], INT32.as_pointer())), WORD)

    return types.int64(types.int64), write


@intrinsic  # type: ignore[untyped-decorator]
def to_single(context: Any, bits: Any) -> Any:
    """The bits of a float64 as those of a float32."""

    def write(context: Any, builder: Any, _: Any, values: Any) -> Any:
        single = builder.fptrunc(builder.bitcast(values[0], ir.DoubleType()), ir.FloatType())
        return builder.zext(builder.bitcast(single, INT32), WORD)

    return types.int64(types.int64), write
