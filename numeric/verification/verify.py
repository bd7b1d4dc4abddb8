"""Gathering the three kinds of evidence into a verdict."""

import platform
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from showgrad.derive.derivation import Derivation
from showgrad.derive.errors import Error, InputError
from showgrad.derive.signature import nearest
from showgrad.numeric.kernel import ALL_BACKENDS, BACKENDS, TENSOR_BACKENDS, Kernel
from showgrad.numeric.oracle import Oracle, OracleError
from showgrad.numeric.verification import precise, symbolic
from showgrad.numeric.verification.comparison import TOLERANCES
from showgrad.numeric.verification.sizing import NoSizes, checked_sizes, fitted
from showgrad.numeric.verification.survey import Survey
from showgrad.numeric.verification.trials import Trial
from showgrad.numeric.verification.verdict import Check, Verdict

References = Mapping[str, Callable[..., Any]]
"""Other implementations of a model, by their names. Each takes tensors by name."""


def _chosen(
    kind: str, asked: Any, known: Iterable[str], name_of: Callable[[Any], str] = str
) -> tuple[str, ...]:
    several = isinstance(asked, Iterable) and not isinstance(asked, str | type)
    names, known = tuple(dict.fromkeys(map(name_of, asked if several else [asked]))), tuple(known)
    for name in names or ("nothing",):
        if name not in known:
            raise InputError(
                f"there is no {kind} {name!r}{nearest(name, known) or '; choose from ' + ', '.join(known)}"
            )
    return names


def _dtype_name(dtype: Any) -> str:
    return np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")


def _device(asked: Any) -> torch.device:
    try:
        return torch.device(asked)
    except (RuntimeError, TypeError):
        raise InputError(f'{asked!r} is not a device: write "cpu", "cuda" or "cuda:1"') from None


def _present(device: torch.device) -> bool:
    if device.type == "cpu":
        return True
    module = getattr(torch, device.type, None)
    return bool(hasattr(module, "device_count") and (device.index or 0) < module.device_count())  # type: ignore[union-attr]


def _backends(asked: Any, device: torch.device) -> tuple[str, ...]:
    """On a CPU, Triton's interpreter is slow, and runs only when it is asked for."""
    able = ALL_BACKENDS if device.type == "cpu" else TENSOR_BACKENDS
    usual = [each for each in able if each in BACKENDS or (device.type == "cuda" and find_spec("triton"))]
    backends = tuple(usual) if asked is None else _chosen("back end", asked, ALL_BACKENDS)
    for backend in backends:
        if backend not in able:
            raise InputError(
                f"the {backend} back end does not run on {device}; choose from {', '.join(able)}"
            )
    return backends


def _versions(backends: Iterable[str]) -> dict[str, str]:
    packages = [
        "torch",
        "numpy",
        "sympy",
        "mpmath",
        *(["numba"] if "compiled" in backends else []),
    ]
    imported = ["showgrad", *(["triton"] if "triton" in backends and find_spec("triton") else [])]
    return {
        "python": platform.python_version(),
        **{
            name: import_module(name).__version__ for name in imported
        },  # These may have no such distribution.
        **{name: metadata.version(name) for name in packages},
    }


def verify(
    derivation: Derivation,
    *,
    backend: str | Iterable[str] | None = None,
    dtype: Any = None,
    device: Any = "cpu",
    sizes: Mapping[str, int] | None = None,
    seed: int = 0,
    references: References | None = None,
    kernel_of: Callable[[Derivation, str], Kernel] = Kernel,
) -> Verdict:
    """The verdict on a derivation, and on the kernel that `kernel_of` gives for each back end."""
    model, device = derivation.model, _device(device)
    backends = _backends(backend, device)
    dtypes = tuple(TOLERANCES) if dtype is None else _chosen("dtype", dtype, TOLERANCES, _dtype_name)
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"the seed must be a whole number that is not negative, not {seed!r}")
    if fixed := checked_sizes(model, sizes):
        fitted(model, dict.fromkeys(model.signature.size_names, 4), fixed)
    present = _present(device)
    survey = Survey(derivation, Oracle(model, device if present else "cpu"), fixed, int(seed))
    checks: list[Check] = []
    threads = torch.get_num_threads()
    try:
        # At our own sizes PyTorch's threads gain nothing, and on a busy machine they cost a factor of 2 or 3.
        torch.set_num_threads(threads if fixed else 1)
        checks += _of_derivation(survey)
        if present:
            checks += _of_kernels(survey, backends, dtypes, references or {}, kernel_of)
        else:
            checks.append(Check("pytorch", str(device), "inconclusive", "PyTorch finds no such device"))
    except (OracleError, NoSizes) as error:
        checks.append(Check("pytorch", "reference", "inconclusive", " ".join(str(error).split())))
    finally:
        torch.set_num_threads(threads)
    return Verdict(
        model=model.name,
        wrt=derivation.wrt,
        backends=backends,
        dtypes=dtypes,
        device=str(device),
        seed=int(seed),
        versions=_versions(backends),
        samples=tuple(survey.samples),
        checks=tuple(checks),
    )


def _of_derivation(survey: Survey) -> list[Check]:
    """The evidence that needs no kernel."""
    derivation, cases = survey.derivation, survey.for_mpmath()
    if not cases:
        reason = (
            "no sample has a finite reference"
            if survey.fits_mpmath
            else "even the smallest sizes are too large"
        )
        skipped = [
            Check("mpmath", subject, "not run", reason) for subject in (precise.PRINTED, precise.EVALUATED)
        ]
        return [Check("symbolic", precise.PRINTED, "not run", reason), *skipped]
    printed, evaluated = precise.precise_checks(
        derivation, {case.sample.number: case.point for case in cases}
    )
    survey.trusted = evaluated.status == "passed"
    points = ((case.point, case.sample) for case in survey.for_sympy(cases[0]))
    return [symbolic.symbolic_check(derivation, points), printed, evaluated]


def _of_kernels(
    survey: Survey,
    backends: tuple[str, ...],
    dtypes: tuple[str, ...],
    references: References,
    kernel_of: Callable[[Derivation, str], Kernel],
) -> list[Check]:
    model, device = survey.model, survey.oracle.device
    checks: list[Check] = []
    trials: dict[str, Trial] = {}
    for backend in backends:
        try:
            kernel = kernel_of(survey.derivation, backend)
        except Error as error:
            checks.append(Check("pytorch", backend, "inconclusive", f"there is no kernel: {error}", backend))
            continue
        trials |= {f"{backend}, {dtype}": Trial(kernel, dtype, device) for dtype in dtypes}
    if trials:
        first = next(iter(trials.values()))
        for name, function in references.items():
            trials[name] = Trial(first.kernel, first.dtype, device, Oracle(model, device, function))
    faithless = ""
    for number, case in enumerate(survey.cases()):
        if number == 0:
            faithless = survey.oracle.departure(case.point.inputs)
            if not survey.fits_mpmath:
                checks.append(
                    precise.printed_in_floats(
                        survey.derivation, survey.oracle, case.point, case.sample.number
                    )
                )
        for trial in trials.values():
            trial.run(case, survey)
    if faithless:  # The reference is not the user's function, so nothing follows from a comparison with it.
        return [Check("pytorch", "reference", "inconclusive", faithless)]
    return [*checks, *(trial.check(subject) for subject, trial in trials.items()), *survey.coverage()]
