"""Values that write LLVM vector instructions when Python's operators are applied to them."""

import struct
from collections.abc import Callable, Hashable
from typing import TypeAlias

from llvmlite import ir

from showgrad.numeric.backends.compiled.emitter import BIT, BYTES, IR, TYPES, Emitter, word

Operand: TypeAlias = "Vector | float"


class Trace:
    """A straight run of instructions on vectors of one width. Nothing in it is computed twice.

    What is the same all along a row is computed once for the row, on scalars, in the block `prologue`.
    """

    def __init__(self, emitter: Emitter, dtype: str, width: int, prologue: IR = None) -> None:
        self.emitter, self.dtype, self.width, self.prologue = emitter, dtype, width, prologue
        self.single = dtype == "float32"
        self.real = ir.VectorType(TYPES[dtype], width)
        self.bits = ir.VectorType(ir.IntType(8 * BYTES[dtype]), width)
        self._known: dict[Hashable, Vector] = {}
        self._by_dtype = {dtype: self}

    def beside(self, dtype: str) -> "Trace":
        """The same run of instructions, for values of another precision."""
        if dtype not in self._by_dtype:
            self._by_dtype[dtype] = Trace(self.emitter, dtype, self.width, self.prologue)
            self._by_dtype[dtype]._by_dtype = self._by_dtype
        return self._by_dtype[dtype]

    def once(self, key: Hashable, make: Callable[[], "Vector"]) -> "Vector":
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def uniform(self, scalar: IR) -> "Vector":
        return Vector(self, self.emitter.splat(scalar, self.width), scalar)

    def apply(self, method: str, *arguments: "Vector | str | IR") -> "Vector":
        """One instruction, named as the emitter names it."""
        vectors, write = (
            [each for each in arguments if isinstance(each, Vector)],
            getattr(self.emitter, method),
        )

        def make() -> Vector:
            if all(each.scalar is not None for each in vectors):
                with self.emitter.goto_block(self.prologue):
                    scalar = write(
                        *(a.scalar if isinstance(a, Vector) else getattr(a, "element", a) for a in arguments)
                    )
                made = self.uniform(scalar)
            else:
                made = Vector(
                    self, write(*(each.value if isinstance(each, Vector) else each for each in arguments))
                )
            made.is_counted = all(each.is_counted for each in vectors)
            return made

        return self.once((method, *(id(a) if isinstance(a, Vector) else str(a) for a in arguments)), make)

    def constant(self, number: float, kind: IR = None) -> "Vector":
        kind = kind or self.real
        if kind == self.real:
            number = float(number)
            if self.single and abs(number) >= _SINGLE_OVERFLOW:
                number *= float("inf")
        made = self.once(
            (str(kind), repr(number)), lambda: Vector(self, kind([number] * self.width), kind.element(number))
        )
        made.is_counted = True
        return made

    def lift(self, value: Operand) -> "Vector":
        """A number, integers or truth values, as reals."""
        if not isinstance(value, Vector):
            return self.constant(value)
        if value.is_truth:
            return self.apply("select", value, self.constant(1), self.constant(0))
        if not value.is_integer:
            return value
        made = self.apply("sitofp", value, self.real)
        made.has_reciprocal = value.scalar is not None
        return made

    def bits_of(self, number: float) -> int:
        formats = ("f", "i") if self.single else ("d", "q")
        return int(struct.unpack(formats[1], struct.pack(formats[0], number))[0])


_SINGLE_OVERFLOW = 2.0**128 - 2.0**103


def _arithmetic(method: str, swapped: bool = False) -> Callable[["Vector", Operand], "Vector"]:
    def operate(self: "Vector", other: Operand) -> "Vector":
        operands = [self.trace.lift(self), self.trace.lift(other)]
        return self.trace.apply(method, *(reversed(operands) if swapped else operands))

    return operate


def _lane_of(counting: "Vector", fixed: "Vector") -> "Vector":
    """Where lanes that count up equal one integer, without comparing 64 bits in each lane."""
    trace, emitter = counting.trace, counting.trace.emitter
    distance = emitter.sub(fixed.scalar, counting.start)
    lane = emitter.select(emitter.icmp_unsigned("<", distance, word(trace.width)), distance, word(-1))
    numbers = trace.bits(list(range(trace.width)))
    found = emitter.icmp_signed(
        "==", emitter.splat(emitter.trunc(lane, trace.bits.element), trace.width), numbers
    )
    made = Vector(trace, found)
    made.is_counted = True
    return made


def _comparison(symbol: str) -> Callable[["Vector", object], "Vector"]:
    def compare(self: "Vector", other: object) -> "Vector":
        trace = self.trace
        assert isinstance(other, Vector | int | float)
        if self.is_integer and isinstance(other, int):
            other = trace.constant(other, self.value.type)
        if self.is_integer and isinstance(other, Vector) and other.is_integer:
            for counting, fixed in (self, other), (other, self):
                if symbol == "==" and counting.start is not None and fixed.scalar is not None:
                    return _lane_of(counting, fixed)
            return trace.apply("icmp_signed", symbol, self, other)
        method = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        return trace.apply(method, symbol, trace.lift(self), trace.lift(other))

    return compare


