"""Linear recurrences, forward or backward, and their closed forms in powers of one matrix."""

from dataclasses import dataclass
from functools import cache

import sympy

from showgrad.derive import build
from showgrad.derive.nodes import Contract, Node, Shift, Var, variables
from showgrad.derive.program import Program
from showgrad.derive.sizes import Expr

_STEP = sympy.Symbol("k", integer=True, nonnegative=True)
_FACTOR = sympy.Symbol("A")


@cache
def _response() -> Expr:
    """What is left of a unit input k steps later. Powers of one matrix commute, so a scalar stands for it."""
    state = sympy.Function("s")
    return sympy.rsolve(state(_STEP + 1) - _FACTOR * state(_STEP), state(_STEP), {state(0): 1})


@dataclass(frozen=True)
class LinearRecurrence:
    """`state[t] = A state[t - lag] + drive[t]`, with `start` as the state just outside the loop.

    A is `matrix`, or its transpose if `transposed`. It multiplies from the right unless `left`.
    """

    state: Var
    matrix: Node
    transposed: bool
    left: bool
    drive: Node
    start: Node
    lag: int

    def exponent(self, t: Expr, source: Expr) -> Expr:
        """The power of A with which what enters at step `source` reaches step `t`."""
        return _response().as_base_exp()[1].subs(_STEP, self.lag * (t - source))

    def sources(self, t: Expr) -> tuple[Expr, Expr]:
        """The first and last step whose drive reaches step `t`."""
        return (sympy.S.One, t) if self.lag > 0 else (t, self.state.steps)

    @property
    def start_time(self) -> Expr:
        return sympy.S.Zero if self.lag > 0 else self.state.steps + sympy.S.One


def _carry(value: Node, state: Var) -> tuple[Shift, Node, bool, bool] | None:
    """The parts of a product of the neighbouring step's state and a matrix that is the same at every step."""
    outer = value if isinstance(value, Shift) and build.is_zero(value.operands[1]) else None
    product = outer.value if outer else value
    if not isinstance(product, Contract):
        return None
    sides = list(zip(product.operands, (product.left, product.right), strict=True))
    for (carried, own), (matrix, labels) in (sides, sides[::-1]):
        shift = outer or carried
        if not isinstance(shift, Shift) or (carried if outer else shift.value) != state:
            continue
        summed = [each for each in own if each not in product.out]
        if matrix.steps is not None or matrix.ndim != 2 or len(summed) != 1 or summed[0] not in labels:
            return None
        kept = labels.replace(summed[0], "")
        if own.replace(summed[0], kept) != product.out or len(own) > 2:
            return None
        left = own.index(summed[0]) == 0 and (len(own) == 2 or product.value != carried or bool(outer))
        return shift, matrix, (labels[0] == summed[0]) == left, left
    return None


def linear_recurrence(program: Program, state: Var) -> LinearRecurrence | None:
    """The equation of `state`, if it is its neighbour times a fixed matrix plus terms free of the state."""
    value = program.definitions[state]
    expr, operands = build.expression(value)
    for operand in operands:
        if (found := _carry(operand, state)) is None or expr.diff(operand.symbol) != 1:
            continue
        shift, matrix, transposed, left = found
        drive = build.pointwise(expr.subs(operand.symbol, 0), operands, value.shape, value.steps)
        if operand.shape == state.shape and state not in program.needed_by(variables(drive)):
            return LinearRecurrence(state, matrix, transposed, left, drive, shift.operands[1], shift.lag)
    return None


def linear_recurrences(program: Program) -> list[LinearRecurrence]:
    looped = (each for each in program.definitions if each.steps is not None)
    return [found for each in looped if (found := linear_recurrence(program, each))]
