"""How far back a gradient reaches in a recurrence, found by running the printed equations."""

from collections.abc import Iterable, Iterator

import numpy as np

from showgrad.derive.derivation import Derivation
from showgrad.derive.errors import InputError
from showgrad.derive.model import Model
from showgrad.derive.nodes import Edge, Shift, Stack, Var, variables, walk
from showgrad.derive.signature import Binding
from showgrad.numeric.verification import sizing
from showgrad.numeric.verification.arithmetic import Floats
from showgrad.numeric.verification.point import Point
from showgrad.numeric.verification.sampling import Sampler
from showgrad.reports import maths, plots
from showgrad.reports.document import Block, Figure, Section, paragraph
from showgrad.reports.plots import Series
from showgrad.reports.sections.context import Context
from showgrad.reports.style import ReportError

_STEPS, _WIDTHS, _MOST_ELEMENTS = 31, (16, 8, 4), 2_000_000
_METHOD = "Inputs are small random arrays, and weights have variance 1/fan-in."


def _binding(model: Model) -> Binding | None:
    """The widest sizes at which the model is quick to run, if there are any."""
    for width in _WIDTHS:
        wanted = dict.fromkeys(model.signature.size_names, width) | dict.fromkeys(
            sizing.time_names(model), _STEPS
        )
        try:
            sizes = sizing.fitted(model, wanted, {})
        except InputError:
            continue
        if sizing.cost(model, sizes)[0] <= _MOST_ELEMENTS:
            return sizing.binding_of(sizes)
    return None


def gradient_norms(derivation: Derivation) -> dict[Var, list[float]]:
    """Each state's gradient norm, by its lag behind the last step, for a loss of that step's results alone.

    It is empty unless the model has recurrences of one length and direction, and returns their values.
    """
    forward, model = derivation.forward, derivation.model
    shifts = [each for each in walk(*forward.definitions.values()) if isinstance(each, Shift)]
    ends = [forward.definitions.get(each) for each in forward.outputs]
    if len({(each.steps, each.lag) for each in shifts}) != 1 or not any(
        isinstance(each, Stack | Edge) for each in ends
    ):
        return {}
    if (binding := _binding(model)) is None:
        return {}
    rng, sampler, order = np.random.default_rng(0), Sampler(model), -shifts[0].lag
    seeds = [np.zeros(binding.shape(each.shape)) for each in forward.outputs]
    for seed, end in zip(seeds, ends, strict=True):
        if isinstance(end, Stack | Edge):
            last = seed[::order][0, ...] if isinstance(end, Stack) else seed
            last[...] = rng.standard_normal(last.shape) / np.sqrt(last.size)
    point = Point(model, binding, sampler.draw(binding, sampler.uniform("normal"), rng), seeds)
    interpreter = point.interpret(derivation.printed, Floats())
    gradients = {each.target.of: each.target for each in derivation.steps}
    norms = {
        state: [float(np.linalg.norm(each)) for each in interpreter.whole(gradients[state])[::order]]
        for state in variables(*(each.value for each in shifts))
        if state in gradients and state.steps is not None
    }
    return {state: each for state, each in norms.items() if sum(0 < norm < np.inf for norm in each) > 2}


def _figure(series: list[Series], caption: str) -> Figure:
    return Figure(plots.curves(series, "steps before the end", log=True), [f"{caption} {_METHOD}"])


def _curve(name: str | maths.Math, norms: list[float]) -> Series:
    return Series(name, range(len(norms)), norms)


def comparison(derivations: Iterable[Derivation]) -> Figure:
    """Gradient norm against time lag for several recurrent models: each one's longest-lived state."""
    series = []
    for derivation in derivations:
        if not (norms := gradient_norms(derivation)):
            raise ReportError(f"{derivation.model.name} does not return the values of a recurrence")
        series.append(_curve(derivation.model.name, max(norms.values(), key=lambda each: each[-1])))
    return _figure(
        series, "The norm of the state’s gradient, for a loss that depends on the last step alone."
    )


def section(context: Context) -> Iterator[Block]:
    if norms := gradient_norms(context.derivation):
        series = [_curve(context.symbol(state), each) for state, each in norms.items()]
        text = paragraph(
            "Each step back multiplies a state’s gradient by the same kind of local derivatives, so over "
            "many steps it tends to shrink or grow geometrically. The figure runs the equations above for a "
            "loss that depends on the last step alone. A straight line is a constant factor per step."
        )
        yield Section("Gradients through time", [text, _figure(series, "The norm of each state’s gradient.")])
