"""Property tests for a model's own code: Hypothesis strategies, and one-line assertions for pytest."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st

from showgrad import api
from showgrad.derive import sizes as shapes
from showgrad.derive.errors import InputError
from showgrad.derive.model import Model
from showgrad.derive.nodes import Var
from showgrad.derive.signature import Binding, Spec
from showgrad.derive.sweep import gradient_of
from showgrad.numeric.arguments import Arrays, case_of, check_bounds
from showgrad.numeric.checking.agreement import compare
from showgrad.numeric.checking.calling import Caller, as_array
from showgrad.numeric.checking.code import dtype_name
from showgrad.numeric.checking.truth import Sample, Truth
from showgrad.numeric.eager import Array
from showgrad.numeric.verification import sizing
from showgrad.numeric.verification.comparison import difference, finite
from showgrad.numeric.verification.point import Point

__all__ = [
    "Case",
    "assert_backward",
    "assert_claims",
    "assert_close",
    "assert_forward",
    "assert_gradients",
    "assert_verified",
    "cases",
    "inputs",
]

_GRID = 64
"""Real numbers are multiples of its inverse, so that they print exactly and float32 holds them."""
_LARGEST = 1e15
_MOST_DRAWN = 128
"""An array with more elements comes from one drawn seed, since Hypothesis limits the size of an example."""


@dataclass(frozen=True)
class Case:
    """Inputs by name, and an incoming gradient, which is a tuple where the result is."""

    inputs: dict[str, Array]
    dy: Any


@lru_cache(maxsize=32)
def _truth(model: Model) -> Truth:
    return Truth(model, unit=False)


def _sample(model: Model, given: Mapping[str, Array], dy: Any = None) -> Sample:
    """The true values at a user's inputs, which must be ones that a kernel would take."""
    derivation = api.differentiate(model)
    model, truth = derivation.model, _truth(derivation.model)
    if not isinstance(given, Mapping) or given.keys() != model.specs.keys():
        got = ", ".join(map(str, given)) if isinstance(given, Mapping) else type(given).__name__
        raise InputError(f"{model.name} takes {', '.join(model.specs)} by name, and got {got}")
    arrays = {name: Arrays().given(name, given[name]) for name in model.specs}
    case = case_of(derivation, [(each.shape, each.dtype.name, False) for each in arrays.values()])
    check_bounds(case, list(arrays.values()))
    binding = case.binding
    for name, spec in model.specs.items():
        arrays[name] = arrays[name].astype(np.float64 if spec.classes is None else np.int64)
    wanted = [binding.shape(each.shape) for each in truth.seeds]
    seeds = [*map(np.ones, wanted)] if dy is None else [*dy] if model.returns_tuple else [dy]
    if [np.shape(each) for each in seeds] != wanted:
        raise InputError(f"dy must have the shape of the result: {', '.join(map(str, wanted))}")
    return Sample(truth, Point(model, binding, arrays, [np.asarray(each, np.float64) for each in seeds]))


def _integers(draw: st.DrawFn, shape: tuple[int, ...], low: int, high: int) -> Array:
    count = math.prod(shape)
    if count > _MOST_DRAWN:
        return np.random.default_rng(draw(st.integers(0, 2**16))).integers(low, high + 1, shape)
    return np.array(draw(st.lists(st.integers(low, high), min_size=count, max_size=count))).reshape(shape)


def _array(draw: st.DrawFn, spec: Spec, binding: Binding, magnitude: float, dtype: str) -> Array:
    shape, properties, top = binding.shape(spec.shape), spec.properties, max(int(magnitude * _GRID), 1)
    if spec.classes is not None:
        return _integers(draw, shape, 0, int(shapes.evaluate(spec.classes, binding.sizes)) - 1)
    if "mask" in properties:
        return _integers(draw, shape, 0, 1).astype(dtype)
    low = 1 if "positive" in properties else 0 if "simplex" in properties else -top
    values = _integers(draw, shape, low, top) / _GRID
    if "simplex" in properties:
        values[..., 0] += values.sum(-1) == 0
        values /= values.sum(-1, keepdims=True)
    if "spd" in properties:
        values = values @ values.swapaxes(-1, -2) + np.eye(shape[-1])
    if "symmetric" in properties:
        values = (values + values.swapaxes(-1, -2)) / 2
    return np.asarray(values, dtype)


