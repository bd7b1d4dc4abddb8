"""What a derivation records for its readers: each backward equation, and why it holds."""

from dataclasses import dataclass

from showgrad.derive.nodes import Node, Var
from showgrad.derive.sizes import Expr


@dataclass(frozen=True)
class Slope:
    """A scalar derivative that SymPy found, such as σ′(x) = σ(x)(1 − σ(x)).

    `function` is a named function applied to plain symbols, the first being `x`.
    """

    function: Expr
    variable: Expr
    derivative: Expr


@dataclass(frozen=True)
class Term:
    """What one forward equation, that of `user`, passes back to a value that it reads.

    `rules` names the rules in the order applied, as short phrases. The term of an output's own incoming
    gradient has no user. `lag` is that of the `Shift` around `value` (the user is at step t - lag), or 0.
    """

    user: Var | None
    value: Node
    rules: tuple[str, ...]
    slopes: tuple[Slope, ...] = ()
    lag: int = 0


@dataclass(frozen=True)
class Step:
    """A backward equation: `target`, the gradient of `target.of`, is `value`, the sum of the `terms`.

    In a recurrence, `terminal` is the value at the step where the backward pass starts, and `terminal_last`
    says whether that is t = T. `simplified` is a shorter form of `value`, where there is one, which holds
    under `assumptions`, given as sentences.
    """

    target: Var
    value: Node
    terms: tuple[Term, ...]
    terminal: Node | None = None
    terminal_last: bool = True
    simplified: Node | None = None
    assumptions: tuple[str, ...] = ()


@dataclass(frozen=True)
class Rewrite:
    """A forward equation that is differentiated and evaluated in an equal form that cannot overflow."""

    target: Var
    before: Node
    after: Node


@dataclass(frozen=True)
class ClosedForm:
    """A derivative as one expression in the model's inputs and seeds, which holds under `assumptions`."""

    value: Node
    assumptions: tuple[str, ...] = ()
