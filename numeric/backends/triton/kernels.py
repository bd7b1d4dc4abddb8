"""A group of values as a Triton kernel, and as the statement that launches it."""

from collections.abc import Mapping

import numpy as np
import sympy

from showgrad.derive.nodes import Pointwise, Reduce, Var
from showgrad.derive.sizes import Expr, shape_text
from showgrad.numeric.backends.compiled.spaces import Labels, space_of
from showgrad.numeric.backends.module import fitted, listed
from showgrad.numeric.backends.operations import Operations
from showgrad.numeric.backends.printing import SIZE_FUNCTIONS, Code, Names, ScalarPrinter, tuple_text, wrapped
from showgrad.numeric.backends.statements import comment, suggested_name
from showgrad.numeric.backends.triton.groups import Fused
from showgrad.numeric.plan import expressions
from showgrad.numeric.plan.values import Value

_RESERVED = "tl libdevice library float dtype row column rows columns ROWS COLUMNS block blocks inside"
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


class TritonKernel:
    """Each tensor is a parameter followed by its strides, so views and broadcasts are read where they lie."""

    def __init__(self, fused: Fused, operations: Operations, numbers: Mapping[Var, int]) -> None:
        self.fused, self.operations, self.numbers = fused, operations, numbers
        first = fused.members[0]
        self.shape = operations.extent(first if first.is_a(Pointwise) else first.operands[0])
        self.time = operations.time(first)
        self.reductions = [each for each in fused.members if each.is_a(Reduce)]
        self.loads = {
            operand: labels
            for member in fused.members
            for operand, labels in zip(member.operands, space_of(member).operands, strict=True)
            if operand not in fused.members
        }
        self.names = names = Names(_RESERVED.split())
        self.axes = [*(names.new(f"i{axis}") for axis in range(len(self.shape) - 1)), "column"]
        self.extents = [names.new(f"n{axis}") for axis in range(1, len(self.shape) - 1)]
        self.values = {
            each: names.new(suggested_name(each) or "value") for each in (*fused.members, *self.loads)
        }
        self.tensors = {each: self._parameters(each) for each in (*self.loads, *fused.stores)}
        sizes = dict.fromkeys(a for each in fused.members if each.is_a(Pointwise) for a in _sizes_in(each))
        self.sizes = {each: names.new(each.name if each.is_Symbol else "size") for each in sizes}

    def _parameters(self, value: Value) -> list[str]:
        name, axes = self.values[value], range(len(self.operations.extent(value)))
        return [self.names.new(f"{name}_at"), *(self.names.new(f"{name}_s{axis}") for axis in axes)]

    def launch(self, name: str, stores: list[str]) -> list[str]:
        """The statement that fills `stores`."""
        size = self.operations.size
        arguments = [name, tuple_text(map(size, self.shape)), *map(self.operations.operand, self.loads)]
        options = [f"sizes={tuple_text(map(size, self.sizes))}"] if self.sizes else []
        options += ["reduces=True"] if self.reductions else []
        return listed("library.launch(", [*arguments, *stores, *options], ")")

    def source(self, name: str) -> str:
        parameters = [each for tensor in self.tensors.values() for each in tensor]
        parameters += [*self.sizes.values(), *self.extents, "rows", "columns"]
        parameters += ["ROWS: tl.constexpr", "COLUMNS: tl.constexpr"]
        body = [
            f"# Over {shape_text(self.shape)}.",
            f"dtype: tl.constexpr = {self.tensors[self.fused.stores[0]][0]}.dtype.element_ty",
            *(f"{each} = tl.full((1, 1), 0, tl.int64) + {each}" for each in self.sizes.values()),
            *(self._whole_rows() if self.reductions else self._one_tile()),
        ]
        lines = ["@triton.jit", *listed(f"def {name}(", parameters, "):"), *_indented(body)]
        return "\n".join(part for line in lines for part in fitted(line))

    def _one_tile(self) -> list[str]:
        return [
            "blocks = (columns + COLUMNS - 1) // COLUMNS",
            *self._rows("tl.program_id(0) // blocks"),
            *self._tile("tl.program_id(0) % blocks"),
        ]

    def _whole_rows(self) -> list[str]:
        before, after = [], []
        for each in self.reductions:
            name, kind = self.values[each], each.node.op
            before.append(f"{name} = tl.full((ROWS, COLUMNS), {_REDUCTIONS[kind][0]}, dtype)")
            after.append(f"tl.store({self._address(each)}, library.row_{kind}({name}), row < rows)")
        loop = ["while block * COLUMNS < columns:", *_indented([*self._tile("block"), "block += 1"])]
        return [*self._rows("tl.program_id(0)"), *before, "block = tl.full((), 0, tl.int64)", *loop, *after]

    def _rows(self, block: str) -> list[str]:
        """The rows of a tile, and their position along each axis but the last."""
        lines = [f"row = library.positions({block}, ROWS)[:, None]"] if self.axes[1:] else []
        for axis, name in enumerate(self.axes[:-1]):
            within = "".join(f" // {each}" for each in self.extents[axis:])
            lines.append(f"{name} = row{within}" + (f" % {self.extents[axis - 1]}" if axis else ""))
        return lines

    def _tile(self, block: str) -> list[str]:
        lines = [
            f"column = library.positions({block}, COLUMNS)[None, :]",
            f"inside = {'(row < rows) & (column < columns)' if self.axes[1:] else 'column < columns'}",
        ]
        for each in self.loads:
            address = self._address(each)
            lines.append(f"{self.values[each]} = tl.load({address}{', inside' * ('+' in address)})")
        lines += [
            f"{self.values[each]} = {self._code(each)}{comment(each, self.numbers)}"
            for each in self.fused.members
        ]
        stores = [each for each in self.fused.stores if each not in self.reductions]
        return lines + [f"tl.store({self._address(each)}, {self.values[each]}, inside)" for each in stores]

    def _address(self, value: Value) -> str:
        labels: Labels = self.loads[value] if value in self.loads else space_of(value).result
        axes = [0] * self.operations.time(value) + [a if a is None else a + self.time for a in labels]
        start, *strides = self.tensors[value]
        moves = (f"{self.axes[a]} * {step}" for a, step in zip(axes, strides, strict=True) if a is not None)
        return " + ".join([start, *moves])

    def _code(self, member: Value) -> str:
        operands = [self.values[each] for each in member.operands]
        if member.is_a(Reduce):
            start, combined = _REDUCTIONS[member.node.op]
            return combined.format(self.values[member], f"tl.where(inside, {operands[0]}, {start})")
        terms = dict(zip(member.terms, operands, strict=True))
        integers = [term for term, each in zip(member.terms, member.operands, strict=True) if each.is_index]
        sizes = {each: self.sizes[each] for each in _sizes_in(member)}
        return TritonPrinter(terms | sizes, [*integers, *sizes], {}).array(member.node.expr)
