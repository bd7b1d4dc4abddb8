"""Evidence from SymPy: each printed equation against the derivative of its step, written out in scalars.

Every element of every named value is a symbol. The gradient of an element v must then be the sum, over the
elements u whose definitions hold v, of u's gradient times `sympy.diff(u, v)`. No tensor rule takes part.
"""

import functools
from collections.abc import Iterable, Iterator

import numpy as np
import sympy

from showgrad.derive.derivation import Derivation
from showgrad.derive.nodes import Var
from showgrad.derive.sizes import ONE, ZERO, Expr, evaluate
from showgrad.derive.steps import Step
from showgrad.numeric.eager import Array
from showgrad.numeric.verification.arithmetic import Symbols, attached
from showgrad.numeric.verification.branches import branches, selections
from showgrad.numeric.verification.conditioning import inverted
from showgrad.numeric.verification.differences import PRECISE
from showgrad.numeric.verification.interpreter import Interpreter
from showgrad.numeric.verification.point import Point
from showgrad.numeric.verification.precise import PRINTED, as_printed, digits_of, step_name
from showgrad.numeric.verification.proofs import coefficients, reduces_to_zero
from showgrad.numeric.verification.sizing import cost
from showgrad.numeric.verification.verdict import Check, Mismatch, Sample

_BUDGET = 6000
"""The most operations in a forward pass that is written out in scalars."""
_LARGEST_MATRIX = 3
"""The most rows of a matrix whose inverse is written out in scalars."""
_ROUNDS = 4
"""How many layers of definitions are substituted in search of zero."""
_LARGEST = 4000
"""The most nodes in an expression that a proof is tried on."""


def _nodes(expr: Expr) -> int:
    return sum(1 for _ in zip(range(_LARGEST + 1), sympy.preorder_traversal(expr), strict=False))


class _Expansion:
    """A derivation at fixed sizes, in scalar symbols."""

    def __init__(self, derivation: Derivation, point: Point) -> None:
        program, forward = derivation.printed, derivation.forward
        self.numbers = Symbols()
        self.tolerance = 10.0 ** -min(digits_of(program), 25)
        self.gradient = dict(zip(forward.outputs, derivation.seeds, strict=True))
        self.seeds = dict(self.gradient)
        self.gradient |= {step.target.of: step.target for step in derivation.steps if step.target.of}
        # A value that passes a gradient on but has no step of its own is written out where it is used.
        active = forward.influenced_by(var for var in forward.inputs if var.name in derivation.wrt)
        inlined = active - self.gradient.keys() - set(forward.inputs)
        named = [var for var in (*program.inputs, *program.definitions) if var not in inlined]
        exact = point.interpret(program, PRECISE)
        self.symbols = {var: self._symbols(var, exact.whole(var)) for var in named}
        if derivation.scalar:
            self.symbols[derivation.seeds[0]] = np.full((1,) * derivation.seeds[0].ndim, ONE)
        self.run = Interpreter(program, self.symbols, point.binding.sizes, self.numbers)
        self.linear = {
            each for var in self.gradient.values() for each in self.symbols[var].flat if each.is_Symbol
        }
        self.definitions: dict[Expr, Expr] = {}
        self.users: dict[Expr, list[tuple[Expr, Expr]]] = {}
        for var in (each for each in named if each in forward.definitions and each.classes is None):
            values = self.run.whole(forward.definitions[var])
            for index in np.ndindex(values.shape):
                if not (symbol := self.symbols[var][index]).is_Symbol:
                    continue
                self.definitions[symbol] = attached(values[index])
                for read in values[index].free_symbols if var in self.gradient else ():
                    self.users.setdefault(read, []).append(
                        (self.symbols[self.gradient[var]][index], values[index])
                    )
        self.depth = functools.cache(self._depth)

    def _symbols(self, var: Var, values: Array) -> Array:
        if var.classes is not None:
            return values
        symbols = np.empty(values.shape, object)
        for index in np.ndindex(values.shape):
            symbols[index] = sympy.Symbol(f"s{len(self.numbers.witness)}")
            self.numbers.witness[symbols[index]] = sympy.Float(values[index], 50)
        return symbols

    def _depth(self, symbol: Expr) -> int:
        if symbol not in self.definitions:
            return 0
        return 1 + max(map(self.depth, self.definitions[symbol].free_symbols), default=0)

    def sides(self, step: Step) -> Iterator[tuple[tuple[int, ...], Expr, Expr]]:
        """Each element of a step, as printed and as SymPy differentiates it."""
        of = step.target.of or step.target
        printed = self.run.whole(step.value)
        for index in np.ndindex(printed.shape):
            symbol = self.symbols[of][index]
            own = self.symbols[self.seeds[of]][index] if of in self.seeds else ZERO
            passed = (gradient * user.diff(symbol) for gradient, user in self.users.get(symbol, ()))
            yield index, attached(printed[index]), attached(sympy.Add(own, *passed))

    def proves(self, difference: Expr) -> bool:
        return all(self._vanishes(each) for each in coefficients(difference, self.linear))

    def _vanishes(self, expr: Expr) -> bool:
        """The printed form reuses named values, so put in their definitions, the latest first."""
        for _ in range(_ROUNDS):
            if _nodes(expr) > _LARGEST:
                return False
            if reduces_to_zero(expr):
                return True
            deepest = max(map(self.depth, expr.free_symbols), default=0)
            if deepest == 0:
                return False
            expr = expr.xreplace(
                {s: self.definitions[s] for s in expr.free_symbols if self.depth(s) == deepest}
            )
        return _nodes(expr) <= _LARGEST and reduces_to_zero(expr)

    def mismatch(
        self, step: Step, index: tuple[int, ...], printed: Expr, derived: Expr, sample: int
    ) -> Mismatch | None:
        """The two sides' values at the witness, if they differ."""
        got, expected = self.numbers.evaluate(printed), self.numbers.evaluate(derived)
        if not (got.is_extended_real and expected.is_finite and expected.is_real):
            return None  # Not defined here. The other evidence says so.
        if abs(got - expected) <= self.tolerance * (abs(expected) + self.tolerance**0.5):
            return None
        error = float(abs(got - expected) / abs(expected)) if expected != 0 else np.inf
        return Mismatch(step_name(step), index, float(got), float(expected), error, sample)


