"""The derivation itself: for each gradient, the local derivatives, the chain rule and the result."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from showgrad.derive import scalars
from showgrad.derive.nodes import Softmax, variables, walk
from showgrad.derive.steps import Slope, Step
from showgrad.reports import maths, symbols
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
from showgrad.reports.sections import forward, links, working
from showgrad.reports.sections.context import Context
from showgrad.reports.sections.links import Link, is_loss, source_of

_MINOR = {
    *("sum rule", "copy", "reshape", "constant factor", "sum over steps"),
    *("carried from the next step", "shared by all steps", "one step of a sequence", "initial state"),
}
"""Rules that go without saying, or that the text around them states. They are named if no other is."""


def groups(context: Context) -> list[list[Step]]:
    """The steps in order. Inputs that one equation reads in the same way are derived together."""

    def kind(step: Step) -> object:
        found = links.links(context, step)
        alone = source_of(step) not in context.forward.inputs or step.simplified is not None
        return step.target if alone or len(step.terms) != 1 or not found else (found[0].user, found[0].summed)

    return [list(group) for _, group in groupby(context.derivation.steps, kind)]


def _slope(context: Context, each: Slope) -> Math:
    """A scalar derivative, as in σ′(x) = σ(x)(1 − σ(x))."""
    show = context.notation.expressions()
    function, name = show(each.function), show.name(each.function.func)
    if each.function.args == (each.variable,) and function.text.startswith(name.text):
        left = maths.call(maths.scripts(name, above=symbols.PRIME), show(each.variable))
    else:
        left = maths.juxtaposed([maths.partial(maths.NOTHING, show(each.variable)), function])
    sign = scalars.sign(each.variable)
    is_sign = each.derivative == scalars.sign.definition(each.variable)
    return maths.relation(left, "=", show(sign if is_sign else each.derivative))


def _facts(context: Context, link: Link) -> list[Inline | list[Inline]]:
    """The scalar derivatives and softmax Jacobians that a term rests on."""
    nodes = list(walk(context.forward.definitions[link.user]))
    clamps = any(isinstance(each, scalars.clamp) for each in forward.applications(nodes))
    slopes = [each for each in link.term.slopes if clamps or not isinstance(each.function, scalars.clamp)]
    softmaxes = [each for each in nodes if isinstance(each, Softmax)]
    logs = sorted({each.log for each in softmaxes if link.source in variables(each)})
    return [
        *(_slope(context, each) for each in slopes),
        *(working.softmax_jacobian(context, each) for each in logs),
    ]


def _reason(context: Context, link: Link, alone: bool) -> Text:
    """The equation that a term comes through, the rules that apply there, and its local derivative."""
    # A rule that is named by its formula, such as "softmax(x) = ...", goes by the function's name.
    names = [each.partition("(")[0] if "=" in each else each for each in link.term.rules]
    rules = "; ".join(dict.fromkeys([each for each in names if each not in _MINOR] or names))
    if not is_loss(context, link.user):
        local = links.local_derivative(context, link) or ["the local derivative is written out in the result"]
    elif alone:
        local = ["differentiate it with respect to ", context.symbol(link.source)]
    else:
        local = ["this gives ", links.chain_term(context, link)]
    facts = _facts(context, link)
    using = [", using ", *series(facts)] if facts else []
    return ["Through ", Ref(link.user), f", {rules}: " if rules else ", ", *local, *using, "."]


def _when(link: Link) -> str:
    if link.summed:
        return " at every step"
    lag = link.term.lag if link.user.steps is not None else 0
    return {0: "", -1: " at the next step", 1: " at the step before"}[lag]


def _uses(context: Context, steps: Sequence[Step]) -> list[Inline]:
    """Where the values are read, and so which gradients come in."""
    if not steps[0].terms:
        return ["No result passes a gradient back to it."]
    found, numbers = links.links(context, steps[0]), context.derivation.numbers
    places: list[Inline | list[Inline]] = []
    for wording, alike in groupby(sorted(found, key=_when), _when):
        users = sorted({each.user for each in alike}, key=numbers.__getitem__)
        places.append(["in ", *series([Ref(each) for each in users]), wording])
    text: list[Inline] = ["They are " if len(steps) > 1 else "It is "]
    if len(found) < len(steps[0].terms):
        text.append("a result of the model" + (", and is also " if places else ""))
    text += ["used ", *series(places, ", and ")] if places else []
    if any(each.summed for each in found):
        text.append(", so the contributions of all steps add")
    elif len(steps[0].terms) > 1:
        text.append(", so these contributions add")
    read = {var for step in steps for var in variables(step.value) if var.role == "gradient"}
    if known := sorted(read & numbers.keys(), key=numbers.__getitem__):
        text += [". The incoming gradient is " if len(known) == 1 else ". The incoming gradients are "]
        text += series([Ref(each) for each in known])
    return [*text, "."]


def _chain_rule(context: Context, step: Step) -> Math | None:
    """The chain rule in symbols, unless it would only repeat the left side."""
    if all(each.user is None or is_loss(context, each.user) for each in step.terms):
        return None
    terms = []
    for each in step.terms:
        if each.user is None:
            terms.append(context.printer.node(each.value))
        elif not links.only_at_terminal(step, link := links.link(context, step, each, each.user)):
            terms.append(links.chain_term(context, link))
    return maths.added([(False, each) for each in terms])


def _equations(context: Context, step: Step) -> Iterator[Equation]:
    result = context.equation(step.target, step.value)
    result = replace(result, key=step.target, number=context.number(step.target))
    chain = _chain_rule(context, step)
    left = context.notation.variable(step.target, links.time_of(context, step))
    if chain is None:
        yield result
    elif left == result.left:
        yield replace(result, rights=[chain, *result.rights])
    else:
        yield from (Equation(left, [chain]), result)


def _afterword(context: Context, step: Step) -> Iterator[Block]:
    if terminal := context.terminal(step):
        missing = "later" if step.terminal_last else "earlier"
        yield paragraph("At ", context.at_terminal(step), f" there is no {missing} step, which leaves")
        yield Display([terminal])
    if step.simplified is not None:
        opening = ["Since ", *context.assumptions(step), ", "] if step.assumptions else ["Collecting terms, "]
        yield paragraph(*opening, Ref(step.target), " becomes")
        yield Display([context.equation(step.target, step.simplified)])


def _group(context: Context, steps: Sequence[Step]) -> Iterator[Block]:
    names = series([context.symbol(source_of(each)) for each in steps])
    heading = [Strong("Gradients of " if len(steps) > 1 else "Gradient of "), *names, Strong(".")]
    yield Paragraph([*heading, " ", *_uses(context, steps)])
    reasons = [
        _reason(context, each, len(step.terms) == 1) for step in steps for each in links.links(context, step)
    ]
    if reasons:
        yield Items(reasons)
    yield Display([each for step in steps for each in _equations(context, step)])
    if context.style.detail == "full":
        yield from working.in_entries(context, steps)
    for step in steps:
        yield from _afterword(context, step)


def _setting(context: Context) -> Iterator[Inline]:
    derivation, notation = context.derivation, context.notation
    if derivation.scalar:
        yield from ("The result ", notation.loss, " is a scalar, and we work back from it.")
    else:
        results = series([context.symbol(each) for each in context.forward.outputs])
        seeds = series([notation.variable(each) for each in derivation.seeds])
        yield from ("Let ", notation.loss, " be any scalar loss computed from ", *results)
        yield from (", so that ", *seeds)
        yield " is given." if len(derivation.seeds) == 1 else " are given."
    yield " Each gradient has the shape of its variable."
    preactivations = [source_of(each) for each in derivation.steps if source_of(each).role == "preactivation"]
    if notation.style.notation == "bar":
        plain = symbols.parse("v")
        example = maths.relation(
            plain.accented("bar").math(), "=", maths.partial(notation.loss, plain.math())
        )
        yield from (" A bar marks a gradient: ", example, ".")
    elif preactivations:
        var = preactivations[-1]
        when = None if var.steps is None else notation.time
        long_form = maths.partial(notation.loss, notation.variable(var, when))
        example = maths.relation(notation.gradient(var, when), "=", long_form)
        yield from (" The gradient of a pre-activation has a short name, as in ", example, ".")


def _method(context: Context) -> Iterator[Inline]:
    used = context.notation.used
    yield (
        "By the chain rule, a value’s gradient has one term for each equation that uses the value: the "
        "gradient of that equation’s left side times its local derivative, summed over the left side’s "
        "entries."
    )
    if "diagonal Jacobian" in used:
        diagonal = maths.call("diag", atom(r"\cdot", "·"))
        yield from (" An entrywise operation has a diagonal local derivative, written ", diagonal, ".")
    if "stand-in" in used:
        yield " In general a local derivative is best given by what it does to an incoming gradient "
        yield from (links.stand_in(context), ".")
    if "direct" in used:
        yield " A term marked “direct” passes through no other equation."


def section(context: Context) -> Section:
    steps = [block for group in groups(context) for block in _group(context, group)]
    return Section("Backward pass", [paragraph(*_setting(context)), paragraph(*_method(context)), *steps])
