"""The machine code of a fused group: a loop over rows, and vector loops along each."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, Literal, NamedTuple

from llvmlite import ir

from showgrad.numeric.backends.compiled import machine, names, primitives
from showgrad.numeric.backends.compiled.emitter import (
    BYTES,
    IR,
    TYPES,
    WORD,
    Emitter,
    module_text,
    word,
)
from showgrad.numeric.backends.compiled.vectors import Trace, Vector
from showgrad.numeric.backends.compiled.views import LINE

Action = Literal["load", "index", "store", "stream", "sum", "max", "min", "running", "prefetch"]
"""`index` is read for the next access's lookup. `stream` stores around the caches. `running` stores a sum
along the row so far."""

REDUCTIONS = ("sum", "max", "min")


class Port(NamedTuple):
    """How a group touches one array. `step` is how its address moves along a row.

    Integers that `count` up are not loaded, but worked out from the row's first.
    """

    action: Action
    dtype: str
    step: Literal["none", "unit", "any", "count"]
    looks_up: bool = False

    @property
    def in_register(self) -> bool:
        return self.action == "running" or (
            self.action in REDUCTIONS and self.step == "none" and not self.looks_up
        )


def identity(action: str, dtype: str) -> float:
    return {"max": -math.inf, "min": 2**63 - 1 if dtype == "int64" else math.inf}.get(action, 0)


@dataclass(eq=False)
class _Stream:
    """A port, and what the call's parameters say about it.

    A lookup adds `jump` bytes for each unit of the index, unless that is `skip` or not below `limit`. A
    reduction that is `fresh` replaces what the array holds. One that adds to a row keeps the row's last
    vector `untouched`: reading it back across a recent store would stall the processor.
    """

    port: Port
    start: IR
    row_stride: IR
    stride: IR
    fresh: IR = None
    jump: IR = None
    limit: IR = None
    skip: IR = None
    index: "_Stream | None" = None
    row: IR = None
    fixed: IR = None
    untouched: IR = None


class _Nest:
    """`function(addresses, parameters)`, the parameters being rows, length, and then those of each stream.

    Its vectors have `width` lanes, and no row may be shorter.
    """

    def __init__(
        self, function: Callable[..., Any], ports: Sequence[Port], dtype: str, width: int, unroll: int
    ) -> None:
        self.function, self.dtype, self.unroll = function, dtype, unroll
        self.module = ir.Module()
        self.code = code = Emitter(self.module, machine.ENTRY, [WORD.as_pointer()] * 2)
        addresses, parameters = code.arguments
        numbers = (code.entry(parameters, position) for position in range(1 << 30))
        rows, self.length = next(numbers), next(numbers)
        self.streams: list[_Stream] = []
        for place, port in enumerate(ports):
            stream = _Stream(port, code.address(code.entry(addresses, place)), next(numbers), next(numbers))
            if port.action in REDUCTIONS:
                stream.fresh = code.icmp_signed("!=", next(numbers), word(0))
            if port.looks_up:
                stream.jump, stream.limit, stream.skip = next(numbers), next(numbers), next(numbers)
                stream.index = self.streams[-1]
            self.streams.append(stream)
        self.sinks = [each for each in self.streams if each.port.action not in ("load", "index", "prefetch")]
        self.totals = [each for each in self.sinks if each.port.in_register]
        self.spare = code.bitcast(code.alloca(ir.ArrayType(WORD, 64)), self.streams[0].start.type)
        self.adders = [a for a in self.sinks if a.port.action in REDUCTIONS and a.port[2:] == ("unit", False)]
        for stream in self.adders:
            stream.untouched = code.bitcast(code.alloca(ir.ArrayType(WORD, 16)), self.spare.type)
        self._rows(rows, width)
        if any(port.action == "stream" for port in ports):
            code.fence("seq_cst")
        code.ret_void()

    def _rows(self, rows: IR, width: int) -> None:
        code = self.code

        def row(number: IR) -> list[IR]:
            for stream in self.streams:
                stream.row = code.moved(stream.start, code.mul(number, stream.row_stride))
                if (
                    stream.port.step in ("none", "count")
                    and stream not in self.sinks
                    and not stream.port.looks_up
                ):
                    stream.fixed = code.read(stream.row, TYPES[stream.port.dtype])
                    if stream.port.dtype not in ("int64", self.dtype):
                        stream.fixed = code.fptrunc(stream.fixed, TYPES[self.dtype])
            self.prologue = code.block
            for stream, total in zip(self.totals, self._along(width), strict=True):
                if stream.port.action != "running":
                    self._finish(stream, total)
            return []

        code.repeat(word(0), rows, 1, row)

    def _along(self, width: int) -> list[IR]:
        """One row. Its last vector ends at the row's end, and so may overlap the one before."""
        code, start = self.code, word(0)
        totals = [self._neutral(each.port, width) for each in self.totals]
        if width == 1:
            return code.repeat(start, self.length, 1, lambda i, *t: self._body(i, 1, None, t), totals)[1:]
        last = code.sub(self.length, word(width))
        for stream in self.adders:
            code.write(stream.untouched, self._load(stream, last, width))
        if self.unroll > 1:
            wide = width * self.unroll
            stop = code.sub(self.length, word(wide - 1))
            start, *totals = code.repeat(
                start, stop, wide, lambda i, *t: self._body(i, wide, None, t), totals
            )

        def vector(wanted: IR, *totals: IR) -> list[IR]:
            first = code.select(code.icmp_signed("<", wanted, last), wanted, last)
            return self._body(first, width, code.sub(wanted, first), totals)

        return code.repeat(start, self.length, width, vector, totals)[1:]

    def _neutral(self, port: Port, width: int, dtype: str | None = None) -> IR:
        dtype = dtype or ("float64" if port.action == "running" else port.dtype)
        return ir.Constant(ir.VectorType(TYPES[dtype], width), [identity(port.action, dtype)] * width)

    def _body(self, first: IR, width: int, overlap: IR, totals: Sequence[IR]) -> list[IR]:
        """The group on `width` elements. The first `overlap` of them, if given, have been counted already."""
        code, trace = self.code, Trace(self.code, self.dtype, width, self.prologue)
        arguments = []
        for stream in self.streams:
            if stream.port.action == "load":
                value = self._load(stream, first, width)
                value = value if stream.port.dtype == "int64" else self._as(value, self.dtype)
                arguments.append(Vector(trace, value, stream.fixed if stream.port.step == "none" else None))
                arguments[-1].start = code.add(stream.fixed, first) if stream.port.step == "count" else None
            elif stream.port.action == "prefetch":
                self._prefetch(stream, first, width)
        results = FunctionType(self.function.__code__, names.namespace(trace))(*arguments)
        before, updated = iter(totals), []
        for stream, result in zip(
            self.sinks, results if isinstance(results, tuple) else [results], strict=True
        ):
            port = stream.port
            value = result.value if port.dtype == "int64" else trace.lift(result).value
            if port.action in REDUCTIONS and overlap is not None and stream not in self.adders:
                neutral = self._neutral(port, width, port.dtype if port.dtype == "int64" else self.dtype)
                value = code.select(code.lanes_from(overlap, width), value, neutral)
            if port.in_register:
                total = next(before)
                value = self._folded(port.action, value, total.type.count)
                updated.append(self._combined(port.action, total, self._like(value, total)))
                if port.action == "running":
                    self._store(stream, first, self._as(updated[-1], port.dtype))
            else:
                self._store(stream, first, self._as(value, port.dtype), overlap)
        return updated

    def _prefetch(self, stream: _Stream, first: IR, width: int) -> None:
        """Bring memory that will soon be used into the second-level cache, while this group computes."""
        size = BYTES[stream.port.dtype]
        start = self.code.moved(stream.row, self.code.mul(first, word(size)))
        for offset in range(0, width * size - LINE + 1, LINE):
            self.code.prefetch(self.code.moved(start, offset), 2)

    def _as(self, value: IR, dtype: str) -> IR:
        kind = ir.VectorType(TYPES[dtype], value.type.count)
        return (self.code.fpext if dtype == "float64" else self.code.fptrunc)(value, kind)

    def _like(self, value: IR, other: IR) -> IR:
        return self.code.fpext(value, other.type)

    def _combined(self, action: str, a: IR, b: IR) -> IR:
        if action in ("sum", "running"):
            return self.code.fadd(a, b)
        if a.type.element == WORD:
            return self.code.select(self.code.icmp_signed("<", a, b), a, b)
        trace = Trace(self.code, self.dtype, a.type.count)
        choose = primitives.maximum if action == "max" else primitives.minimum
        return choose(Vector(trace, a), Vector(trace, b)).value

    def _folded(self, action: str, value: IR, width: int) -> IR:
        while (count := value.type.count) > width:
            halves = (self.code.shuffled(value, value, range(at, at + count // 2)) for at in (0, count // 2))
            value = self._combined(action, *halves)
        return value

    def _finish(self, stream: _Stream, total: IR) -> None:
        total = self._folded(stream.port.action, total, 1)
        old = self.code.select(
            stream.fresh, self._neutral(stream.port, 1), self.code.read(stream.row, total.type)
        )
        self.code.write(stream.row, self._combined(stream.port.action, old, total))

    def _pieces(self, stream: _Stream, first: IR, width: int) -> list[tuple[IR, IR]]:
        """The addresses of a vector, or of each of its lanes; and with each, whether its lookup is valid."""
        code, port, index = self.code, stream.port, stream.index
        stride = {"none": word(0), "unit": word(BYTES[port.dtype]), "any": stream.stride}[port.step]
        pointers = [code.moved(stream.row, code.mul(first, stride))]
        if port.step != "unit" or (index is not None and index.port.step != "none"):
            for _ in range(width - 1):
                pointers.append(code.moved(pointers[-1], stride))
        if index is None:
            return [(pointer, None) for pointer in pointers]
        pieces = []
        for pointer, place in zip(pointers, code.items(self._load(index, first, len(pointers))), strict=True):
            valid = code.and_(
                code.icmp_unsigned("<", place, stream.limit), code.icmp_signed("!=", place, stream.skip)
            )
            pieces.append(
                (code.select(valid, code.moved(pointer, code.mul(place, stream.jump)), self.spare), valid)
            )
        return pieces

    def _load(self, stream: _Stream, first: IR, width: int) -> IR:
        code, scalar = self.code, TYPES[stream.port.dtype]
        if stream.port.step == "count":
            return code.add(
                code.splat(code.add(stream.fixed, first), width),
                ir.VectorType(WORD, width)(list(range(width))),
            )
        if stream.fixed is not None:
            return code.splat(stream.fixed, width)
        pieces = self._pieces(stream, first, width)
        kind = ir.VectorType(scalar, width) if len(pieces) == 1 else scalar
        values = [code.read(pointer, kind) for pointer, _ in pieces]
        if stream.port.looks_up:
            values = [
                code.select(valid, a, ir.Constant(kind, None))
                for a, (_, valid) in zip(values, pieces, strict=True)
            ]
        return values[0] if len(pieces) == 1 else code.vector(values)

    def _store(self, stream: _Stream, first: IR, value: IR, overlap: IR = None) -> None:
        code, action = self.code, stream.port.action
        pieces = self._pieces(stream, first, value.type.count)
        for lane, (pointer, _) in enumerate(pieces):
            piece = value if len(pieces) == 1 else code.shuffled(value, value, [lane])
            if action in REDUCTIONS:
                source = pointer
                if overlap is not None and stream in self.adders:
                    source = code.select(code.icmp_signed(">", overlap, word(0)), stream.untouched, pointer)
                piece = self._combined(action, code.read(source, piece.type), piece)
            (code.stream if action == "stream" and piece.type.count > 1 else code.write)(pointer, piece)


def compiled(
    function: Callable[..., Any], ports: tuple[Port, ...], dtype: str, width: int, unroll: int
) -> int:
    """The address of the machine code for a group. Groups that differ only in their names share it."""
    code = function.__code__
    key = (code.co_code, repr(code.co_consts), code.co_names, ports, dtype, width, unroll)
    return machine.address(key, lambda: module_text(_Nest(function, ports, dtype, width, unroll).module))
