"""Equations grouped into the loops that compute them, and what comes between."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from showgrad.derive.nodes import Edge, Shift, Stack, Total, Var, variables, walk
from showgrad.derive.program import Equation
from showgrad.derive.sizes import ONE, Size
from showgrad.reports import maths
from showgrad.reports.maths import Math
from showgrad.reports.notation.names import Notation


@dataclass
class Phase:
    """A loop of `steps`, or no loop. `lag` is 1 if it must run forwards, -1 if backwards, and else 0."""

    steps: Size | None
    lag: int = 0
    equations: list[Equation] = field(default_factory=list)
    targets: set[Var] = field(default_factory=set)

    def add(self, equation: Equation) -> None:
        self.equations.append(equation)
        self.targets.add(equation.target)


def _lags(equation: Equation, *among: set[Var]) -> set[int]:
    """The lags at which an equation reads any of these variables."""
    shifts = [each for each in walk(equation.value) if isinstance(each, Shift)]
    return {each.lag for each in shifts for some in among if some.intersection(variables(each.value))}


def _continues(phase: Phase, equation: Equation, pending: set[Var]) -> bool:
    finished = [each for each in walk(equation.value) if isinstance(each, Stack | Total | Edge)]
    return bool(
        phase.steps == equation.target.steps
        and (phase.steps is None or not phase.targets.intersection(variables(*finished)))
        and -phase.lag not in _lags(equation, phase.targets, pending)
    )


def phases(equations: Sequence[Equation]) -> list[Phase]:
    found: list[Phase] = []
    pending = {each.target for each in equations}
    awaited: set[Var] = set()  # What the last loop reads from another step, and is still to come.
    queue, later = deque(equations), dict[Var, Equation]()  # What needs all of that loop's steps is `later`.
    while queue or later:
        if not (awaited and queue):
            queue.extendleft(reversed(later.values()))
            later, awaited = {}, set()
        equation = queue.popleft()
        read = set(variables(equation.value))
        is_total = awaited and equation.target.steps is None and read & (found[-1].targets | pending)
        if is_total or read & later.keys():
            later[equation.target] = equation
            continue
        if awaited and equation.target.steps is None:  # The same at every step, so it goes before the loop.
            if len(found) == 1 or found[-2].steps is not None:
                found.insert(-1, Phase(None))
            found[-2].add(equation)
        else:
            if not awaited and not (found and _continues(found[-1], equation, pending)):
                found.append(Phase(equation.target.steps))
            phase = found[-1]
            phase.lag = phase.lag or max(_lags(equation, phase.targets, pending), default=0)
            phase.add(equation)
            awaited |= pending & read
        pending.discard(equation.target)
        awaited.discard(equation.target)
    return found


def step_range(notation: Notation, steps: Size, backwards: bool = False) -> Math:
    """t = 1, ..., T"""
    ends = [notation.size(each) for each in ((steps, ONE) if backwards else (ONE, steps))]
    return maths.relation(notation.size(notation.time), "=", maths.listed([ends[0], maths.DOTS, ends[1]]))
