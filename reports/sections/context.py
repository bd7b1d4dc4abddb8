"""What every section of a model's report works from."""

import re

from showgrad.derive.derivation import Derivation
from showgrad.derive.nodes import Node, Var
from showgrad.derive.sizes import ONE, Expr
from showgrad.derive.steps import ClosedForm, Step
from showgrad.reports import maths
from showgrad.reports.document import Equation, Inline, series
from showgrad.reports.maths import Math
from showgrad.reports.notation.forms import tidied
from showgrad.reports.notation.names import Notation
from showgrad.reports.notation.printer import Printer
from showgrad.reports.sections.phases import step_range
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
        self._recurrences = {step.target: step for step in derivation.steps if step.terminal is not None}
        self._equations: dict[tuple[Var, Node, Expr | None, bool], Equation] = {}

    def symbol(self, var: Var) -> Math:
        """A variable as running text names it."""
        return self.printer.node(var)

    def equation(self, target: Var, value: Node, when: Expr | None = None, entries: bool = False) -> Equation:
        """`target = value`, without a number. A recurrence leaves out its terminal step."""
        if (key := (target, value, when, entries)) not in self._equations:
            self._equations[key] = self._equation(*key)
        return self._equations[key]

    def _equation(self, target: Var, value: Node, when: Expr | None, entries: bool) -> Equation:
        step = self._recurrences.get(target) if when is None else None
        interior = 0 if step is None else -1 if step.terminal_last else 1
        left, right = self.printer.equation(target, value, when, entries, interior)
        note = None if (one := self.one_step(target, value)) is None else step_range(self.notation, one.steps)
        if step is not None:
            note = self.at_terminal(step, "<" if step.terminal_last else ">")
        return Equation(left, [right], note=note)

    def one_step(self, target: Var, value: Node) -> Node | None:
        """Step t of a sequence, if its equation is printed for one step."""
        return self.notation.one_step(target, tidied(value))

    def number(self, target: Var) -> str:
        return str(self.derivation.numbers[target])

    def at_terminal(self, step: Step, relation: str = "=") -> Math:
        """t = T, or another relation between t and the step at which a backward recurrence starts."""
        time, start = (self.notation.size(each) for each in (self.notation.time, _terminal_time(step)))
        return maths.relation(time, relation, start)

    def terminal(self, step: Step) -> Equation | None:
        """The equation of the step at which a backward recurrence starts."""
        return (
            None if step.terminal is None else self.equation(step.target, step.terminal, _terminal_time(step))
        )

    def assumptions(self, step: Step | ClosedForm) -> list[Inline]:
        """What a step's shorter form relies on, with the inputs' names as their symbols."""
        inputs = {each.name: self.symbol(each) for each in self.forward.inputs}
        names = "|".join(map(re.escape, inputs))
        sentences = [re.split(rf"(?:^|(?<=of ))({names})\b", each, maxsplit=1) for each in step.assumptions]
        return series([[inputs.get(piece, piece) for piece in each if piece] for each in sentences])

    def condition(self, step: Step | ClosedForm) -> Math:
        """The same assumptions, to stand beside an equation."""
        given = [
            each if isinstance(each, Math) else maths.words(str(each)) for each in self.assumptions(step)
        ]
        return maths.glue(maths.words("if "), *given)


def _terminal_time(step: Step) -> Expr:
    return step.target.steps if step.terminal_last else ONE
