"""The statements of a generated function, where kernels stand for groups of values."""

from collections.abc import Callable
from typing import Any

from showgrad.derive.nodes import Contract, Join, Shift, Slice, Var
from showgrad.derive.sizes import ZERO
from showgrad.numeric.backends.module import listed
from showgrad.numeric.backends.operations import Operations
from showgrad.numeric.backends.printing import Names, tuple_text, wrapped
from showgrad.numeric.backends.statements import Statements, suggested_name
from showgrad.numeric.backends.triton.groups import Fused, group
from showgrad.numeric.backends.triton.kernels import TritonKernel, sweep_source
from showgrad.numeric.backends.triton.rewriting import placed_by
from showgrad.numeric.plan.plan import Plan
from showgrad.numeric.plan.values import Loop, Value

_PRODUCT = "x_at w_at y_at x_step x_row y_step y_row x_column rows columns depth blocks ROWS COLUMNS"
"""The parameters of `library.product`."""


def _row_product(value: Value) -> tuple[Value, Value, bool] | None:
    """The `x` and `w` of a product `x @ w` with a matrix that no step changes, and whether `w` is turned."""
    if not value.is_a(Contract) or len(out := value.node.out) not in (1, 2):
        return None
    sides = list(zip(value.operands, (value.node.left, value.node.right), strict=True))
    for (x, own), (w, labels) in (sides, sides[::-1]):
        fits = own[:-1] == out[:-1] and len(own) == len(out) and sorted(labels) == sorted(own[-1] + out[-1])
        if fits and x.steps is not None and w.steps is None:
            return x, w, labels[0] == out[-1]
    return None


