"""The working that a full report adds: scalar derivatives step by step, and tensor rules in indices."""

from collections.abc import Iterator, Sequence
from typing import Any

import sympy

from showgrad.derive import scalars
from showgrad.derive.nodes import Contract, Reduce, Softmax
from showgrad.derive.sizes import Expr
from showgrad.derive.steps import Step
from showgrad.reports import definitions, forward, maths
from showgrad.reports.context import Context
from showgrad.reports.document import Block, Display, Equation, Inline, Section, Strong, paragraph
from showgrad.reports.expressions import Expressions, Leaf
from showgrad.reports.maths import Math, atom


def in_entries(context: Context, steps: Sequence[Step]) -> Iterator[Block]:
    """The steps again, one entry at a time."""
    equations = [context.equation(each.target, each.value, entries=True) for each in steps]
    plain = [context.equation(each.target, each.value) for each in steps]
    if new := [each for each, old in zip(equations, plain, strict=True) if each != old]:
        yield from (paragraph("Entry by entry,"), Display(new))


def _distinct(forms: Sequence[Math]) -> list[Math]:
    return list({each.text: each for each in forms}.values())


def _quotient_rule(body: Expr, x: Expr, show: Expressions) -> Math:
    top, bottom = body.as_numer_denom() if body.has(sympy.sinh) else sympy.fraction(body)

    def times(left: Expr, right: Expr) -> Math:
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
    forms = [show(body.diff(x)), show(applied.diff(x))]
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
    yield paragraph(
        Strong("Derivative of "), maths.relation(show(applied), "=", show(body)), Strong("."), f" {rule}"
    )
    derivative = maths.juxtaposed([maths.partial(maths.NOTHING, show(x)), show(applied)])
    yield Display([Equation(derivative, _distinct(forms))])


def _softmax(log: bool) -> Iterator[Block]:
    """SymPy differentiates an entry with respect to its own input and another; the rest is one symbol."""
    x_i, x_j, p_i, p_j, total, rest = sympy.symbols("x_i x_j p_i p_j S R", positive=True)
    show = Expressions({each: Leaf(Expressions()(each)) for each in (p_i, p_j, x_i, x_j, total)})
    whole = sympy.exp(x_i) + sympy.exp(x_j) + rest
    probability = sympy.exp(x_i) / whole
    name = maths.call("log", show(p_i)) if log else show(p_i)
    definition = maths.relation(
        show(total), "=", maths.over("Σ", atom("k"), show(sympy.exp(sympy.Symbol("x_k"))))
    )
    yield paragraph(
        Strong(f"Jacobian of the {'log-' * log}softmax."),
        " Write ",
        maths.relation(show(p_i), "=", show(sympy.exp(x_i) / total)),
        " with ",
        definition,
        ". Every input is in the sum, but only one is in the numerator, so there are two cases:",
    )
    rows, slopes = [], []
    for x in (x_i, x_j):
        raw = (x_i - sympy.log(whole) if log else probability).diff(x).subs(whole, total)
        slope = sympy.factor(raw.subs({sympy.exp(x_i): p_i * total, sympy.exp(x_j): p_j * total}))
        slopes.append(slope)
        note = maths.relation(atom("j"), "≠", atom("i")) if x == x_j else None
        rows.append(
            Equation(
                maths.partial(name, show(x)), _distinct([show(raw), show(_positive_first(slope))]), note=note
            )
        )
    yield Display(rows)
    g_i, g_j = sympy.symbols("g_i g_j")
    show = Expressions({each: Leaf(Expressions()(each)) for each in (p_j, p_i, g_j, g_i)})
    extra = sympy.expand(slopes[0] - slopes[1].subs(p_j, p_i)).subs(p_i, p_j)
    outside, inside = (-slopes[1] * g_i).as_independent(p_i, g_i)
    summed = maths.juxtaposed([show(outside), maths.over("Σ", atom("i"), show(inside))])
    chain = maths.over("Σ", atom("i"), maths.juxtaposed([show(g_i), maths.partial(name, show(x_j))]))
    yield paragraph(
        "With ", show(g_i), " the gradient of ", name, ", the gradient of ", show(x_j), " is therefore"
    )
    yield Display([Equation(chain, [maths.added([(False, show(extra * g_j)), (True, summed)])])])


def _positive_first(product: Expr) -> Expr:
    """-p (p - 1) as p (1 - p)."""
    sign, factors = product.as_coeff_mul()
    if sign == -1 and (bracket := next((each for each in factors if each.is_Add), None)) is not None:
        return sympy.Mul(*(-each if each == bracket else each for each in factors))
    return product


def _contraction(node: Contract) -> Iterator[Block]:
    a, b, c, g = (sympy.IndexedBase(each) for each in "ABCG")
    show = Expressions()

    def entry(base: Any, labels: str) -> Expr:
        return (
            base[tuple(sympy.Symbol(each, integer=True) for each in labels)]
            if labels
            else sympy.Symbol(base.name)
        )

    def summed(labels: str, kept: str, body: Expr) -> Math:
        over = [atom(each) for each in labels if each not in kept]
        return maths.over("Σ", maths.commas(over), show(body)) if over else show(body)

    product, result = entry(a, node.left) * entry(b, node.right), entry(c, node.out)
    definition = maths.relation(show(result), "=", summed(node.left, node.out, product))
    text: list[Inline] = [". Only one of its terms holds a given entry of either factor. With "]
    yield paragraph(
        Strong("The product "),
        definition,
        *text,
        show(entry(g, node.out)),
        " the gradient of ",
        show(result),
        ",",
    )
    rows = []
    for base, labels in ((a, node.left), (b, node.right)):
        slope, factor = product.diff(entry(base, labels)), show(entry(base, labels))
        gradient = maths.relation(
            maths.glue(
                maths.words("so "),
                factor,
                maths.words(" gets "),
                summed(node.out, labels, entry(g, node.out) * slope),
            ),
            "=",
        )
        rows.append(Equation(maths.partial(show(result), factor), [show(slope)], note=gradient))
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
    blocks += [block for each in products.values() for block in _contraction(each)]
    return [Section("Local derivatives", blocks)] if blocks else []
