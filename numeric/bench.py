"""Timing a model's kernels beside eager PyTorch, forward and backward."""

import json
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from showgrad.derive.derivation import Derivation
from showgrad.derive.errors import Error, InputError
from showgrad.derive.model import Model
from showgrad.derive.sizes import LEADING
from showgrad.numeric.kernel import BACKENDS, Kernel
from showgrad.numeric.threads import get_threads
from showgrad.numeric.verification.sampling import draw_seeds, sample_inputs
from showgrad.numeric.verification.sizing import checked_sizes, cost, fitted

EAGER = "eager PyTorch"
_USUAL_SIZES = {"T": 35, "B": 32, LEADING.name: 4096}
_MOST_ELEMENTS, _MOST_MULTIPLICATIONS = 3e7, 1e9
_TOLERANCES = {"float32": 2e-3, "float64": 1e-8}
_ROUNDS, _SECONDS, _REST = 3, 0.15, 0.05


class Disagreement(Error):
    """A kernel's results are not PyTorch's, so its time means nothing."""


@dataclass(frozen=True)
class Timings:
    """The shortest time in seconds for one forward and backward pass, by contender."""

    model: str
    sizes: dict[str, int]
    dtype: str
    threads: int
    seconds: dict[str, float]

    @property
    def speedups(self) -> dict[str, float]:
        """How many times as fast as eager PyTorch each contender is."""
        return {name: self.seconds[EAGER] / each for name, each in self.seconds.items()}

    def to_json(self) -> str:
        return json.dumps({**asdict(self), "speedups": self.speedups}, indent=2)

    def __str__(self) -> str:
        sizes = "".join(f"{name} = {size}, " for name, size in self.sizes.items())
        rows = [
            f"{name:<14}{1e3 * each:>12.4f}{self.speedups[name]:>9.2f}×"
            for name, each in self.seconds.items()
        ]
        heading = f"{self.model}: forward and backward, {sizes}{self.dtype}, threads: {self.threads}"
        return "\n".join([heading, f"{'':<14}{'ms':>12}{'speed-up':>10}", *rows])


def shortest(call: Callable[[], object], seconds: float = _SECONDS) -> float:
    """The shortest time that a call takes, of at least three calls, or as many as fit in `seconds`."""
    times, deadline = list[float](), time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def _sizes(model: Model, given: Mapping[str, int] | None) -> dict[str, int]:
    """The usual sizes, made smaller where there are so many that their product would be huge."""
    fixed = checked_sizes(model, given)
    for other in (64, 32, 16, 8):
        values = fitted(
            model, {name: _USUAL_SIZES.get(name, other) for name in model.signature.size_names}, fixed
        )
        elements, multiplications = cost(model, values)
        if elements <= _MOST_ELEMENTS and multiplications <= _MOST_MULTIPLICATIONS:
            break
    return values


def _eager(derivation: Derivation, inputs: dict[str, Any], seeds: list[Any]) -> Callable[[], list[Any]]:
    import torch

    from showgrad.numeric.oracle import torch_function_of

    function = torch_function_of(derivation.model)
    tensors = {
        name: torch.tensor(each, requires_grad=name in derivation.wrt) for name, each in inputs.items()
    }
    wrt, incoming = [tensors[name] for name in derivation.wrt], [torch.tensor(each) for each in seeds]

    def run() -> list[Any]:
        result = function(**tensors)
        outputs = list(result) if derivation.model.returns_tuple else [result]
        live = [place for place, each in enumerate(outputs) if each.requires_grad]
        if not live:
            return outputs
        ends, weights = [outputs[place] for place in live], [incoming[place] for place in live]
        return [*outputs, *torch.autograd.grad(ends, wrt, weights, materialize_grads=True)]

    return run


def _compare(kernel: Kernel, result: tuple[Any, dict[str, Any]], expected: list[Any], dtype: str) -> None:
    outputs = result[0] if kernel.model.returns_tuple else [result[0]]
    found = [
        *(("the result", each) for each in outputs),
        *((f"d{name}", each) for name, each in result[1].items()),
    ]
    wanted = [each.detach().numpy() for each in expected]
    largest = max(float(np.abs(each).max()) for each in wanted)
    for (name, ours), theirs in zip(found, wanted, strict=False):
        allowed = _TOLERANCES[dtype] * max(float(np.abs(theirs).max()), 1e-3 * largest)
        if not (error := np.abs(ours - theirs).max()) <= allowed:
            raise Disagreement(
                f"the {kernel.backend} kernel of {kernel.model.name} and PyTorch differ by {error:.2g} "
                f"in {name} in {dtype}, so nothing was timed; verify says which of them is off"
            )


def bench(
    model: Model,
    sizes: Mapping[str, int] | None = None,
    dtype: str = "float32",
    backends: Iterable[str] | None = None,
) -> Timings:
    """Time each back end and eager PyTorch in turn, on the same inputs, having checked that they agree."""
    if dtype not in _TOLERANCES:
        raise InputError(f"the dtype must be float32 or float64, not {dtype!r}")
    derivation, values, rng = Derivation(model), _sizes(model, sizes), np.random.default_rng(0)
    kernels = [
        Kernel(derivation, each)
        for each in ([backends] if isinstance(backends, str) else backends or BACKENDS)
    ]
    drawn = sample_inputs(model, values, rng)
    inputs = {name: each.astype(dtype) if each.dtype.kind == "f" else each for name, each in drawn.items()}
    binding = model.signature.bind({name: each.shape for name, each in inputs.items()})
    seeds = [each.astype(dtype) for each in draw_seeds(model, binding, rng)]
    calls: dict[str, Callable[[], Any]] = {EAGER: _eager(derivation, inputs, seeds)}
    expected = calls[EAGER]()
    for kernel in kernels:
        call = partial(
            kernel.value_and_vjp, tuple(seeds) if model.returns_tuple else seeds[0], *inputs.values()
        )
        _compare(kernel, call(), expected, dtype)
        calls[kernel.backend] = call
    seconds = dict.fromkeys(calls, float("inf"))
    for _ in range(_ROUNDS):
        for name, each in calls.items():
            time.sleep(_REST)  # The threads of the last contender spin for a while.
            seconds[name] = min(seconds[name], shortest(each))
    shown = {"..." if name == LEADING.name else name: size for name, size in values.items()}
    return Timings(model.name, shown, dtype, get_threads(), seconds)
