"""The closed forms of any model's linear recurrences."""

import numpy as np
import sympy

from showgrad.derive import build
from showgrad.derive.derivation import Derivation
from showgrad.derive.errors import InputError
from showgrad.derive.nodes import Node, Pointwise
from showgrad.derive.sizes import Expr
from showgrad.derive.unrolling import LinearRecurrence, linear_recurrences
from showgrad.numeric.eager import Array
from showgrad.reports import maths
from showgrad.reports.document import Block, Display, Equation, Ref, Section, series
from showgrad.reports.maths import Level, Math
from showgrad.reports.sections.context import Context
from showgrad.results.writing import math, product, say, total

_STEPS = 6


def _equation(context: Context, recurrence: LinearRecurrence) -> Equation:
    printer, size, t = context.printer, context.notation.size, context.notation.time
    source = sympy.Symbol(
        next(each for each in ("s", "tau", "t_prime") if each not in context.notation.taken | {t.name}),
        integer=True,
    )
    matrix = printer.node(recurrence.matrix)
    matrix = maths.transposed(matrix) if recurrence.transposed else matrix

    def carried(value: Node, entering: Expr) -> Math:
        power = maths.power(matrix, size(recurrence.exponent(t, entering)))
        factors = [power, maths.tight(printer.node(value, entering), Level.PRODUCT)]
        return product(*(factors if recurrence.left else factors[::-1]))

    first, last = recurrence.sources(t)
    terms = []
    if not build.is_zero(recurrence.start):
        terms.append(carried(recurrence.start, recurrence.start_time))
    if not build.is_zero(recurrence.drive):
        terms.append(
            maths.over(
                "Σ",
                maths.glue(size(source), maths.atom("="), size(first)),
                carried(recurrence.drive, source),
                size(last),
            )
        )
    return Equation(context.symbol(recurrence.state), [total(*terms) if terms else math(0)])


def unrolled(recurrence: LinearRecurrence, matrix: Array, drive: Array, start: Array) -> Array:
    """The state at every step by the closed form, given the values of its parts. Time is the first axis."""
    steps = len(drive)
    factor = matrix.T if recurrence.transposed else matrix

    def at(value: Expr) -> int:
        return int(sympy.S(value).subs(recurrence.state.steps, steps))

    def carried(value: Array, t: int, entering: int) -> Array:
        power = np.linalg.matrix_power(factor, at(recurrence.exponent(t, entering)))
        return power @ value if recurrence.left else value @ power

    def state(t: int) -> Array:
        first, last = map(at, recurrence.sources(t))
        terms = [carried(drive[source - 1], t, source) for source in range(first, last + 1)]
        return carried(start, t, at(recurrence.start_time)) + sum(terms)

    return np.stack([state(t) for t in range(1, steps + 1)])


def _checked(derivation: Derivation, recurrences: list[LinearRecurrence]) -> float | None:
    """The tolerance that the closed forms met on random inputs; None if there are none to check them on."""
    from showgrad.numeric.verification import sizing
    from showgrad.numeric.verification.arithmetic import Floats
    from showgrad.numeric.verification.point import Point
    from showgrad.numeric.verification.sampling import draw_seeds
    from showgrad.results import evidence

    model = derivation.model
    try:
        inputs = evidence.random_inputs(model, **dict.fromkeys(sizing.time_names(model), _STEPS))
    except InputError:
        return None
    binding = model.signature.bind({name: each.shape for name, each in inputs.items()})
    seeds = [np.ones(())] if derivation.scalar else draw_seeds(model, binding, np.random.default_rng(0))
    values = Point(model, binding, inputs, seeds).interpret(derivation.printed, Floats()).whole
    for each in recurrences:
        if not np.isfinite(stepped := values(each.state)).all():
            return None
        closed = unrolled(each, values(each.matrix), values(each.drive), values(each.start))
        evidence.agree(closed, stepped, f"the closed form of {each.state.name}")
    return evidence.TOLERANCE


def _printable(recurrence: LinearRecurrence) -> bool:
    """Whether the drive and the start are whole arrays, which a matrix can multiply as they are written."""
    return all(
        not isinstance(each, Pointwise)
        or build.is_zero(each)
        or any(part.shape == each.shape for part in each.operands)
        for each in (recurrence.drive, recurrence.start)
    )


def sections(context: Context) -> list[Section]:
    derivation = context.derivation
    recurrences = list(filter(_printable, linear_recurrences(derivation.printed)))
    if not recurrences or (tolerance := _checked(derivation, recurrences)) is None:
        return []
    blocks: list[Block] = [
        say(
            "In {}, each step multiplies its neighbour by one fixed matrix and adds a term of its own. What "
            "enters at one step therefore reaches another multiplied by a power of that matrix, with one "
            "factor for each step between them:",
            series([Ref(each.state) for each in recurrences]),
        ),
        Display([_equation(context, each) for each in recurrences]),
        say("On random inputs, this agrees with going step by step to a relative error below {}.", tolerance),
    ]
    return [Section("Unrolling the recurrence", blocks)]
