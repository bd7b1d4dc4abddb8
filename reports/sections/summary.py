"""The whole backward pass in one box, and as an algorithm."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from showgrad.derive import program
from showgrad.derive.nodes import variables
from showgrad.derive.steps import Step
from showgrad.reports import maths
from showgrad.reports.document import (
    Block,
    Display,
    Equation,
    Inline,
    Line,
    Listing,
    Ref,
    Section,
    Strong,
    paragraph,
    series,
)
from showgrad.reports.sections import backward
from showgrad.reports.sections.context import Context
from showgrad.reports.sections.links import source_of
from showgrad.reports.sections.phases import phases, step_range


def _shortest(step: Step) -> program.Equation:
    """A shorter form stands in for the step only if it holds without assumptions."""
    return program.Equation(
        step.target, step.value if step.simplified is None or step.assumptions else step.simplified
    )


def _continues(step: Step, before: Step | None, group: Sequence[Step]) -> bool:
    """Whether a step belongs on the line of the one before: a gate's two steps, or one layer's weights."""
    if before is None or step.terminal is not None or before.terminal is not None or before.assumptions:
        return False
    return before in group or (
        source_of(step).role == "preactivation" and before.target in variables(step.value)
    )


def equations(context: Context) -> list[Equation]:
    """The backward equations with their numbers, each recurrence after its terminal case."""
    found, before = [], None
    for group in backward.groups(context):
        for step in group:
            if terminal := context.terminal(step):
                found.append(terminal)
            equation = context.equation(step.target, _shortest(step).value)
            found.append(replace(equation, repeats=step.target, beside=_continues(step, before, group)))
            if step.simplified is not None and step.assumptions:
                special = context.equation(step.target, step.simplified)
                found.append(replace(special, note=context.condition(step)))
            before = step
    return found


def _assignment(context: Context, step: Step, depth: int) -> Iterator[Line]:
    equation = context.equation(step.target, _shortest(step).value)
    text: list[Inline] = [maths.relation(equation.left, "←", *equation.rights)]
    if terminal := context.terminal(step):
        start = maths.relation(terminal.left, "←", *terminal.rights)
        yield Line([Strong("if"), " ", context.at_terminal(step), " ", Strong("then"), " ", start], depth)
        text = [Strong("else"), " ", *text]
    elif equation.note:
        text += [" for ", equation.note]
    yield Line(text, depth, [Ref(step.target)])


def _forward_line(context: Context) -> Iterator[Line]:
    targets = [each.target for each in context.forward.equations]
    read = set(variables(*(_shortest(step).value for step in context.derivation.steps)))
    if kept := [context.symbol(each) for each in targets if each in read]:
        span: list[Inline] = (
            [Ref(targets[0]), "–", Ref(targets[-1])] if len(targets) > 1 else [Ref(targets[0])]
        )
        yield Line(["run the forward pass, keeping ", *series(kept)], remark=span)


def listing(context: Context) -> Listing:
    derivation, notation = context.derivation, context.notation
    steps = {each.target: each for each in derivation.steps}
    seeds = [] if derivation.scalar else [notation.variable(each) for each in derivation.seeds]
    lines = [Line([Strong("given"), " ", *series(["the inputs", *seeds])]), *_forward_line(context)]
    for phase in phases([_shortest(each) for each in derivation.steps]):
        if phase.steps is not None:
            span = step_range(notation, phase.steps, backwards=phase.lag <= 0)
            lines.append(Line([Strong("for"), " ", span, " ", Strong("do")]))
        for each in phase.equations:
            lines += _assignment(context, steps[each.target], int(phase.steps is not None))
    results = [notation.variable(each) for each in derivation.gradients.values()]
    lines.append(Line([Strong("return"), " ", *series(results or ["nothing"], ", ")]))
    return Listing([f"The backward pass of {derivation.model.name}."], lines)


def section(context: Context) -> Section:
    blocks: list[Block] = [paragraph("There is no gradient to compute.")]
    if context.derivation.steps:
        blocks = [
            paragraph("The whole backward pass is"),
            Display(equations(context), boxed=True),
            listing(context),
        ]
    return Section("Summary", blocks)