def symbolic_check(derivation: Derivation, points: Iterable[tuple[Point, Sample]]) -> Check:
    """Prove each backward equation at the first point's sizes. The point decides which way branches go.

    On a kink the two sides may rightly differ, and the next point is tried.
    """
    check = Check("symbolic", PRINTED, "not run", "even the smallest sizes are too large")
    for point, sample in points:
        if sum(cost(point.model, point.binding.sizes)) > _BUDGET:
            break
        if any(evaluate(a.shape[-1], point.binding.sizes) > _LARGEST_MATRIX for a in inverted(point.model)):
            break
        expansion = _Expansion(derivation, as_printed(derivation, point))
        check = _check(derivation, expansion, sample)
        if check.status == "passed" or not expansion.numbers.on_kink:
            break
    return check


def _check(derivation: Derivation, expansion: _Expansion, sample: Sample) -> Check:
    unproved, wrong = [], {}
    for step in derivation.steps:
        proved = True
        for index, printed, derived in expansion.sides(step):
            if proved and expansion.proves(printed - derived):
                continue
            proved = False
            if found := expansion.mismatch(step, index, printed, derived, sample.number):
                wrong[derivation.numbers[step.target]] = found
                break
        if not proved:
            unproved.append(derivation.numbers[step.target])
    if wrong:
        finding = f"SymPy's derivative differs from {_equations(list(wrong))}"
        return Check("symbolic", PRINTED, "failed", finding, mismatches=tuple(wrong.values()))
    count = len(derivation.steps) - len(unproved)
    findings = []
    if count or not unproved:
        where = f" ({sample.size_text()})" if sample.size_text() else ""
        ways = (
            ", on the branches that one sample takes"
            if branches(derivation.model) or selections(derivation.model)
            else ""
        )
        findings.append(f"{count} of {len(derivation.steps)} proved at these sizes{where}{ways}")
    if unproved:
        findings.append(f"{_equations(unproved)} did not reduce to zero, but held at a random point")
    return Check("symbolic", PRINTED, "passed", "; ".join(findings))


def _equations(numbers: list[int]) -> str:
    return f"equation{'s' * (len(numbers) > 1)} {', '.join(f'({each})' for each in numbers)}"