def cases(
    model: Model,
    *,
    sizes: Mapping[str, int] | None = None,
    max_size: int = 4,
    magnitude: float = 2.0,
    dtype: Any = "float64",
) -> st.SearchStrategy[Case]:
    """Valid inputs with an incoming gradient, at which the result and the gradients are finite.

    Each size that `sizes` does not fix runs from 1 to `max_size`, or is the nearest that the model accepts.
    Examples shrink towards small sizes and zeros.
    """
    model = api.differentiate(model).model
    seeds, fixed, name = _truth(model).seeds, sizing.checked_sizes(model, sizes), dtype_name(dtype)
    if not isinstance(max_size, int | np.integer) or max_size < 1:
        raise InputError(f"max_size must be a whole number from 1, not {max_size!r}")
    if not isinstance(magnitude, int | float | np.number) or not 0 < magnitude <= _LARGEST:
        raise InputError(f"magnitude must be above 0 and at most {_LARGEST:g}, not {magnitude!r}")
    sizing.fitted(model, dict.fromkeys(model.signature.size_names, max_size), fixed)

    @st.composite
    def drawn(draw: st.DrawFn) -> Case:
        wanted = {
            each: fixed.get(each) or draw(st.integers(1, max_size)) for each in model.signature.size_names
        }
        try:
            values = sizing.fitted(model, wanted, fixed)
        except sizing.NoSizes:
            reject()
        free = shapes.LEADING.name in values.keys() - fixed.keys()
        binding = sizing.binding_of(values, draw(st.integers(1, 2)) if free else 1)
        given = {key: _array(draw, spec, binding, magnitude, name) for key, spec in model.specs.items()}
        incoming = tuple(_array(draw, Spec(each.shape), binding, magnitude, name) for each in seeds)
        case = Case(given, incoming if model.returns_tuple else incoming[0])
        return case if _sample(model, given, case.dy).usable() else reject()

    return drawn()


def inputs(model: Model, **options: Any) -> st.SearchStrategy[dict[str, Array]]:
    """Valid inputs by name. It takes the options of `cases`."""
    return cases(model, **options).map(lambda case: case.inputs)


def _passes(result: Any) -> None:
    __tracebackhide__ = True
    if not result.ok:
        raise AssertionError(f"\n{result}")


def assert_backward(model: Model, backward: Any, **options: Any) -> None:
    """`sg.check(model, backward=backward)` finds every gradient right."""
    __tracebackhide__ = True
    _passes(api.check(model, backward=backward, **options))


def assert_claims(model: Model, claims: Any, **options: Any) -> None:
    """`sg.check(model, claims=claims)` finds every equation right. One that it cannot read fails too."""
    __tracebackhide__ = True
    _passes(result := api.check(model, claims=claims, **options))
    if result.unjudged:
        raise AssertionError(f"\n{result}")


def assert_verified(model: Any, **options: Any) -> None:
    """`sg.verify(model)` passes."""
    __tracebackhide__ = True
    _passes(api.verify(model, **options))


def _flaw(name: str, got: Array | None, shape: tuple[int, ...]) -> str:
    """Why an array's numbers cannot even be compared, if they cannot."""
    if got is None:
        return f"{name} is missing"
    if got.dtype.kind not in "fiub":
        return f"{name} is not an array of real numbers: its dtype is {got.dtype}"
    return f"{name} has shape {got.shape}, not {shape}" if got.shape != shape else ""


def _fault(name: str, got: Any, var: Var, sample: Sample, dtype: str) -> str:
    """What is wrong with one array, if anything is."""
    true, shape = sample.true[var], sample.point.binding.shape(var.shape)
    if flaw := _flaw(name, got, shape):
        return flaw
    if not np.isfinite(true).any():
        return f"{name} cannot be judged: its true value is not finite at these inputs"
    dtype = "float32" if got.dtype == np.float32 else dtype
    flat, time = got.astype(np.float64).reshape(true.shape), sample.truth.time_of(var)
    found = compare(flat, true, time, dtype, lambda: (each[var] - true for each in sample.noisy(dtype)))
    if not found.differs:
        return ""
    element = np.unravel_index(np.ravel_multi_index(found.element, true.shape), shape) if shape else ()
    return _mismatch(name, element, found.got, found.expected)


