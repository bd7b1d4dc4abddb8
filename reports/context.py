"""What every section of a model's report works from."""

from showgrad.derive.derivation import Derivation
from showgrad.derive.nodes import Node, Stack, Var
from showgrad.derive.sizes import ONE, Expr
from showgrad.derive.steps import Step
from showgrad.reports.document import Equation
from showgrad.reports.maths import Math
from showgrad.reports.notation import Notation
from showgrad.reports.phases import step_range
from showgrad.reports.printer import Printer
from showgrad.reports.style import Style


class Context:
    """A derivation with its notation. It also serves callers who add sections of their own."""

    def __init__(self, derivation: Derivation, style: Style | None = None) -> None:
        self.derivation = derivation
        self.style = style or Style()
        self.forward = derivation.forward
        reused = [step.target.of for step in derivation.steps if len(step.terms) > 1 and step.target.of]
        self.notation = Notation(self.forward, self.style, reused)
        self.printer = Printer(self.notation)

    def symbol(self, var: Var) -> Math:
        """A variable as running text names it."""
        return self.printer.node(var)

    def equation(self, target: Var, value: Node, when: Expr | None = None, entries: bool = False) -> Equation:
        """`target = value`, without a number."""
        left, right = self.printer.equation(target, value, when, entries)
        each_step = step_range(self.notation, value.shape[0]) if isinstance(value, Stack) else None
        return Equation(left, [right], note=each_step)

    def number(self, target: Var) -> str:
        return str(self.derivation.numbers[target])

    def terminal_time(self, step: Step) -> Expr:
        return step.target.steps if step.terminal_last else ONE

    def terminal(self, step: Step) -> Equation | None:
        """The equation of the step at which a backward recurrence starts."""
        return (
            None
            if step.terminal is None
            else self.equation(step.target, step.terminal, self.terminal_time(step))
        )