class Vector:
    """Reals, integers or truth values, one in each lane.

    A value that is another's negative remembers it, so that both share what depends on their size alone.
    One that `is_counted` comes from integers and constants alone. One that `has_reciprocal` is the same all
    along a row, and a whole number or a root: its reciprocal neither overflows nor underflows.
    """

    def __init__(self, trace: Trace, value: IR, scalar: IR = None) -> None:
        self.trace, self.value = trace, value
        self.scalar = scalar  # What every lane holds, where that is known.
        self.start: IR = None  # What the first lane holds, where the lanes count up from it.
        self.negative_of: Vector | None = None
        self.is_truth = value.type.element == BIT
        self.is_integer = isinstance(value.type.element, ir.IntType) and not self.is_truth
        self.is_counted, self.has_reciprocal = self.is_integer, False

    __add__ = __radd__ = _arithmetic("fadd")
    __sub__, __rsub__ = _arithmetic("fsub"), _arithmetic("fsub", swapped=True)
    __rtruediv__ = _arithmetic("fdiv", swapped=True)
    __gt__, __ge__, __lt__, __le__ = map(_comparison, (">", ">=", "<", "<="))
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> "Vector":
        if self.negative_of is not None:
            return self.negative_of
        negative = self.trace.apply("fneg", self.trace.lift(self))
        negative.negative_of = self.trace.lift(self)
        return negative

    def __mul__(self, other: Operand) -> "Vector":
        if self.negative_of is not None:
            return -(self.negative_of * other)
        if other.negative_of is not None if isinstance(other, Vector) else other < 0:
            return -(self * -other)
        return self.trace.apply("fmul", self.trace.lift(self), self.trace.lift(other))

    __rmul__ = __mul__

    def __truediv__(self, other: Operand) -> "Vector":
        """Data is multiplied by a reciprocal where that is safe. A ratio of counts must stay exact."""
        divisor = self.trace.lift(other)
        if divisor.has_reciprocal and self.scalar is None and not self.is_counted:
            return self * (1 / divisor)
        return self.trace.apply("fdiv", self.trace.lift(self), divisor)

    def __abs__(self) -> "Vector":
        return self.trace.apply("intrinsic", "fabs", self.negative_of or self.trace.lift(self))

    def __and__(self, other: "Vector") -> "Vector":
        return self.trace.apply("and_", self, other)

    def __or__(self, other: "Vector") -> "Vector":
        return self.trace.apply("or_", self, other)

    def __invert__(self) -> "Vector":
        return self.trace.apply("not_", self)

    def __pow__(self, exponent: float) -> "Vector":
        """For a multiple of ½ other than 0."""
        base = self.trace.lift(self)
        if exponent < 0:
            return (1 / base) ** -exponent
        if exponent % 1:
            root = self.trace.apply("intrinsic", "sqrt", base)
            root.has_reciprocal = root.scalar is not None
            return root if exponent < 1 else base ** (exponent - 0.5) * root
        return base if exponent == 1 else base ** (exponent // 2) * base ** (exponent - exponent // 2)

    def converted(self, dtype: str) -> "Vector":
        """These reals in the other precision, or as they are."""
        other = self.trace.beside(dtype)
        if other is self.trace:
            return self
        return other.apply("fptrunc" if other.single else "fpext", self.trace.lift(self), other.real)

    def integer(self, method: str, other: "Vector | int") -> "Vector":
        """An integer instruction on the bits of this value."""
        trace = self.trace
        second = other.as_bits() if isinstance(other, Vector) else trace.constant(other, trace.bits)
        return trace.apply(method, self.as_bits(), second)

    def as_bits(self) -> "Vector":
        return self.trace.apply("sext" if self.is_truth else "bitcast", self, self.trace.bits)

    def as_real(self) -> "Vector":
        return self.trace.apply("bitcast", self, self.trace.real)


def _called(function: str, arguments: list[Vector]) -> IR:
    """A function of the C library, called in double precision on each lane."""
    trace, double = arguments[0].trace, TYPES["float64"]
    emitter = trace.emitter
    wide = [emitter.fpext(each.value, ir.VectorType(double, trace.width)) for each in arguments]
    lanes = zip(*map(emitter.items, wide), strict=True)
    return emitter.fptrunc(
        emitter.vector([emitter.external(function, double, *a) for a in lanes]), trace.real
    )


def by_lane(function: str, *operands: Vector) -> Vector:
    trace = operands[0].trace
    arguments = [trace.lift(each) for each in operands]
    return trace.once((function, *map(id, arguments)), lambda: Vector(trace, _called(function, arguments)))


def by_lane_if(rare: Vector, usual: Vector, function: str, *operands: Vector) -> Vector:
    """`usual`, or the C library's function where `rare` holds. It is called only if some lane needs it."""
    trace, emitter = usual.trace, usual.trace.emitter
    arguments, lanes = [trace.lift(each) for each in operands], ir.IntType(trace.width)

    def write() -> Vector:
        before = emitter.block
        with emitter.if_then(emitter.icmp_signed("!=", emitter.bitcast(rare.value, lanes), lanes(0)), False):
            mixed, inside = (
                emitter.select(rare.value, _called(function, arguments), usual.value),
                emitter.block,
            )
        merged = emitter.phi(trace.real)
        merged.add_incoming(usual.value, before)
        merged.add_incoming(mixed, inside)
        return Vector(trace, merged)

    return trace.once((function, *map(id, arguments)), write)