def _mismatch(name: str, element: Iterable[Any], got: float, expected: float) -> str:
    place = [int(each) for each in element]
    return f"{name}{place or ''} is {got:.12g}, and should be {expected:.12g}"


def _no_faults(faults: Iterable[str], given: Mapping[str, Array]) -> None:
    __tracebackhide__ = True
    if found := [each for each in faults if each]:
        described = ", ".join(f"{name} {np.shape(each)}" for name, each in given.items())
        raise AssertionError("\n".join([*found, f"with the shapes {described}"]))


def _dtype(given: Mapping[str, Array]) -> str:
    return "float32" if any(np.asarray(each).dtype == np.float32 for each in given.values()) else "float64"


def assert_forward(model: Model, forward: Callable[..., Any], given: Mapping[str, Array]) -> None:
    """`forward(**given)` is the model's result."""
    __tracebackhide__ = True
    sample = _sample(model, given)
    found = forward(**{name: np.array(each) for name, each in given.items()})
    several = sample.truth.model.returns_tuple and isinstance(found, tuple | list)
    outputs, values = sample.truth.forward.outputs, found if several else [found]
    if len(values) != len(outputs):
        raise AssertionError(f"there are {len(values)} results, and should be {len(outputs)}")
    pairs = zip(outputs, map(as_array, values), strict=True)
    _no_faults((_fault(var.name, got, var, sample, _dtype(given)) for var, got in pairs), given)


def assert_gradients(model: Model, backward: Any, case: Case, wrt: Iterable[str] | None = None) -> None:
    """`backward(case.dy, **case.inputs)` gives the true gradients. It may be a `torch.autograd.Function`."""
    __tracebackhide__ = True
    if not isinstance(case, Case):
        raise InputError(f"case must be a testing.Case(inputs, dy), not {type(case).__name__}")
    sample, dtype = _sample(model, case.inputs, case.dy), _dtype(case.inputs)
    names = api.differentiate(model, wrt).wrt
    answer = replace(Caller.of(sample.truth.model, backward), dtype=dtype)(sample.point)
    if answer.failure:
        raise AssertionError(f"the code raised {answer.failure}")
    wanted = [each for each in sample.truth.forward.inputs if each.name in names]
    faults = (
        _fault(f"d{x.name}", answer.gradients.get(x.name), gradient_of(x), sample, dtype) for x in wanted
    )
    _no_faults(faults, case.inputs)


def assert_close(
    got: Any, expected: Any, *, tolerance: float | None = None, scale: float = 0.0, name: str = "the value"
) -> None:
    """Arrays, or tuples or dictionaries of them, agree in shape and to within a relative `tolerance`.

    The error is relative to the largest expected magnitude, or to `scale` if that is larger: give it where
    terms cancel. The default tolerance is 1e-9, or 1e-4 if either array is float32.
    """
    __tracebackhide__ = True
    if not (0 <= (tolerance or 0) < math.inf and 0 <= scale < math.inf):
        raise InputError("tolerance and scale must be finite, and at least 0")
    if isinstance(expected, Mapping | tuple):
        if not isinstance(got, Iterable):
            raise AssertionError(f"{name} is a {type(got).__name__}, not a {type(expected).__name__}")
        ours, theirs = (dict(x if isinstance(x, Mapping) else enumerate(x)) for x in (got, expected))
        if ours.keys() != theirs.keys():
            raise AssertionError(f"{name} has {list(ours)}, and should have {list(theirs)}")
        for key in theirs:
            assert_close(ours[key], theirs[key], tolerance=tolerance, scale=scale, name=str(key))
        return
    got, expected = as_array(got), as_array(expected)
    if flaw := _flaw("the expected value", expected, expected.shape):
        raise InputError(flaw)
    if flaw := _flaw(name, got, expected.shape):
        raise AssertionError(flaw)
    if tolerance is None:
        tolerance = 1e-4 if np.float32 in (got.dtype, expected.dtype) else 1e-9
    gap = difference(got, expected)
    if (gap > tolerance * np.abs(finite(expected)).max(initial=scale)).any():
        worst = np.unravel_index(gap.argmax(), gap.shape)
        raise AssertionError(_mismatch(name, worst, got[worst], expected[worst]))
