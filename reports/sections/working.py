"""The working that a full report adds: scalar derivatives step by step, and tensor rules in indices."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import sympy

from showgrad.derive import scalars
from showgrad.derive.nodes import Contract, Reduce, Softmax
from showgrad.derive.readable import textbook_slope
from showgrad.derive.sizes import Expr
from showgrad.derive.steps import Step
from showgrad.reports import definitions, maths
from showgrad.reports.document import Block, Display, Equation, Inline, Section, Strong, equation, paragraph
from showgrad.reports.expressions import Expressions, expression, indicator
from showgrad.reports.maths import Math, atom
from showgrad.reports.sections import forward
from showgrad.reports.sections.context import Context


def in_entries(context: Context, steps: Sequence[Step]) -> Iterator[Block]:
    """The steps again, one entry at a time."""
    equations = [context.equation(each.target, each.value, entries=True) for each in steps]
    plain = [context.equation(each.target, each.value) for each in steps]
    if new := [
        each
        for each, old in zip(equations, plain, strict=True)
        if old.rights[0].text not in each.rights[0].text
    ]:
        yield from (paragraph("Entry by entry,"), Display(new))


def _distinct(forms: Sequence[Math]) -> list[Math]:
    return list({each.text: each for each in forms}.values())


def _quotient_rule(body: Expr, x: Expr, show: Expressions) -> Math:
    top, bottom = body.as_numer_denom() if body.has(sympy.sinh) else sympy.fraction(body)

    def times(left: Expr, right: Expr) -> Math:
        if left == right:
            return show(left * right)
        factors = [maths.tight(show(each), maths.Level.PRODUCT) for each in (left, right)]
        return maths.infix("·", factors, maths.Level.PRODUCT)

    numerator = maths.added([(False, times(top.diff(x), bottom)), (True, times(top, bottom.diff(x)))])
    return maths.fraction(numerator, maths.power(show(bottom), atom("2")))


def _scalar_function(function: Any, show: Expressions) -> Iterator[Block]:
    if function is sympy.tanh:
        arguments = [sympy.Symbol("x", real=True)]
        body = sympy.sinh(arguments[0]) / sympy.cosh(arguments[0])
    else:
        arguments = definitions.arguments(function)
        body = function.definition(*arguments)
    x, applied = arguments[0], function(*arguments)
    forms = [show(body.diff(x)), show(textbook_slope(applied, x))]
    if sympy.fraction(body)[1].has(x):
        rule = "By the quotient rule,"
        forms.insert(0, _quotient_rule(body, x, show))
    elif isinstance(body, scalars.Where):
        rule = "Each case is differentiated on its own. At a kink, the case that holds there gives the value:"
    else:
        rule = (
            "By the product rule,"
            if sum(each.has(x) for each in sympy.Mul.make_args(body)) > 1
            else "By the chain rule,"
        )
    named = (
        show(applied) if isinstance(body, scalars.Where) else maths.relation(show(applied), "=", show(body))
    )
    yield paragraph(Strong("Derivative of "), named, Strong("."), f" {rule}")
    derivative = maths.juxtaposed([maths.partial(maths.NOTHING, show(x)), show(applied)])
    yield Display([Equation(derivative, _distinct(forms))])


_X_I, _X_J, _P_I, _P_J, _G_I, _G_J, _TOTAL, _REST = sympy.symbols(
    "x_i x_j p_i p_j g_i g_j S R", positive=True
)


@cache
def _softmax_slope(log: bool, x: Expr) -> tuple[Expr, Expr]:
    """Entry i differentiated by one input, as SymPy finds it and then in probabilities.

    The exponentials of all inputs but the i-th and j-th are one symbol.
    """
    whole = sympy.exp(_X_I) + sympy.exp(_X_J) + _REST
    entry = _X_I - sympy.log(whole) if log else sympy.exp(_X_I) / whole
    raw = entry.diff(x).subs(whole, _TOTAL)
    slope = sympy.factor(raw.subs({sympy.exp(_X_I): _P_I * _TOTAL, sympy.exp(_X_J): _P_J * _TOTAL}))
    sign, factors = slope.as_coeff_mul()
    if sign == -1 and any(each.is_Add for each in factors):  # -p (p - 1) is p (1 - p).
        slope = sympy.Mul(*(-each if each.is_Add else each for each in factors))
    return raw, slope


def _softmax_parts(log: bool) -> tuple[Expr, Expr]:
    """The part of the Jacobian that every entry has, and the part that its diagonal has besides."""
    everywhere = _softmax_slope(log, _X_J)[1]
    return everywhere, sympy.expand(_softmax_slope(log, _X_I)[1] - everywhere.subs(_P_J, _P_I))


def _softmax_entry(log: bool) -> Math:
    return maths.call("log", expression(_P_I)) if log else expression(_P_I)


def softmax_jacobian(context: Context, log: bool) -> list[Inline]:
    """The Jacobian of the softmax or of its logarithm, in one formula."""
    context.notation.used.add("indicator")
    everywhere, diagonal = _softmax_parts(log)
    same = indicator(maths.relation(atom("i"), "=", atom("j")))
    first = same if diagonal == 1 else maths.juxtaposed([expression(diagonal), same])
    jacobian = maths.added([(False, first), (True, expression(-everywhere))])
    named = maths.relation(atom(r"\mathbf{p}", "p"), "=", maths.call("softmax", atom(r"\mathbf{x}", "x")))
    return [
        maths.relation(maths.partial(_softmax_entry(log), expression(_X_J)), "=", jacobian),
        " for ",
        named,
    ]


def _softmax(log: bool) -> Iterator[Block]:
    show, name = expression, _softmax_entry(log)
    total = maths.over("Σ", atom("k"), show(sympy.exp(sympy.Symbol("x_k"))))
    yield paragraph(
        Strong(f"Jacobian of the {'log-' * log}softmax."),
        *(" Write ", maths.relation(show(_P_I), "=", show(sympy.exp(_X_I) / _TOTAL))),
        *(" with ", maths.relation(show(_TOTAL), "=", total)),
        ". Every input is in the sum, but only one is in the numerator, so there are two cases:",
    )
    notes = {_X_I: None, _X_J: maths.relation(atom("j"), "≠", atom("i"))}
    yield Display(
        [
            Equation(maths.partial(name, show(x)), [*map(show, _softmax_slope(log, x))], note=note)
            for x, note in notes.items()
        ]
    )
    everywhere, diagonal = _softmax_parts(log)
    outside, inside = (-everywhere * _G_I).as_independent(_P_I, _G_I)
    summed = maths.juxtaposed([show(outside), maths.over("Σ", atom("i"), show(inside))])
    chain = maths.over("Σ", atom("i"), maths.juxtaposed([show(_G_I), maths.partial(name, show(_X_J))]))
    yield paragraph("If ", show(_G_I), " is the gradient of ", name, ", then that of ", show(_X_J), " is")
    yield equation(chain, maths.added([(False, show(diagonal.subs(_P_I, _P_J) * _G_J)), (True, summed)]))


def _contraction(node: Contract, loss: Math) -> Iterator[Block]:
    def entry(name: str, labels: str) -> Expr:
        indices = tuple(sympy.Symbol(each, integer=True) for each in labels)
        return sympy.IndexedBase(name)[indices] if labels else sympy.Symbol(name)

    def summed(labels: str, kept: str, *factors: Math) -> Math:
        over, body = [atom(each) for each in labels if each not in kept], maths.juxtaposed(factors)
        return maths.over("Σ", maths.commas(over), body) if over else body

    product, result = entry("A", node.left) * entry("B", node.right), expression(entry("C", node.out))
    definition = maths.relation(result, "=", summed(node.left, node.out, expression(product)))
    yield paragraph(
        Strong("The product "),
        definition,
        Strong("."),
        " It holds an entry of either factor at most once, so",
    )
    rows, incoming = [], maths.partial(loss, result)
    for name, labels in (("A", node.left), ("B", node.right)):
        factor = entry(name, labels)
        slopes = maths.partial(result, expression(factor)), expression(product.diff(factor))
        forms = [summed(node.out, labels, incoming, each) for each in slopes]
        rows.append(Equation(maths.partial(loss, expression(factor)), forms))
    yield Display(rows)


def section(context: Context) -> list[Section]:
    """A derivation of each rule that the model needs, if there is any."""
    nodes = context.notation.nodes
    used = [type(each) for each in forward.applications(nodes)]
    functions = [*forward.defined_functions(context), *[sympy.tanh] * (sympy.tanh in used)]
    show = Expressions(taken=context.notation.taken)
    blocks = [block for each in functions for block in _scalar_function(each, show)]
    logs = {each.log for each in nodes if isinstance(each, Softmax)}
    logs |= {True for each in nodes if isinstance(each, Reduce) and each.op == "logsumexp"}
    blocks += [block for log in sorted(logs | ({False} if logs else set())) for block in _softmax(log)]
    products = {(each.left, each.right, each.out): each for each in nodes if isinstance(each, Contract)}
    blocks += [block for each in products.values() for block in _contraction(each, context.notation.loss)]
    return [Section("Local derivatives", blocks)] if blocks else []
