"""Evidence for whole Jacobians and Hessians: each printed formula against `torch.func`."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch

from showgrad.derive import sizes
from showgrad.derive.derivation import Derivation
from showgrad.numeric.derivatives import Derivative
from showgrad.numeric.eager import Array
from showgrad.numeric.oracle import Oracle, OracleError
from showgrad.numeric.oracle.running import torch_function_of
from showgrad.numeric.verification.arithmetic import Floats
from showgrad.numeric.verification.comparison import TOLERANCES, Quantity, difference, finite
from showgrad.numeric.verification.differences import PRECISE
from showgrad.numeric.verification.point import Point
from showgrad.numeric.verification.survey import Case, Survey
from showgrad.numeric.verification.verdict import Check, Verdict

_MOST_IN_MPMATH, _MOST = 2_000, 5_000_000
"""Numbers of entries."""
_DOUBLE_TO_SINGLE = 16 * 2.0**-29
"""A bound on PyTorch's rounding error in float64, as a share of that in float32."""


def _by_pytorch(point: Point, names: tuple[str, ...], dtype: torch.dtype) -> Array:
    inputs = {
        name: torch.tensor(value, dtype=dtype if value.dtype.kind == "f" else None)
        for name, value in point.inputs.items()
    }
    moving, function = list(dict.fromkeys(names)), torch_function_of(point.model)

    def result(*values: torch.Tensor) -> torch.Tensor:
        given = inputs | dict(zip(moving, values, strict=True))
        return function(**{name: value.clone() for name, value in given.items()})  # type: ignore[no-any-return]

    derivative = result
    for name in names:
        derivative = torch.func.jacrev(derivative, moving.index(name))
    try:
        with torch.inference_mode(False), torch.enable_grad(), warnings.catch_warnings(action="ignore"):
            result(*map(inputs.__getitem__, moving))  # The function settles how to run at its first call.
            return derivative(*map(inputs.__getitem__, moving)).detach().double().numpy()
    except Exception as error:  # It is the user's code, and may raise anything.
        raise OracleError(f"torch.func cannot run {point.model.name}: {error}") from error


def _check(derivative: Derivative, cases: list[Case]) -> Check:
    subject, node, errors = str(derivative), derivative.form.value, []
    quantity = Quantity(subject, node.shape)
    for case in cases:
        point = case.point
        shape = sizes.concrete(node.shape, point.binding.sizes)
        if math.prod(shape) > _MOST:
            continue
        numbers = PRECISE if math.prod(shape) <= _MOST_IN_MPMATH else Floats()
        got = point.interpret(point.model.program, numbers).at(node).astype(np.float64)
        expected, single = (
            _by_pytorch(point, derivative.names, each).reshape(shape)
            for each in (torch.float64, torch.float32)
        )
        if not np.isfinite(expected).all():
            continue
        size, lost = np.abs(expected).max(), finite(difference(single, expected)).max()
        allowed = TOLERANCES["float64"] * size + _DOUBLE_TO_SINGLE * lost
        if (gap := difference(got, expected).max()) > allowed + 1e-100:  # mpmath's zero is not exact.
            mismatch = replace(quantity.mismatch(got, expected), sample=case.sample.number)
            return Check("pytorch", subject, "failed", "it differs from torch.func's", mismatches=(mismatch,))
        errors.append(gap / size if size > allowed else 0.0)
    if not errors:
        return Check(
            "pytorch", subject, "inconclusive", "no sample is small enough and has a finite reference"
        )
    finding = f"relative error {max(errors):.1e} against torch.func over {len(errors)} samples"
    return Check("pytorch", subject, "passed", finding)


def with_derivatives(verdict: Verdict, derivation: Derivation, derivatives: Iterable[Derivative]) -> Verdict:
    """The verdict with a line for each derivative that it has none for."""
    known = {each.subject for each in verdict.checks}
    if not (missing := [each for each in derivatives if str(each) not in known]):
        return verdict
    survey, checks = Survey(derivation, Oracle(derivation.model), {}, verdict.seed), list(verdict.checks)
    survey.samples = list(verdict.samples)
    cases: list[Case] = []
    for each in missing:
        try:
            cases = cases or survey.for_mpmath()
            checks.append(_check(each, cases))
        except OracleError as error:
            checks.append(Check("pytorch", str(each), "inconclusive", " ".join(str(error).split())))
    return replace(verdict, samples=tuple(survey.samples), checks=tuple(checks))
