"""Whole derivatives as single formulas: the closed forms of gradients, and Jacobians and Hessians."""

from collections.abc import Iterator, Sequence

from showgrad.derive import indexing
from showgrad.derive.closed import operation_count
from showgrad.derive.nodes import Var
from showgrad.derive.sizes import ZERO
from showgrad.derive.steps import ClosedForm
from showgrad.numeric.derivatives import Derivative, requested
from showgrad.reports import maths
from showgrad.reports.document import Block, Display, Equation, Inline, Section, paragraph, series
from showgrad.reports.formats import layout
from showgrad.reports.maths import Level, Math, atom
from showgrad.reports.notation.axes import NeedsEntries, Scope, core, long_axes, squeezed
from showgrad.reports.notation.forms import tidied
from showgrad.reports.sections.context import Context

_LONGEST = 12
"""With more operations than this, the steps of a model that names its values are easier to read."""
_PARTIAL = atom(r"\partial", "∂")


def _variables(context: Context, derivative: Derivative) -> list[Var]:
    """The two variables whose axes a derivative has."""
    inputs = {each.name: each for each in context.forward.inputs}
    return [*context.forward.outputs, *(inputs[name] for name in derivative.names)][-2:]


def _left(context: Context, derivative: Derivative, first: Math, second: Math) -> Math:
    if derivative.kind == "Jacobian":
        return maths.partial(first, second)
    top = maths.glue(maths.power(_PARTIAL, atom("2")), context.notation.loss)
    bottom = maths.glue(_PARTIAL, first, maths.THIN, _PARTIAL, second, level=Level.PRODUCT)
    return maths.fraction(top, bottom)


def _as_matrix(context: Context, derivative: Derivative) -> Equation:
    variables, value = _variables(context, derivative), derivative.form.value
    counts = [len(long_axes(each.shape)) for each in variables]
    if sum(counts) > 2 or (max(counts) > 1 and min(counts)):
        raise NeedsEntries
    first, second = (context.notation.variable(each) for each in variables)
    if derivative.kind == "Hessian" and all(counts):
        first, second = (
            (maths.transposed(first), second) if context.notation.rows else (first, maths.transposed(second))
        )
    matrix = core(tidied(indexing.reshape(value, squeezed(value.shape))))
    return Equation(_left(context, derivative, first, second), [context.printer.whole(matrix, Scope())])


def _by_entries(context: Context, derivative: Derivative) -> Equation:
    printer, value = context.printer, tidied(derivative.form.value)
    letters, scope = printer.fresh(Scope(), len(long_axes(value.shape)))
    unused = iter(letters)
    index = [ZERO if size == 1 else next(unused) for size in value.shape]
    first, second = _variables(context, derivative)
    sides = [
        context.notation.variable(var, None, printer.positions([each for each in own if each != 0]))
        for var, own in ((first, index[: first.ndim]), (second, index[first.ndim :]))
    ]
    return Equation(_left(context, derivative, *sides), [printer.entries.entry(value, index, scope)])


def equation(context: Context, derivative: Derivative) -> Equation:
    """A Jacobian or Hessian: in matrix notation where it is a matrix, and otherwise entry by entry."""
    try:
        return _as_matrix(context, derivative)
    except NeedsEntries:
        return _by_entries(context, derivative)


def _proviso(context: Context, forms: Sequence[ClosedForm]) -> list[Inline]:
    assumed = dict.fromkeys(each for form in forms for each in form.assumptions)
    if not assumed:
        return []
    return [", given that ", *context.assumptions(ClosedForm(forms[0].value, tuple(assumed))), ","]


def derivative_blocks(context: Context, derivative: Derivative) -> list[Block]:
    inputs = {each.name: context.symbol(each) for each in context.forward.inputs}
    names = series([inputs[name] for name in dict.fromkeys(derivative.names)])
    opening = [
        f"The {derivative.kind} with respect to ",
        *names,
        *_proviso(context, [derivative.form]),
        " is",
    ]
    blocks: list[Block] = [paragraph(*opening), Display([equation(context, derivative)])]
    if derivative.kind == "Jacobian" and not context.derivation.scalar:
        blocks.append(paragraph("The result’s axes come first, and then the input’s."))
    return blocks


def _worth_showing(context: Context, name: str, form: ClosedForm) -> bool:
    """A scalar formula always gets its answer. Elsewhere it must say something new, and be short."""
    derivation = context.derivation
    one_line = len({each.source for each in derivation.model.program.equations}) == 1
    if one_line and derivation.scalar:
        return True
    step = derivation.printed.definitions[derivation.gradients[name]]
    is_new = context.printer.node(form.value).text != context.printer.node(step).text
    return is_new and operation_count(form.value) <= (2 * _LONGEST if one_line else _LONGEST)


def sections(context: Context) -> Iterator[Section]:
    derivation, style = context.derivation, context.style
    forms = {
        name: each for name, each in derivation.closed_forms.items() if _worth_showing(context, name, each)
    }
    if forms:
        equations = [context.equation(derivation.gradients[name], form.value) for name, form in forms.items()]
        opening = ["In terms of the inputs alone", *(_proviso(context, [*forms.values()]) or [","])]
        yield Section("Closed forms", [paragraph(*opening), Display(equations)])
    asked = requested(derivation, style.jacobian, style.hessian)
    for kind in dict.fromkeys(each.kind for each in asked):
        blocks = [block for each in asked if each.kind == kind for block in derivative_blocks(context, each)]
        yield Section(kind, blocks)


def line(context: Context, derivative: Derivative) -> Math:
    """A derivative's equation and what it assumes, as one piece of mathematics."""
    written = layout.whole(equation(context, derivative))
    if not derivative.form.assumptions:
        return written
    return maths.glue(written, atom(r",\qquad ", ",   "), context.condition(derivative.form))
