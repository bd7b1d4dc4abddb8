"""Sizes and inputs at which the matrices that a model inverts have full rank and are well conditioned."""

import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from showgrad.derive.model import Model
from showgrad.derive.nodes import Determinant, Inverse, Node, Solve, walk
from showgrad.derive.signature import Binding
from showgrad.numeric.eager import Array
from showgrad.numeric.verification import sizing
from showgrad.numeric.verification.arithmetic import Floats
from showgrad.numeric.verification.point import Point

Inputs = dict[str, Array]

_WELL_CONDITIONED = 60
_MARGIN = 30
"""How many times further than rounding a sample must lie from a singular matrix."""

_sensitivities: "weakref.WeakKeyDictionary[Point, list[float]]" = weakref.WeakKeyDictionary()


def inverted(model: Model) -> list[Node]:
    """The matrices that a model or its gradients need the inverse of."""
    found = walk(*(each.value for each in model.program.pruned().equations))
    return list(
        dict.fromkeys(each.value for each in found if isinstance(each, Solve | Inverse | Determinant))
    )


def _matrices(model: Model, binding: Binding, inputs: Mapping[str, Array]) -> list[Array]:
    if not (wanted := inverted(model)):
        return []
    run = Point(model, binding, inputs, ()).interpret(model.program, Floats())
    return [run.whole(each) for each in wanted]


def _sensitivity(a: Array) -> float:
    """The measure by which kernels call a matrix singular. What is not finite is for others to judge."""
    if not np.isfinite(a).all():
        return 0
    with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        return float(np.abs(a * np.linalg.inv(a).swapaxes(-1, -2)).sum((-2, -1)).max())
    return np.inf


def invertible(point: Point, dtype: str = "float64") -> bool:
    """Whether a kernel of this dtype must accept every matrix that it meets at a point."""
    if point not in _sensitivities:
        _sensitivities[point] = [*map(_sensitivity, _matrices(point.model, point.binding, point.inputs))]
    return all(_MARGIN * each * float(np.finfo(dtype).eps) < 1 for each in _sensitivities[point])


def near_identity(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Products and sums of such matrices stay well conditioned, with positive determinants."""
    noise = rng.standard_normal(shape)
    return np.eye(shape[-2], shape[-1]) + 0.2 * noise / max(shape[-2:]) ** 0.5 if shape[1:] else noise


def best_first(model: Model, binding: Binding, draws: Iterable[Inputs]) -> Iterator[Inputs]:
    """The well-conditioned draws as they come, and then the rest, the best first."""
    rest = []
    for inputs in draws:
        matrices = _matrices(model, binding, inputs)
        if all(np.isfinite(a).all() for a in matrices):
            worst = max(float(np.max(np.linalg.cond(a))) for a in matrices)
            if worst <= _WELL_CONDITIONED:
                yield inputs
            else:
                rest.append((worst, inputs))
    yield from (inputs for _, inputs in sorted(rest, key=lambda each: each[0]))


def _rearranged(values: Mapping[str, int], free: list[str]) -> Iterator[dict[str, int]]:
    """Sizes like those given, the most alike first. XᵀX has full rank only if X is tall."""
    yield dict(values)
    for a, b in itertools.combinations(free, 2):
        yield {**values, a: values[b], b: values[a]}
    yield from ({**values, name: 2 * max(values.values()) + 1} for name in free)
    yield from ({**values, name: min(values.values())} for name in free)
    yield from ({**values, **dict.fromkeys(free, size(values.values()))} for size in (min, max))
    yield from ({**values, name: 4 * values[name] + 8} for name in free)


def of_full_rank(
    model: Model,
    values: dict[str, int],
    fixed: Mapping[str, int],
    draw: Callable[[Binding], Iterable[Inputs]],
) -> dict[str, int]:
    """Sizes near `values` at which some draw gives invertible matrices; or else `values`."""
    if not (values and inverted(model)):
        return values
    tried = []
    for wanted in _rearranged(values, [name for name in values if name not in fixed]):
        with contextlib.suppress(sizing.NoSizes):
            if (found := sizing.fitted(model, wanted, fixed)) not in tried:
                tried.append(found)
                binding = sizing.binding_of(found)
                if any(invertible(Point(model, binding, inputs, ())) for inputs in draw(binding)):
                    return found
    return values
