"""The sections that set a model out: its symbols and its forward pass."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import sympy

from showgrad.derive import scalars
from showgrad.derive.nodes import Node, Pointwise, Var
from showgrad.derive.shifting import is_shifted
from showgrad.derive.sizes import LEADING, Shape
from showgrad.reports import definitions, figures, maths
from showgrad.reports.document import (
    Block,
    Code,
    Display,
    Equation,
    Inline,
    Items,
    Paragraph,
    Ref,
    Section,
    Table,
    Text,
    paragraph,
    series,
)
from showgrad.reports.expressions import Expressions, is_one_sided
from showgrad.reports.notation import conventions
from showgrad.reports.notation.axes import unspread
from showgrad.reports.sections.context import Context
from showgrad.reports.sections.phases import Phase, phases, step_range

_PROPERTIES = {
    "positive": "positive",
    "simplex": "sums to 1 along its last axis",
    "symmetric": "symmetric",
    "spd": "symmetric positive definite",
    "mask": "mask of zeros and ones",
    "constant": "held constant",
}
_SYMBOLS_WIDTH = 11.0
_SELF_EXPLANATORY = (
    scalars.log1p,
    scalars.expm1,
    scalars.erfc,
    scalars.absolute,
    scalars.maximum,
    scalars.minimum,
)


def _role(context: Context, var: Var) -> Text:
    axis = context.notation.time_axes.get(var)
    along = [f"steps along axis {axis}"] if axis else []
    if var not in context.forward.inputs:
        return series(["result", *along], ", ")
    spec = context.derivation.model.specs[var.name]
    facts: list[Inline | list[Inline]] = [
        text for name, text in _PROPERTIES.items() if name in spec.properties
    ]
    if spec.classes is not None:
        facts.append(["indices below ", context.notation.size(spec.classes)])
    start = (
        "initial state"
        if any(var == unspread(each.operands[1]) for each in context.printer.starts.values())
        else "input"
    )
    return series([start, *facts, *along], ", ")


def _named_in_code(context: Context, var: Var) -> bool:
    sources = [each.source for each in context.forward.equations if each.target == var]
    return all(
        each is not None and re.search(rf"\b{re.escape(var.name)}\s*[-+*/]?=", each.text) for each in sources
    )


def _symbol_rows(context: Context) -> Iterator[list[Text]]:
    """One row for each kind of input and of result: those of one shape and role share it."""
    groups: dict[Any, list[Var]] = {}
    for var in dict.fromkeys([*context.forward.inputs, *context.forward.outputs]):
        groups.setdefault((var.shape, tuple(_role(context, var))), []).append(var)
    for (shape, role), members in groups.items():
        count = max(1, int(_SYMBOLS_WIDTH / max(context.symbol(each).width + 0.5 for each in members)))
        for start in range(0, len(members), count):
            some = members[start : start + count]
            names = series([Code(each.name) for each in some if _named_in_code(context, each)], ", ")
            yield [
                series([context.symbol(each) for each in some], ", "),
                names,
                [context.notation.shape(shape)],
                role,
            ]
    for constant in context.notation.constants:
        value = maths.relation(context.notation.size(constant), "=", Expressions()(constant.value))
        yield [[value], [Code(constant.name)], [maths.words("scalar")], ["constant"]]


def _other_shapes(context: Context) -> Iterator[Block]:
    by_shape: dict[Shape, list[Inline]] = {}
    for var in context.forward.definitions:
        if var not in context.forward.outputs:
            by_shape.setdefault(var.shape, []).append(context.symbol(var))
    text: list[Inline] = []
    for shape, names in by_shape.items():
        text += ["; " if text else "Of the values computed on the way, ", *series(names)]
        if shape:
            text += [" has shape " if len(names) == 1 else " have shape ", context.notation.shape(shape)]
        else:
            text.append(" is a scalar" if len(names) == 1 else " are scalars")
    if text:
        yield paragraph(*text, ".")


def symbols(context: Context) -> Section:
    """Make this section last, since it explains the notation that the others have used."""
    notation = context.notation
    blocks: list[Block] = [Table(["Symbol", "In the code", "Shape", "Role"], list(_symbol_rows(context)))]
    blocks += _other_shapes(context)
    notes = conventions.explanations(notation)
    if LEADING in notation.sizes:
        notes.insert(
            0, ["Any number of leading axes are taken together as one, of size ", notation.size(LEADING), "."]
        )
    return Section("Symbols and shapes", [*blocks, *([Items(notes)] if notes else [])])


def _starts(context: Context, phase: Phase) -> list[Inline | list[Inline]]:
    """The initial condition of each state of a loop."""
    found: list[Inline | list[Inline]] = []
    for (state, _), shift in context.printer.starts.items():
        if isinstance(state, Var) and state in phase.targets:
            left = context.notation.variable(state, context.notation.boundary_time(shift))
            right = context.printer.node(unspread(shift.operands[1]))
            found.append(left if left.text == right.text else maths.relation(left, "=", right))
    return found


def _lead(context: Context, phase: Phase, first: bool, alone: bool) -> Paragraph:
    if phase.steps is None and not first and phase.targets <= set(context.forward.outputs):
        return paragraph("The result is" if len(phase.equations) == 1 else "The results are")
    if phase.steps is None:
        return paragraph("The model computes" if alone else "The model first computes" if first else "Then")
    steps = step_range(context.notation, phase.steps, phase.lag < 0)
    if starts := _starts(context, phase):
        return paragraph(
            "Starting from " if first else "Then, starting from ", *series(starts), ", for ", steps, ":"
        )
    return paragraph("For " if first else "Then, for ", steps, ":")


def _rewrites(context: Context) -> Iterator[Block]:
    """The equations as they were written, unless their stable form only groups the same symbols anew."""

    def spelling(equation: Equation) -> list[str]:
        return sorted(filter(str.isalnum, equation.rights[0].text))

    written = {}
    for each in context.derivation.rewrites:
        before, after = (context.equation(each.target, value) for value in (each.before, each.after))
        if spelling(before) != spelling(after):
            written[each.target] = before
    if written:
        cited = [Ref(each) for each in written if each in context.derivation.numbers]
        if len(cited) < len(written):
            yield paragraph("The model’s code has")
        elif len(cited) == 1:
            yield paragraph("Equation ", *cited, " was written as")
        else:
            yield paragraph("Equations ", *series(cited), " were written as")
        yield Display(list(written.values()))
        yield paragraph("The form that is used here is equal, and keeps its accuracy for extreme values.")


def _shifts(context: Context) -> Iterator[Block]:
    derivation = context.derivation
    equations = derivation.evaluated.pruned().equations
    if cited := [Ref(each.target) for each in equations if is_shifted(each.value)]:
        yield paragraph(
            "The kernels evaluate ",
            *series(cited),
            " with the largest exponent taken out of each sum of exponentials, so that none overflows.",
        )


def applications(nodes: list[Node]) -> list[Any]:
    """Each use of a function of real numbers in the nodes, in order."""
    found = [
        each
        for node in nodes
        if isinstance(node, Pointwise)
        for each in sympy.postorder_traversal(node.expr)
        if isinstance(each, sympy.Function) and not is_one_sided(each)
    ]
    return list(dict.fromkeys(found))


def defined_functions(context: Context) -> list[Any]:
    """The named scalar functions that the model uses, and those that their definitions use in turn."""
    found = [type(each) for each in applications(context.notation.nodes) if isinstance(each, scalars.Defined)]
    for function in found:
        inner = function.definition(*definitions.arguments(function)).atoms(scalars.Defined)
        found += sorted({type(each) for each in inner} - set(found), key=lambda each: each.__name__)
    return [each for each in dict.fromkeys(found) if each not in _SELF_EXPLANATORY]


def _definitions(context: Context) -> Iterator[Block]:
    show = context.notation.expressions()
    if functions := defined_functions(context):
        yield paragraph(f"The scalar function{' is' if len(functions) == 1 else 's are'} defined by")
        lefts = {each: show(each(*definitions.arguments(each))) for each in functions}
        yield Display([Equation(lefts[each], [definitions.definition(each, show)]) for each in functions])


def section(context: Context) -> Section:
    blocks: list[Block] = []
    grouped = phases(context.forward.equations)
    for phase in grouped:
        numbered = [
            replace(
                context.equation(each.target, each.value), key=each.target, number=context.number(each.target)
            )
            for each in phase.equations
        ]
        blocks += [_lead(context, phase, phase is grouped[0], len(grouped) == 1), Display(numbered)]
    blocks += [*_rewrites(context), *_shifts(context), *_definitions(context)]
    if context.style.figures:
        blocks += [
            *figures.computation_graph(context),
            *figures.activations(context, applications(context.notation.nodes)),
        ]
    return Section("Forward pass", blocks)
