"""The statements of a generated function: which values get names, and how a recurrence becomes a loop."""

from collections import Counter
from collections.abc import Callable, Mapping

from showgrad.derive import nodes
from showgrad.derive.nodes import Pointwise, Shift, Var
from showgrad.derive.sizes import Expr
from showgrad.numeric.backends.operations import Operations
from showgrad.numeric.backends.printing import Names, wrapped
from showgrad.numeric.plan.plan import Plan
from showgrad.numeric.plan.values import Loop, Value, ancestors

_LONGEST_NAME = 28
_BETWEEN_STEPS = ("_prev", "_next", "_carry")
_TIME_VIEWS = (nodes.At, nodes.Stack, nodes.Edge)


def _occurrences(expr: Expr, terms: list[Expr]) -> Counter[Expr]:
    if expr in terms:
        return Counter([expr])
    found = sum((_occurrences(each, terms) for each in expr.args), Counter())
    return found + found if expr.is_Pow and expr.exp == -2 else found


def suggested_name(value: Value, depth: int = 3) -> str:
    """A name for a value that no equation names, such as `x_W` or `exp_z`."""
    if value.name or not depth:
        return value.name
    parts = [suggested_name(each, depth - 1) for each in value.operands[:2]]
    if value.is_a(Shift):
        return f"{parts[0] or 'state'}_{'prev' if value.node.lag == 1 else 'next'}"
    if value.is_view:
        return suggested_name(value.operands[0], depth)
    kind = value.node.op if value.is_a(nodes.Reduce) else type(value.node).__name__.lower()
    if value.is_a(Pointwise):
        expr = value.node.expr
        negated = len(expr.args) == 1 and expr.args[0].could_extract_minus_sign()
        kind = "terms" if expr.is_Add else type(expr).__name__.lower() + "_minus" * negated
    both = value.is_a(nodes.Contract) or kind == "mul"
    words = [each for each in (parts if both and len(parts) == 2 else [kind, *parts[:1]]) if each]
    return "_".join(words) if 0 < len("_".join(words)) <= _LONGEST_NAME else "product" if both else kind


def comment(value: Value, numbers: Mapping[Var, int]) -> str:
    """The numbers of the equations that a value computes, to end its line with."""
    found = [str(numbers[each]) for each in value.targets if each in numbers]
    return f"  # ({', '.join(found)})" if found else ""


