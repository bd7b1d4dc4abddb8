"""A group of values as a Triton kernel, and as the arguments that launch it."""

from collections.abc import Mapping, Sequence

import numpy as np
import sympy

from showgrad.derive.nodes import Iota, Pointwise, Reduce, Var
from showgrad.derive.sizes import ONE, Expr, shape_text
from showgrad.numeric.backends.module import fitted, listed
from showgrad.numeric.backends.operations import Operations
from showgrad.numeric.backends.printing import SIZE_FUNCTIONS, Code, Names, ScalarPrinter, tuple_text, wrapped
from showgrad.numeric.backends.statements import comment, suggested_name
from showgrad.numeric.backends.triton.groups import Fused
from showgrad.numeric.plan import expressions
from showgrad.numeric.plan.values import Value, postorder

_RESERVED = (
    "tl libdevice library float range dtype t row column rows columns ROWS COLUMNS block blocks inside"
)
_FIXED = ("ROWS", "COLUMNS")
_OWN = ("isnan", "sigmoid", "sign", "maximum", "minimum", "square", "power")
_FUNCTIONS = {"where": "tl.where", "absolute": "tl.abs", **{name: f"library.{name}" for name in _OWN}}
_REDUCTIONS = {
    "sum": ("0", "{} + {}"),
    "max": ('float("-inf")', "library.maximum({}, {})"),
    "min": ('float("inf")', "library.minimum({}, {})"),
}
"""Where each reduction starts, and how it takes in more."""


class TritonPrinter(ScalarPrinter):
    prefix = ""

    def call(self, name: str, *arguments: str) -> Code:
        function = _FUNCTIONS.get(name, f"libdevice.{name.replace('arc', 'a')}")
        return Code(f"{function}({', '.join(arguments)})")

    def as_real(self, code: str) -> Code:
        return Code(f"{wrapped(code)}.to(dtype)")

    def as_array(self, code: str) -> Code:
        return Code(code if code.startswith("tl.") else f"tl.full((), {code}, dtype)")

    def _number(self, expr: Expr) -> Code:
        """Triton may round a bare literal to single precision."""
        code = super()._number(expr)
        if not np.isfinite(number := float(code)):
            return self.as_array(f'float("{code}")')
        return code if abs(number) < 2**24 and (16 * number).is_integer() else self.as_array(code)

    def _power(self, base: Expr, exponent: Expr) -> str:
        if exponent == 1:
            return self.array(base)
        if exponent in (2, sympy.S.Half):
            return self.call("square" if exponent == 2 else "sqrt", self.array(base))
        return self.call("power", self.array(base), self.array(exponent))


def _sizes_in(value: Value) -> list[Expr]:
    parts = [each for each in expressions.parts(value.node.expr, value.terms) if each not in value.terms]
    sizes = [each for each in parts if each.is_Symbol or isinstance(each, SIZE_FUNCTIONS)]
    return [a for a in expressions.leaves(value.node.expr, [*value.terms, *sizes]) if a in sizes]


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def defined(name: str, parameters: list[str], body: list[str]) -> str:
    """A kernel's source. Parameters in capitals are fixed when it is compiled."""
    typed = [f"{each}: tl.constexpr" if each.startswith(_FIXED) else each for each in parameters]
    lines = ["@triton.jit", *listed(f"def {name}(", typed, "):"), *_indented(body)]
    return "\n".join(part for line in lines for part in fitted(line))


