"""The derivation itself: for each gradient, the chain rule, the local derivatives and the result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import sympy

from showgrad.derive import build
from showgrad.derive.nodes import At, Edge, Node, Shift, Stack, Total, Var, variables, walk
from showgrad.derive.sizes import ONE, Expr
from showgrad.derive.steps import Slope, Step, Term
from showgrad.reports import maths, symbols, working
from showgrad.reports.axes import core
from showgrad.reports.context import Context
from showgrad.reports.document import (
    Block,
    Display,
    Equation,
    Inline,
    Items,
    Paragraph,
    Ref,
    Section,
    Strong,
    Text,
    paragraph,
    series,
)
from showgrad.reports.maths import Math, atom
from showgrad.reports.printer import Printer

_WIDEST_INLINE = 24.0


@dataclass(frozen=True)
class _Link:
    """A term of the chain rule: `user` at step `user_time` reads `source` at step `time`."""

    term: Term
    user: Var
    user_time: Expr | None
    source: Var
    time: Expr | None
    summed: bool


def _source(step: Step) -> Var:
    assert step.target.of is not None
    return step.target.of


def _link(context: Context, step: Step, term: Term, user: Var) -> _Link:
    source, t = _source(step), context.notation.time
    per_step = source.steps is not None or isinstance(step.value, Stack)
    definition = context.forward.definitions[user]
    if user.steps is None:
        stacked = per_step and isinstance(definition, Stack)
        return _Link(term, user, t - term.lag if stacked else None, source, t if per_step else None, False)
    nodes = list(walk(definition))
    readers = [each for each in nodes if source in each.operands]
    if source.steps is not None or (per_step and all(isinstance(each, At) for each in readers)):
        return _Link(term, user, t - term.lag, source, t, False)
    if readers and all(isinstance(each, Shift) and each.lag == readers[0].lag for each in readers):  # type: ignore[attr-defined]
        return _Link(term, user, ONE if readers[0].lag > 0 else user.steps, source, None, False)  # type: ignore[attr-defined]
    return _Link(
        term, user, sympy.Symbol(f"{t.name}_prime") if per_step else t, source, t if per_step else None, True
    )


def _jacobian(context: Context, link: _Link) -> Math:
    notation = context.notation
    return maths.partial(
        notation.variable(link.user, link.user_time), notation.variable(link.source, link.time)
    )


def _is_loss(context: Context, var: Var | None) -> bool:
    return context.derivation.scalar and var == context.forward.outputs[0]


def _chain_rule(context: Context, step: Step) -> Math | None:
    """The chain rule in symbols, unless it would only repeat the left side."""
    notation = context.notation
    if all(each.user is None or _is_loss(context, each.user) for each in step.terms):
        return None
    terms = []
    for term in step.terms:
        if term.user is None:
            terms.append(context.printer.node(term.value))
            continue
        link = _link(context, step, term, term.user)
        if _is_loss(context, term.user):
            notation.used.add("direct")
            terms.append(maths.scripts(maths.fenced(_jacobian(context, link)), maths.words("direct")))
            continue
        product = maths.juxtaposed([notation.gradient(link.user, link.user_time), _jacobian(context, link)])
        if link.summed:
            start = maths.relation(notation.size(link.user_time), "=", atom("1"))
            product = maths.over("Σ", start, product, notation.size(link.user.steps))
        terms.append(product)
    return maths.added([(False, each) for each in terms])


def _local_derivative(context: Context, link: _Link) -> list[Inline]:
    """The Jacobian of one link: a diagonal where it is one, and otherwise what it does to a gradient."""
    value = core(link.term.value)
    while isinstance(value, Total | Stack | Edge | Shift):
        value = core(value.value)
    incoming = [each for each in variables(value) if each.of is not None]
    if len(incoming) != 1 or incoming[0].of != link.user:
        return []
    gradient: Node = next(
        (each for each in walk(value) if isinstance(each, At) and each.value == incoming[0]), incoming[0]
    )
    when = link.user_time if link.user_time is not None else link.time
    jacobian = _jacobian(context, link)
    expr, operands = build.expression(value)
    others = [each for each in operands if each != gradient]
    if (
        gradient in operands
        and gradient.shape == value.shape
        and not any(map(context.notation.is_gradient, others))
    ):
        slope = build.pointwise(expr.subs(gradient.symbol, 1), others)
        written = context.printer.node(slope, when)
        if slope.ndim:
            context.notation.used.add("jacobian diag")
            written = maths.call("diag", written)
        elif value.ndim:
            identity = atom(r"\mathbf{I}", "I")
            written = {"1": identity, "−1": maths.negated(identity)}.get(written.text) or maths.juxtaposed(
                [written, identity]
            )
        return [maths.relation(jacobian, "=", written)] if written.width < _WIDEST_INLINE else []
    letter = symbols.parse(
        next((each for each in ("G", "V", "U") if each not in context.notation.taken), "Gamma")
    )
    stand_in = letter.math(bold=gradient.ndim > 0)
    image = Printer(context.notation, {gradient: stand_in}).node(value, when)
    return [jacobian, " takes ", stand_in, " to ", image] if image.width < _WIDEST_INLINE else []


def slope(context: Context, each: Slope) -> Math:
    """A scalar derivative, as in σ′(x) = σ(x)(1 − σ(x))."""
    show = context.notation.expressions()
    function = show(each.function)
    if each.function.args == (each.variable,) and function.text.startswith(
        name := show.name(each.function.func).text
    ):
        primed = maths.glue(show.name(each.function.func), atom("'", "′", 0.3))
        left = maths.call(primed, show(each.variable)) if name else function
    else:
        left = maths.juxtaposed([maths.partial(maths.NOTHING, show(each.variable)), function])
    return maths.relation(left, "=", show(each.derivative))


def _reason(context: Context, links: Sequence[_Link], cite: bool) -> Text:
    """One item: the equation that is passed through, its local derivatives, and the rules that gave them."""
    rules = list(dict.fromkeys(rule for link in links for rule in link.term.rules))
    slopes = dict.fromkeys(slope(context, each) for link in links for each in link.term.slopes)
    locals_: list[Inline | list[Inline]] = [
        each for link in links if (each := _local_derivative(context, link))
    ]
    text: list[Inline] = ["Through ", Ref(links[0].user)] if cite else ["From ", Ref(links[0].user)]
    text += [", ", *series(locals_)] if locals_ else []
    text += [", since ", *series(list(slopes))] if slopes else []
    return [*text, f" ({'; '.join(rules)})." if rules else "."]


def _reasons(context: Context, steps: Sequence[Step]) -> list[Text]:
    items: list[Text] = []
    for step in steps:
        for term in step.terms:
            if term.user is not None:
                items.append(_reason(context, [_link(context, step, term, term.user)], True))
    return items


def _uses(context: Context, steps: Sequence[Step]) -> list[Inline]:
    """Where the values are read, and so which earlier gradients come in."""
    terms, many = steps[0].terms, len(steps) > 1
    places: list[Inline | list[Inline]] = []
    for lag, wording in ((0, ""), (-1, " at the next step"), (1, " at the step before")):
        if users := list(
            dict.fromkeys(each.user for each in terms if each.user is not None and each.lag == lag)
        ):
            places.append(["by ", *series([Ref(each) for each in users]), wording])
    text: list[Inline] = ["They are " if many else "It is "]
    if any(each.user is None for each in terms):
        text.append("a result of the model" + (", and is also " if places else ""))
    text += ["read ", *series(places, ", and ")] if places else []
    links = [_link(context, steps[0], each, each.user) for each in terms if each.user is not None]
    if any(each.summed for each in links):
        text.append(" at every step, so the contributions of all steps add")
    elif len(terms) > 1:
        text.append(", so these contributions add")
    read = dict.fromkeys(var for step in steps for var in variables(step.value) if var.role == "gradient")
    known = sorted(
        (each for each in read if each in context.derivation.numbers),
        key=context.derivation.numbers.__getitem__,
    )
    if known:
        text += [
            ". The gradient that comes in is " if len(known) == 1 else ". The gradients that come in are "
        ]
        text += series([Ref(each) for each in known])
    return [*text, "."]


def _equations(context: Context, step: Step) -> Iterator[Equation]:
    result = replace(
        context.equation(step.target, step.value), key=step.target, number=context.number(step.target)
    )
    chain = _chain_rule(context, step)
    left = context.notation.variable(
        step.target,
        context.notation.time if step.target.steps is not None or isinstance(step.value, Stack) else None,
    )
    if chain is None:
        yield result
    elif left == result.left:
        yield replace(result, rights=[chain, *result.rights])
    else:
        yield from (Equation(left, [chain]), result)


def _afterword(context: Context, step: Step) -> Iterator[Block]:
    if terminal := context.terminal(step):
        at = maths.relation(
            context.notation.size(context.notation.time),
            "=",
            context.notation.size(context.terminal_time(step)),
        )
        yield paragraph(
            "At ",
            at,
            f" there is no {'later' if step.terminal_last else 'earlier'} step, so the recurrence starts "
            f"from",
        )
        yield Display([terminal])
    if step.simplified is not None:
        reasons = " and ".join(each.rstrip(".") for each in step.assumptions)
        yield paragraph(
            f"Given that {reasons}, " if reasons else "Collecting terms, ", Ref(step.target), " becomes"
        )
        yield Display([context.equation(step.target, step.simplified)])


def _group(context: Context, steps: Sequence[Step]) -> Iterator[Block]:
    names = series([context.symbol(_source(each)) for each in steps])
    yield Paragraph(
        [
            Strong("Gradients of " if len(steps) > 1 else "Gradient of "),
            *names,
            Strong("."),
            " ",
            *_uses(context, steps),
        ]
    )
    if reasons := _reasons(context, steps):
        yield Items(reasons)
    yield Display([each for step in steps for each in _equations(context, step)])
    for step in steps:
        yield from _afterword(context, step)
    if context.style.detail == "full":
        yield from working.in_entries(context, steps)


def _introduction(context: Context) -> Iterator[Block]:
    derivation, notation = context.derivation, context.notation
    if derivation.scalar:
        text: list[Inline] = ["The result ", notation.loss, " is a scalar, and we work back from it."]
    else:
        seeds = series([notation.variable(each) for each in derivation.seeds])
        results = series([context.symbol(each) for each in context.forward.outputs])
        given = " is given." if len(derivation.seeds) == 1 else " are given."
        text = [
            "Let ",
            notation.loss,
            " be any scalar loss computed from ",
            *results,
            ", so that ",
            *seeds,
            given,
        ]
    text.append(" Each gradient has the shape of its variable.")
    if notation.style.notation == "bar":
        plain = symbols.parse("v")
        text += [
            " A bar marks a gradient: ",
            maths.relation(plain.accented("bar").math(), "=", maths.partial(notation.loss, plain.math())),
            ".",
        ]
    elif preactivation := next(
        (each.target for each in context.forward.equations if each.target.role == "preactivation"), None
    ):
        when = None if preactivation.steps is None else notation.time
        short = maths.relation(
            notation.gradient(preactivation, when),
            "=",
            maths.partial(notation.loss, notation.variable(preactivation, when)),
        )
        text += [" The gradient of a pre-activation has a short name, as in ", short, "."]
    text.append(
        " By the chain rule, a value's gradient has one term for each equation that reads the value: the "
        "gradient"
        " of that equation's left side, multiplied into its local derivative and summed over its entries."
    )
    if "jacobian diag" in notation.used:
        text += [
            " Where each entry depends only on the entry in the same place, the local derivative is "
            "diagonal, and is written ",
            maths.operator("diag"),
            ".",
        ]
    if "direct" in notation.used:
        text.append(" A term marked “direct” does not pass through any other equation.")
    yield Paragraph(text)


def section(context: Context) -> Section:
    def kind(step: Step) -> object:
        """Inputs that the same equations read in the same way are derived together."""
        if _source(step) not in context.forward.inputs or step.simplified is not None or len(step.terms) != 1:
            return step.target
        term = step.terms[0]
        return term.user, term.lag, term.user is not None and _link(context, step, term, term.user).summed

    steps = [
        block
        for _, group in groupby(context.derivation.steps, kind)
        for block in _group(context, list(group))
    ]
    return Section("Backward pass", [*_introduction(context), *steps])
