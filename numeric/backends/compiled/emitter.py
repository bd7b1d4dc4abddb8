"""Writing a function in LLVM IR: loops, addresses and vectors."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir

from showgrad.numeric.backends.compiled import machine

IR: TypeAlias = Any
"""A value or type of LLVM's."""

WORD, INT32, BIT, BYTE = ir.IntType(64), ir.IntType(32), ir.IntType(1), ir.IntType(8)
TYPES = {"float32": ir.FloatType(), "float64": ir.DoubleType(), "int64": WORD}
BYTES = {"float32": 4, "float64": 8, "int64": 8}


def lanes(dtype: str) -> int:
    return machine.vector_bytes() // BYTES[dtype]


def word(number: int) -> IR:
    return ir.Constant(WORD, number)


def suffix(kind: IR) -> str:
    """How the name of an LLVM intrinsic spells a type."""
    return (
        f"v{kind.count}{suffix(kind.element)}"
        if isinstance(kind, ir.VectorType)
        else str(kind.intrinsic_name)
    )


class Emitter(ir.IRBuilder):  # type: ignore[misc]
    """Builds a function. No optimiser runs afterwards, so what is written is what the processor does."""

    def __init__(self, module: IR, name: str, arguments: Sequence[IR]) -> None:
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), arguments), name)
        function.attributes.add("nounwind")
        super().__init__(function.append_basic_block())
        self.arguments = function.args

    def external(self, name: str, result: IR, *arguments: IR) -> IR:
        """Call an LLVM intrinsic, or a function of the C library."""
        if name not in self.module.globals:
            ir.Function(self.module, ir.FunctionType(result, [each.type for each in arguments]), name)
        return self.call(self.module.globals[name], arguments)

    def intrinsic(self, name: str, *arguments: IR) -> IR:
        return self.external(f"llvm.{name}.{suffix(arguments[0].type)}", arguments[0].type, *arguments)

    def entry(self, table: IR, position: int) -> IR:
        return self.load(self.gep(table, [word(position)]))

    def address(self, number: IR) -> IR:
        return self.inttoptr(number, BYTE.as_pointer())

    def moved(self, pointer: IR, offset: IR | int) -> IR:
        """A pointer that many bytes further on."""
        return self.gep(pointer, [word(offset) if isinstance(offset, int) else offset])

    def read(self, pointer: IR, kind: IR) -> IR:
        return self.load(self.bitcast(pointer, kind.as_pointer()), align=1)

    def write(self, pointer: IR, value: IR) -> None:
        self.store(value, self.bitcast(pointer, value.type.as_pointer()), align=1)

    def stream(self, pointer: IR, vector: IR) -> None:
        """Write around the caches, which saves fetching the line first. Only aligned addresses can."""
        size = machine.vector_bytes()
        excess = self.and_(self.ptrtoint(pointer, WORD), word(size - 1))
        with self.if_else(self.icmp_signed("==", excess, word(0)), likely=True) as (around, through):
            with around:
                store = self.store(vector, self.bitcast(pointer, vector.type.as_pointer()), align=size)
                store.set_metadata("nontemporal", self.module.add_metadata([INT32(1)]))
            with through:
                self.write(pointer, vector)

    def opaque(self, number: IR) -> IR:
        """The same integer, hidden from LLVM, which would trade an offset for more pointers than fit."""
        return self.asm(ir.FunctionType(WORD, [WORD]), "", "=r,0", [number], side_effect=False)

    def prefetch(self, pointer: IR, locality: int) -> None:
        """Ask for a line in the first-level cache if `locality` is 3, or the second if 2. It never faults."""
        self.external("llvm.prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(locality), INT32(1))

    def shuffled(self, first: IR, second: IR, order: Sequence[int]) -> IR:
        return self.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(order)), list(order)))

    def vector(self, items: Sequence[IR]) -> IR:
        made = ir.Constant(ir.VectorType(items[0].type, len(items)), ir.Undefined)
        for lane, item in enumerate(items):
            made = self.insert_element(made, item, INT32(lane))
        return made

    def items(self, vector: IR) -> list[IR]:
        return [self.extract_element(vector, INT32(lane)) for lane in range(vector.type.count)]

    def splat(self, scalar: IR, width: int) -> IR:
        one = self.vector([scalar])
        return self.shuffled(one, one, [0] * width)

    def lanes_from(self, first: IR, width: int) -> IR:
        """A mask of the lanes numbered `first` and above."""
        numbers = ir.Constant(ir.VectorType(INT32, width), list(range(width)))
        return self.icmp_signed(">=", numbers, self.splat(self.trunc(first, INT32), width))

    def repeat(
        self, start: IR, stop: IR, step: int, body: Callable[..., Sequence[IR]], carried: Sequence[IR] = ()
    ) -> list[IR]:
        """`for i in range(start, stop, step): carried = body(i, *carried)`. Gives the next `i` too."""
        before, inside, after = self.block, self.append_basic_block(), self.append_basic_block()
        self.cbranch(self.icmp_signed("<", start, stop), inside, after)
        self.position_at_end(inside)
        initial = [start, *carried]
        current = [self.phi(each.type) for each in initial]
        updated = list(body(*current))
        updated.insert(0, self.add(current[0], word(step), flags=["nsw"]))
        last = self.block
        self.cbranch(self.icmp_signed("<", updated[0], stop), inside, after)
        self.position_at_end(after)
        final = [self.phi(each.type) for each in initial]
        for phi, first, latest in zip(current + final, initial * 2, updated * 2, strict=True):
            phi.add_incoming(first, before)
            phi.add_incoming(latest, last)
        return final


def module_text(module: IR) -> str:
    """The module as text. Vectors are as wide as they are written, even where LLVM would prefer half."""
    width = 8 * machine.vector_bytes()
    return str(module).replace(" nounwind", f' nounwind "min-legal-vector-width"="{width}"')