class TritonKernel:
    """Tensors come with their strides, so views and broadcasts are read where they lie.

    A `stepped` kernel is given all the steps of its tensors, and works on step `t`.

    A row is walked once for each round of reductions, and what is not narrow is computed anew each time.
    Where a row fits in one tile, the compiler merges those walks into one.
    """

    def __init__(
        self, fused: Fused, operations: Operations, numbers: Mapping[Var, int], stepped: bool
    ) -> None:
        self.fused, self.operations, self.numbers, self.stepped = fused, operations, numbers, stepped
        self.shape, members = fused.frame.shape, fused.members
        self.reductions = [each for each in fused.narrow if each.is_a(Reduce)]
        self.given = list(dict.fromkeys(a for each in members for a in each.operands if a not in members))
        self.rounds = dict.fromkeys(self.given, 0)
        for each in members:
            self.rounds[each] = max(map(self.rounds.__getitem__, each.operands)) + (each in self.reductions)
        self.names = names = Names(_RESERVED.split())
        self.axes = [*(names.new(f"i{axis}") for axis in range(len(self.shape) - 1)), "column"]
        self.extents = [names.new(f"n{axis}") for axis in range(1, len(self.shape) - 1)]
        self.values = {each: self._name(suggested_name(each) or "value") for each in (*members, *self.given)}
        self.loads = [each for each in self.given if not (each.is_a(Iota) and each.shape != (ONE,))]
        tensors = [*self.loads, *fused.stores]
        self.starts = {each: names.new(f"{self.values[each]}_at") for each in (*tensors, *fused.totals)}
        self.strides = {
            each: [
                names.new(f"{self.values[each]}_s{axis}") for axis, _ in enumerate(operations.extent(each))
            ]
            for each in tensors
        }
        sizes = dict.fromkeys(a for each in members if each.is_a(Pointwise) for a in _sizes_in(each))
        self.sizes = {each: self._name(each.name if each.is_Symbol else "size") for each in sizes}

    def _name(self, wish: str) -> str:
        return self.names.new(wish.lower() if wish.startswith(_FIXED) else wish)

    @property
    def parameters(self) -> list[str]:
        """All but `t`."""
        strides = [each for tensor in self.strides.values() for each in tensor]
        sizes = [*self.sizes.values(), *self.extents, "rows", "columns", "blocks"]
        return [*self.starts.values(), *strides, *sizes, *_FIXED]

    def arguments(self) -> list[str]:
        """What follows the kernel's name where it is launched."""
        size, code, totals = self.operations.size, self.operations.operand, self.fused.totals
        return [
            tuple_text(map(size, self.shape)),
            *map(code, self.strides),
            *[f"sizes={tuple_text(map(size, self.sizes))}"] * bool(self.sizes),
            *["reduces=True"] * bool(self.reductions),
            *[f"totals={tuple_text(map(code, totals))}"] * bool(totals),
        ]

    def source(self, name: str) -> str:
        fused = self.fused
        written = [each for each in (*fused.stores, *fused.totals) if each not in fused.narrow]
        last = max([*map(self.rounds.__getitem__, written), *(self.rounds[a] - 1 for a in self.reductions)])
        body = [
            f"# Over {shape_text(self.shape)}.",
            f"dtype: tl.constexpr = {list(self.starts.values())[-1]}.dtype.element_ty",
            *["t = tl.cast(t, tl.int64)"] * self.stepped,
            *(f"{each} = tl.full((1, 1), 0, tl.int64) + {each}" for each in self.sizes.values()),
            *self._rows(),
            *(self._load(each) for each in self.loads if not self._is_wide(each)),
        ]
        for number in range(last + 2):
            narrow = [a for a in fused.narrow if a not in self.reductions and self.rounds[a] == number]
            body += map(self._statement, narrow)
            body += self._walk(number, written if number == last else []) if number <= last else []
        body += [self._store(each, "row < rows") for each in fused.stores if each in fused.narrow]
        return defined(name, [*["t"] * self.stepped, *self.parameters], body)

    def _rows(self) -> list[str]:
        """The rows of a tile, and their position along each axis but the last."""
        lines = ["row = library.positions(tl.program_id(0), ROWS)[:, None]"] if self.axes[1:] else []
        for axis, name in enumerate(self.axes[:-1]):
            within = "".join(f" // {each}" for each in self.extents[axis:])
            lines.append(f"{name} = row{within}" + (f" % {self.extents[axis - 1]}" if axis else ""))
        return lines

    def _walk(self, number: int, written: list[Value]) -> list[str]:
        reductions = [each for each in self.reductions if self.rounds[each] == number + 1]
        needed = postorder([*written, *(each.operands[0] for each in reductions)], self._wide_operands)
        tile = [
            "column = library.positions(block, COLUMNS)[None, :]",
            f"inside = {'(row < rows) & (column < columns)' if self.axes[1:] else 'column < columns'}",
            *(self._load(each) for each in self.given if each in needed and self._is_wide(each)),
            *(
                self._statement(a)
                for a in self.fused.members
                if a in needed and a.is_a(Pointwise) and self._is_wide(a)
            ),
        ]
        before, after = [], []
        for each in reductions:
            name, (start, combined) = self.values[each], _REDUCTIONS[each.node.op]
            tile.append(f"{name} = {combined.format(name, self._within(each, start))}")
            before.append(f"{name} = tl.full((ROWS, COLUMNS), {start}, dtype)")
            after.append(f"{name} = library.row_{each.node.op}({name}){comment(each, self.numbers)}")
        tile += [self._total(a) if a in self.fused.totals else self._store(a, "inside") for a in written]
        blocks = "blocks" if self.reductions else "tl.program_id(1), blocks, tl.num_programs(1)"
        return [*before, f"for block in range({blocks}):", *_indented(tile), *after]

    def _is_wide(self, value: Value) -> bool:
        """Whether a value is held for each column of a tile."""
        if value in self.given:
            return value not in self.loads or "column" in self._axes_of(value)
        return value not in self.fused.narrow

    def _wide_operands(self, value: Value) -> list[Value]:
        return value.operands if value not in self.given and self._is_wide(value) else []

    def _axes_of(self, value: Value) -> list[str | None]:
        """The position along each axis of a tensor, or None where it is broadcast."""
        time: list[str | None] = ["t" if self.stepped else self.axes[0]] * self.operations.time(value)
        first = len(self.shape) - len(value.shape) - (value in self.reductions and not value.node.keepdims)
        own = enumerate(value.shape, first)
        axes = [self.axes[axis] if size == self.shape[axis] else None for axis, size in own]
        return time + [None if each == "column" and value in self.fused.narrow else each for each in axes]

    def _address(self, value: Value) -> str:
        moves = zip(self._axes_of(value), self.strides[value], strict=True)
        return " + ".join([self.starts[value], *(f"{axis} * {step}" for axis, step in moves if axis)])

    def _load(self, value: Value) -> str:
        if value not in self.loads:
            return f"{self.values[value]} = column"
        in_rows = not set(self._axes_of(value)).isdisjoint(self.axes)
        mask = ", inside" if self._is_wide(value) else ", row < rows" * in_rows
        return f"{self.values[value]} = tl.load({self._address(value)}{mask})"

    def _store(self, value: Value, mask: str) -> str:
        return f"tl.store({self._address(value)}, {self.values[value]}, {mask})"

    def _within(self, reduction: Value, neutral: str) -> str:
        return f"tl.where(inside, {self.values[reduction.operands[0]]}, {neutral})"

    def _total(self, value: Value) -> str:
        """Each tile stores its share, and the launcher adds them."""
        rank, start = len(value.operands[0].shape), self.starts[value]
        if rank and rank - 1 not in value.node.axes:
            return f"library.store_columns({start}, {self._within(value, '0')}, column, columns)"
        return f"library.store_sum({start}, {self._within(value, '0')}, block, blocks)"

    def _statement(self, member: Value) -> str:
        terms = {term: self.values[each] for term, each in zip(member.terms, member.operands, strict=True)}
        integers = [term for term, each in zip(member.terms, member.operands, strict=True) if each.is_index]
        sizes = {each: self.sizes[each] for each in _sizes_in(member)}
        code = TritonPrinter(terms | sizes, [*integers, *sizes], {}).array(member.node.expr)
        return f"{self.values[member]} = {code}{comment(member, self.numbers)}"


def sweep_source(name: str, steps: Sequence[tuple[str, Sequence[str]]]) -> str:
    """A kernel that takes one row through a whole loop. `steps` has the name and parameters of each part."""
    parameters, body = ["first", "direction", "count"], []
    for number, (part, own) in enumerate(steps):
        parameters += (numbered := [f"{each}_{number}" for each in own])
        body += [*listed(f"{part}(", ["first + step * direction", *numbered], ")"), "tl.debug_barrier()"]
    return defined(name, parameters, ["for step in range(count):", *_indented(body)])
