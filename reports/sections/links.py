"""One term of the chain rule: which equation reads a value, at which step, and with what local derivative."""

from dataclasses import dataclass, replace

import sympy

from showgrad.derive import build
from showgrad.derive.nodes import At, Edge, Node, Shift, Stack, Total, Var, variables, walk
from showgrad.derive.scalars import substitute
from showgrad.derive.sizes import ONE, Expr
from showgrad.derive.steps import Step, Term
from showgrad.reports import maths, symbols
from showgrad.reports.document import Inline
from showgrad.reports.maths import Math
from showgrad.reports.notation import matrices
from showgrad.reports.notation.axes import core, moved_from_front, unspread
from showgrad.reports.notation.forms import tidied
from showgrad.reports.notation.printer import Printer
from showgrad.reports.sections.context import Context

_WIDEST_INLINE = 50.0


@dataclass(frozen=True)
class Link:
    """`user` at step `user_time` reads `source` at step `time`. If `summed`, it does so at every step."""

    term: Term
    user: Var
    user_time: Expr | None
    source: Var
    time: Expr | None
    summed: bool = False


def source_of(step: Step) -> Var:
    assert step.target.of is not None
    return step.target.of


def time_of(context: Context, step: Step) -> Expr | None:
    """t, if the step's equation is printed for one step of a loop or a sequence."""
    per_step = step.target.steps is not None or context.one_step(step.target, step.value) is not None
    return context.notation.time if per_step else None


def link(context: Context, step: Step, term: Term, user: Var) -> Link:
    source, time, t = source_of(step), time_of(context, step), context.notation.time
    definition = context.forward.definitions[user]
    if user.steps is None:
        stacked = time is not None and context.one_step(user, definition) is not None
        return Link(term, user, t - term.lag if stacked else None, source, time)
    nodes = list(walk(definition))
    views = {
        source,
        *(each for each in nodes if context.notation.sequence(each) == source or unspread(each) == source),
    }
    readers = [each for each in nodes if each not in views and views.intersection(each.operands)]
    if source.steps is not None or (time is not None and all(isinstance(each, At) for each in readers)):
        return Link(term, user, t - term.lag, source, time)
    lags = {each.lag if isinstance(each, Shift) else 0 for each in readers}
    if lags in ({1}, {-1}):  # An initial state is read at one step alone.
        return Link(term, user, ONE if lags == {1} else user.steps, source, time)
    return Link(term, user, t if time is None else sympy.Symbol(f"{t.name}_prime"), source, time, summed=True)


def links(context: Context, step: Step) -> list[Link]:
    return [link(context, step, each, each.user) for each in step.terms if each.user is not None]


def is_loss(context: Context, var: Var | None) -> bool:
    return context.derivation.scalar and var == context.forward.outputs[0]


def _jacobian(context: Context, link: Link) -> Math:
    notation = context.notation
    return maths.partial(
        notation.variable(link.user, link.user_time), notation.variable(link.source, link.time)
    )


def chain_term(context: Context, link: Link) -> Math:
    """The term in symbols."""
    notation = context.notation
    if is_loss(context, link.user):
        notation.used.add("direct")
        return maths.scripts(maths.fenced(_jacobian(context, link)), maths.words("direct"))
    product = maths.juxtaposed([notation.gradient(link.user, link.user_time), _jacobian(context, link)])
    return context.printer.over_steps(link.user_time, link.user.steps, product) if link.summed else product


def stand_in(context: Context, bold: bool = True) -> Math:
    """The letter for any incoming gradient."""
    letter = next((each for each in ("G", "V", "U", "R") if each not in context.notation.taken), "Gamma")
    return symbols.parse(letter).math(bold)


def _one_step(link: Link) -> tuple[Node, Link]:
    """A term without the sum over steps or the move between them that its place in the loop brings."""
    value = core(tidied(link.term.value))
    if moved_from_front(value) and link.time is not None:
        value = value.value
    while isinstance(value, Total | Stack | Edge | Shift):
        if isinstance(value, Shift) and build.is_zero(value.value):  # It comes in at one end of the loop.
            link = replace(link, time=value.steps if value.lag < 0 else ONE)
            value = core(value.operands[1])
        elif link.user.steps is not None or link.user_time is not None:
            value = core(value.value)
        else:
            break
    return _unsummed(value) if link.summed else value, link


def _unsummed(value: Node) -> Node:
    """One step's share of a sum over steps that has shared factors in front of it."""
    expr, operands = build.expression(value)
    match [each for each in operands if any(var.of is not None for var in variables(each))]:
        case [carrier] if isinstance(carrier, Total):
            one_step = substitute(expr, {carrier.symbol: carrier.value.symbol})
            return build.pointwise(one_step, [carrier.value, *operands], value.shape)
    return value


def only_at_terminal(step: Step, link: Link) -> bool:
    """Whether a term of a recurrence comes in only at the step where the recurrence starts."""
    start = step.target.steps if step.terminal_last else ONE
    return step.terminal is not None and _one_step(link)[1].time == start


def _diagonal(context: Context, slope: Node, ndim: int, when: Expr | None) -> Math:
    written = context.printer.node(slope, when)
    if slope.ndim:
        context.notation.used.add("diagonal Jacobian")
        return maths.call("diag", written)
    if not ndim:
        return written
    identity = matrices.identity(context.notation)
    signed = {"1": identity, "−1": maths.negated(identity)}
    return signed.get(written.text) or maths.juxtaposed([written, identity])


def local_derivative(context: Context, link: Link) -> list[Inline]:
    """The Jacobian of a link: a diagonal where it is one, and otherwise what it does to a gradient."""
    value, link = _one_step(link)
    when = link.time if link.user_time is None else link.user_time
    jacobian = _jacobian(context, link)
    incoming = [each for each in variables(value) if each.of is not None]
    if [each.of for each in incoming] != [link.user]:
        return []
    slices = [
        each
        for each in walk(value)
        if isinstance(each, At) and context.notation.sequence(each.value) == incoming[0]
    ]
    gradient = slices[0] if slices and link.user_time is not None else incoming[0]
    expr, operands = build.expression(value)
    others = [each for each in operands if each != gradient]
    alike = gradient in operands and gradient.shape == value.shape
    if alike and not any(map(context.notation.is_gradient, others)):
        slope = build.pointwise(expr.subs(gradient.symbol, 1), others)
        written = _diagonal(context, slope, value.ndim, when)
        return [maths.relation(jacobian, "=", written)] if written.width < _WIDEST_INLINE else []
    letter = stand_in(context, bold=gradient.ndim > 0)
    scope = context.printer.scope(value, when)
    index, image = Printer(context.notation, {gradient: letter}).whole_or_entry(core(tidied(value)), scope)
    if image.width >= _WIDEST_INLINE:
        return []
    context.notation.used.add("stand-in")
    entry: list[Inline] = ["the array whose entry ", maths.commas(index), " is "] if index else []
    return [jacobian, " takes ", letter, " to ", *entry, image]