class TritonStatements(Statements):
    """A kernel's results are allocated first, and those of a loop for all its steps.

    The pullback reads the inputs themselves. `borrowed` says which, so that a caller can pass copies.
    """

    def __init__(self, plan: Plan, dialect: type[Operations], names: Names, *others: Any) -> None:
        self.names, self.kernels = names, group(plan)
        self.sources: list[str] = []
        loop_of = plan.loop_of
        self.placed = {a for value in loop_of for a in placed_by(value) if loop_of.get(a) is loop_of[value]}
        self.placed |= {value for value in loop_of if placed_by(value)}
        self.by_rows = {loop for loop in set(loop_of.values()) if self._rows_are_apart(loop)}
        super().__init__(plan, dialect, names, *others)
        self.steps = {value: name for value, name in self.steps.items() if value not in self.arrays}
        self.borrowed = {value for value in super().read_by_backward() if value.is_a(Var)}

    def _rows_are_apart(self, loop: Loop) -> bool:
        """Whether each row of a loop's values depends on that row alone."""

        def suits(value: Value) -> bool:
            if value.is_a(Slice, Join):
                return value.node.axis == len(value.shape) - 1 and not getattr(value.node, "drop", False)
            return value.is_a(Shift) or value in self.kernels or _row_product(value) is not None

        frames = {self.kernels[value].frame.shape for value in loop.body if value in self.kernels}
        rows = {(shape[:-1], len(shape)) for shape in (*frames, *(value.shape for value in loop.body))}
        return len(rows) == 1 and all(map(suits, loop.body))

    def _is_final(self, value: Value) -> bool:
        return False

    def _is_inlined(self, value: Value) -> bool:
        if (loop := self.plan.loop_of.get(value)) and value.is_view:
            return True
        is_held = value in self.kernels or value in self.placed or loop in self.by_rows
        return not is_held and super()._is_inlined(value)

    def _is_stored(self, value: Value) -> bool:
        if value in self.kernels:
            return value in self.kernels[value].stores
        return value in self.placed or self.plan.loop_of[value] in self.by_rows or super()._is_stored(value)

    def owner(self, value: Value) -> Value | None:
        return None if value in self.placed else super().owner(value)

    def read_by_backward(self) -> set[Value]:
        return super().read_by_backward() - self.borrowed

    def lines(self, backward: bool) -> list[str]:
        return [line for text in super().lines(backward) for line in text.splitlines()]

    def _assignment(self, value: Value, target: str, code: Callable[[Value], str]) -> str:
        if value not in self.kernels:
            return super()._assignment(value, target, code)
        if (fused := self.kernels[value]).members[-1] is not value:
            return ""
        lines = [f"{self.arrays[a]} = {self.all_steps.empty(a)}" for a in (*fused.stores, *fused.totals)]
        return "\n".join(lines + self._launch(fused, self.all_steps))

    def _printed(self, kernel: TritonKernel) -> str:
        """The name of a kernel, which is added to the sources."""
        name = self._kernel_name(kernel.fused.members[-1])
        self.sources.append(kernel.source(name))
        return name

    def _kernel_name(self, value: Value, suffix: str = "") -> str:
        return self.names.new(f"{'vjp' if self.plan.seeds else 'forward'}_{suggested_name(value)}{suffix}")

    def _launch(self, fused: Fused, operations: Operations) -> list[str]:
        kernel = TritonKernel(fused, operations, self.numbers, stepped=False)
        return listed("launches.launch(", [self._printed(kernel), *kernel.arguments()], ")")

    def _loop(self, loop: Loop) -> list[str]:
        lines = [
            line for value in loop.body if value in self.arrays for line in self._allocation(value, loop)
        ]
        count = self.all_steps.size(loop.steps)
        times = f"range({count})" + "[::-1]" * (loop.lag == -1)
        work = [
            self.kernels.get(value, value)
            for value in loop.body
            if value not in self.inlined and not placed_by(value)
        ]
        units = list(dict.fromkeys(work))
        return lines + (self._by_rows if loop in self.by_rows else self._by_steps)(loop, units, times)

    def _allocation(self, value: Value, loop: Loop) -> list[str]:
        """The memory of a value, and of those that lie in it."""
        operations, name = self.all_steps, self.arrays[value]
        if value.is_a(Shift):
            extent = tuple_text(map(operations.size, (loop.steps + 1, *value.shape)))
            memory, state = operations.call("empty", extent, operations.placement), value.operands[0]
            arguments = [memory, self.whole(value.operands[1]), f"lag={loop.lag}"]
            return listed(f"{self.arrays[state]}, {name} = launches.states(", arguments, ")") + self._parts(
                state, loop
            )
        if any(value in placed_by(each) for each in self.plan.readers[value] if each in loop.body):
            return []
        memory = operations.empty(value)
        if value in self.placed or super()._is_stored(value):
            return [f"{name} = {memory}", *self._parts(value, loop)]
        return [f"{name} = {self._stepper(loop).empty(value)}.expand({operations.shape(value)})"]  # One step.

    def _parts(self, value: Value, loop: Loop) -> list[str]:
        lines, start = [], ZERO
        for part in value.operands if value.is_a(Join) else ():
            length = part.shape[value.node.axis]
            bounds = ", ".join(map(self.all_steps.size, (value.node.axis + 1, start, length)))
            place, start = f"{self.arrays[value]}.narrow({bounds})", start + length
            if part in loop.body:
                lines += [f"{self.arrays[part]} = {place}", *self._parts(part, loop)]
            else:
                lines.append(f"{place}.copy_({self.whole(part)})")
        return lines

    def _by_steps(self, loop: Loop, units: list[Value | Fused], times: str) -> list[str]:
        one_step, body = self._stepper(loop), []
        for unit in units:
            if isinstance(unit, Fused):
                body += self._launch(unit, one_step)
            else:
                body.append(self._assignment(unit, one_step.operand(unit), one_step.code))
        return [f"for t in {times}:", *(f"    {line}" for line in body)]

    def _by_rows(self, loop: Loop, units: list[Value | Fused], times: str) -> list[str]:
        lines, steps = [], []
        for unit in units:
            if isinstance(unit, Fused):
                kernel = TritonKernel(unit, self.all_steps, self.numbers, stepped=True)
                steps.append((self._printed(kernel), kernel.parameters))
                lines += listed("launches.Step(", [steps[-1][0], *kernel.arguments()], "),")
            elif found := _row_product(unit):
                x, w, is_turned = found
                steps.append(("library.product", _PRODUCT.split()))
                matrix = f"{wrapped(self.whole(w))}.T" if is_turned else self.whole(w)
                lines += listed("launches.Product(", [self.whole(x), matrix, self.arrays[unit]], "),")
        name = self._kernel_name(next(a for a in loop.body if a.is_a(Shift)).operands[0], "_sweep")
        self.sources.append(sweep_source(name, steps))
        return ["launches.loop(", f"    {name}, {times},", *(f"    {line}" for line in lines), ")"]