class Statements:
    """Prints a plan. `inputs` gives the names of its inputs and seeds."""

    def __init__(
        self,
        plan: Plan,
        dialect: type[Operations],
        names: Names,
        inputs: Mapping[Value, str],
        size_names: Mapping[str, str],
        numbers: Mapping[Var, int],
    ) -> None:
        self.numbers = numbers
        self.plan, self.dialect, self.size_names = plan, dialect, size_names
        self.all_steps = dialect(size_names, self.whole, whole=True)
        self.arrays: dict[Value, str] = dict(inputs)
        self.steps: dict[Value, str] = {}
        self.counts = {
            each: _occurrences(each.node.expr, each.terms) for each in plan.values if each.is_a(Pointwise)
        }
        self.inlined = {value for value in plan.values if self._is_inlined(value)}
        for value in sorted(plan.values, key=lambda each: not each.name):
            if value.is_a(Var) or value in self.inlined:
                continue
            name = suggested_name(value)
            if value not in plan.loop_of or self._is_stored(value):
                self.arrays[value] = names.new(name, f"{name}_all" if value.steps else name)
            if value in plan.loop_of:
                self.steps[value] = (
                    names.new(f"{name}_t")
                    if value in self.arrays or not name.endswith(_BETWEEN_STEPS)
                    else names.new(name)
                )

    def _uses(self, value: Value) -> list[Value | None]:
        """The statements that print a value, once for each time that they do. None is a result."""
        uses: list[Value | None] = [None] * self.plan.results.count(value)
        for reader in dict.fromkeys(self.plan.readers[value]):
            times = reader.operands.count(value)
            if reader.is_a(Pointwise):
                times = sum(
                    self.counts[reader][term]
                    for term, each in zip(reader.terms, reader.operands, strict=True)
                    if each is value
                )
            uses += (
                self._uses(reader) if reader.is_view and not self._is_final(reader) else [reader]
            ) * times
        return uses

    def _is_final(self, value: Value) -> bool:
        """Whether this is what a loop leaves in a step's variable."""
        loop = self.plan.loop_of.get(value.operands[0]) if value.is_a(nodes.Edge) else None
        return (
            loop is not None
            and value.node.last == (loop.lag == 1)
            and not value.operands[0].is_view
            and not value.operands[0].is_a(Shift)
        )

    def _is_inlined(self, value: Value) -> bool:
        loops = self.plan.loop_of
        if value.is_view:
            return not value.name or value.is_a(*_TIME_VIEWS)
        uses = self._uses(value)
        if value.name or value.is_a(Var, Shift) or len(uses) != 1 or (user := uses[0]) is None:
            return False
        together = loops.get(user) is loops.get(value) and user.backward == value.backward
        return (
            together
            and not user.is_a(Shift)
            and not any(each.is_view and each.name for each in self.plan.readers[value])
        )

    def _is_stored(self, value: Value) -> bool:
        """Whether something outside a value's loop needs all its steps."""
        loop = self.plan.loop_of[value]
        outside = [use for use in self._uses(value) if use is None or self.plan.loop_of.get(use) is not loop]
        return not value.is_view and any(use is None or not self._is_final(use) for use in outside)

    def whole(self, value: Value) -> str:
        """The code of a value at all steps."""
        if self._is_final(value):
            return self.steps[value.operands[0]]
        return self.arrays.get(value) or self.all_steps.code(value)

    def _stepper(self, loop: Loop) -> Operations:
        def step(value: Value) -> str:
            if value.steps is None:
                return self.whole(value)
            if self.plan.loop_of.get(value) is loop and value in self.steps:
                return self.steps[value]
            return f"{self.arrays[value]}[t]" if value in self.arrays else one_step.code(value)

        one_step = self.dialect(self.size_names, step, whole=False)
        return one_step

    def owner(self, value: Value) -> Value | None:
        """The value whose own array this one's code gives; None if it may be a view of something else."""
        if value.is_a(nodes.Stack):
            return self.owner(value.operands[0])
        borrowed = value.is_a(Pointwise) and value.operands and self.all_steps.is_broadcast(value)
        return None if value.is_view or value.is_a(Var) or borrowed or not value.shape else value

    def read_by_backward(self) -> set[Value]:
        """The forward values whose memory the pullback may read."""
        read = [each for value in self.plan.values if value.backward for each in value.operands]
        bases = {each.base for each in (*read, *self.plan.gradients.values())}
        one_step = self.dialect(self.size_names, str, whole=False)
        borrowed = [
            each
            for each in bases
            if each.is_a(Pointwise) and (one_step.is_broadcast(each) or self.all_steps.is_broadcast(each))
        ]
        return {each for each in (*bases, *ancestors(borrowed)) if not each.backward}

    def lines(self, backward: bool) -> list[str]:
        lines = []
        for unit in self.plan.units:
            if unit.backward == backward:
                if isinstance(unit, Loop):
                    lines += self._loop(unit)
                elif not unit.is_a(Var) and unit not in self.inlined:
                    lines.append(self._assignment(unit, self.arrays[unit], self.all_steps.code))
        return lines

    def _assignment(self, value: Value, target: str, code: Callable[[Value], str]) -> str:
        return f"{target} = {code(value)}{comment(value, self.numbers)}"

    def _loop(self, loop: Loop) -> list[str]:
        one_step = self._stepper(loop)
        shifts = [value for value in loop.body if value.is_a(Shift)]
        stored = [value for value in loop.body if value in self.arrays]
        count = self.all_steps.size(loop.steps)
        lines = [f"{self.arrays[value]} = {self.all_steps.empty(value)}" for value in stored]
        lines += [f"{self.steps[value]} = {self.whole(value.operands[1])}" for value in shifts]
        lines.append(f"for t in {f'range({count})' if loop.lag == 1 else f'reversed(range({count}))'}:")
        body = [f"{self.arrays[value]}[t] = {self.steps[value]}" for value in shifts if value in stored]
        for value in loop.body:
            if value in self.steps and not value.is_a(Shift):
                target = (f"{self.arrays[value]}[t] = " if value in stored else "") + self.steps[value]
                body.append(self._assignment(value, target, one_step.code))
        updates = {self.steps[value]: wrapped(one_step.operand(value.operands[0])) for value in shifts}
        body.append(f"{', '.join(updates)} = {', '.join(updates.values())}")
        if not any("[t]" in line for line in body):
            lines[-1] = f"for _ in range({count}):"
        return lines + [f"    {line}" for line in body]
