"""Random inputs that are valid for a model."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import TypeAlias

import numpy as np

from showgrad.derive import nodes, sizes
from showgrad.derive.errors import InputError
from showgrad.derive.model import Model
from showgrad.derive.nodes import Node, Var, walk
from showgrad.derive.signature import Binding
from showgrad.numeric.eager import Array
from showgrad.numeric.verification import conditioning
from showgrad.numeric.verification.sizing import binding_of, checked_sizes, fitted

Inputs: TypeAlias = dict[str, Array]
Recipe: TypeAlias = Mapping[str, tuple[str, float]]
"""For each input, one of `STYLES` and a scale."""

Style: TypeAlias = Callable[[np.random.Generator, tuple[int, ...]], Array]


def _among(*values: float) -> Style:
    return lambda rng, shape: rng.choice(values, shape)


EDGES: Mapping[str, Style] = {
    f"among {each}": _among(*each) for each in ((0, 0.5, 1), (0, 1, 2), (-1, 0, 1), (0.5, 1), (0, 0.5))
}
"""Ways to land on the ends of a domain, for functions that `ties` takes beyond it."""
STYLES: Mapping[str, Style] = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "unit": lambda rng, shape: rng.uniform(0.05, 0.95, shape),
    "small": lambda rng, shape: rng.uniform(-0.3, 0.3, shape),
    "large": lambda rng, shape: rng.uniform(2, 5, shape),
    "negative": lambda rng, shape: rng.uniform(-0.95, -0.05, shape),
    "near identity": conditioning.near_identity,
    "ties": _among(-1, 0, 0, 0.5, 1, 2),
    **EDGES,
}
"""Ways to draw real numbers. `ties` lands on kinks; the others but `normal` suit functions with a domain."""

_DOMAINS = [
    ("unit", 1.0),
    ("large", 1.0),
    ("small", 1.0),
    ("negative", 1.0),
    ("unit", 0.01),
    ("large", 100.0),
]
_MIXTURES = 150


def _behind(value: Node) -> Node:
    while isinstance(value, nodes.Transpose | nodes.Reshape | nodes.Slice | nodes.Flip):
        value = value.value
    return value


def fan_ins(model: Model) -> dict[str, sizes.Size]:
    """The inputs that act as weights, each with the number of terms that its products add up."""
    found: dict[str, sizes.Size] = {}
    for node in walk(*(each.value for each in model.program.equations)):
        if isinstance(node, nodes.Contract):
            summed = list(node.summed)
            factors = sorted(map(_behind, reversed(node.operands)), key=lambda each: each.ndim != 2)
        elif isinstance(node, nodes.Convolution):
            summed, factors = list(node.operands[1].shape[1:]), [_behind(node.operands[1])]
        else:
            continue
        names = [each.name for each in factors if isinstance(each, Var) and each in model.program.inputs]
        if names:
            found.setdefault(
                next((name for name in names if name[0] == "W"), names[0]), sizes.product(summed)
            )
    return found


class Sampler:
    """Draws inputs with their declared properties. Weights are scaled so that products stay near 1."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._fan_ins = fan_ins(model)
        self._careful: Recipe | None = None

    def uniform(self, style: str, scale: float = 1.0) -> Recipe:
        return dict.fromkeys(self.model.specs, (style, scale))

    def draw(self, binding: Binding, recipe: Recipe, rng: np.random.Generator) -> Inputs:
        """Float64 arrays, but int64 for indices. Masks hold 0.0 and 1.0."""
        return {name: np.asarray(self._drawn(name, binding, *recipe[name], rng)) for name in self.model.specs}

    def _drawn(
        self, name: str, binding: Binding, style: str, scale: float, rng: np.random.Generator
    ) -> Array:
        spec = self.model.specs[name]
        shape, properties = binding.shape(spec.shape), spec.properties
        if spec.classes is not None:
            indices = rng.integers(int(sizes.evaluate(spec.classes, binding.sizes)), size=shape)
            skip = self.model.signature.skips.get(name)
            return indices if skip is None else np.where(rng.random(shape) < 0.2, skip, indices)
        if "mask" in properties:
            return np.asarray(rng.random(shape) < _density(style), np.float64)
        values = np.asarray(STYLES[style](rng, shape), np.float64)
        if "simplex" in properties:
            values = np.exp(values * min(scale, 3))
            return values / values.sum(-1, keepdims=True)
        if "spd" in properties:
            values = values @ values.swapaxes(-1, -2) / shape[-1] + np.eye(shape[-1]) / 2
        if "positive" in properties and (values <= 0).any():
            values = np.abs(values) + (0.5 if style in ("ties", *EDGES) else 0.1)
        if properties & {"symmetric", "spd"}:
            values = (values + values.swapaxes(-1, -2)) / 2
        if style in ("normal", "small") and name in self._fan_ins:
            scale /= math.sqrt(sizes.evaluate(self._fan_ins[name], binding.sizes))
        return values * scale

    def find(
        self,
        binding: Binding,
        scale: float,
        rng: np.random.Generator,
        usable: Callable[[Inputs], bool],
        tries: int,
    ) -> Inputs | None:
        """Inputs that are `usable`: normal ones if they will do, else ones from a narrower range.

        The range is narrowed for as few inputs as can be, and remembered.
        """
        if conditioning.inverted(self.model):
            recipes = islice(self._matrix_recipes(scale, rng), 2 * tries)
            draws = (self.draw(binding, recipe, rng) for recipe in recipes)
            if found := next(filter(usable, conditioning.best_first(self.model, binding, draws)), None):
                return found
        for _, recipe in zip(range(tries), self._recipes(scale, rng), strict=False):
            if not usable(inputs := self.draw(binding, recipe, rng)):
                continue
            if self._careful is None and any(style != "normal" for style, _ in recipe.values()):
                for name in self.model.specs:
                    wider = {**recipe, name: ("normal", 1.0)}
                    if all(usable(self.draw(binding, wider, rng)) for _ in range(4)):
                        recipe = wider
                self._careful = recipe
                return other if usable(other := self.draw(binding, recipe, rng)) else inputs
            return inputs
        return None

    def of_full_rank(self, values: dict[str, int], fixed: Mapping[str, int]) -> dict[str, int]:
        """Sizes near these, at which the matrices that the model inverts need not be singular."""
        rng, recipes = np.random.default_rng(0), [self.uniform(each) for each in ("near identity", "normal")]
        return conditioning.of_full_rank(
            self.model, values, fixed, lambda binding: (self.draw(binding, each, rng) for each in recipes)
        )

    def _matrix_recipes(self, scale: float, rng: np.random.Generator) -> Iterator[Recipe]:
        """Ways to draw for a model that inverts matrices: A suits X near I, and I − A suits a small X."""
        yield from [self.uniform("normal", scale)] * 3
        yield from (
            self.uniform(style, size) for size in (scale, 1.0) for style in ("near identity", "small")
        )
        specs, near = self.model.specs, ("near identity", 1.0)
        for other in _DOMAINS[:3]:
            yield {name: near if len(spec.shape) > 1 else other for name, spec in specs.items()}
        ways = [near] * 4 + [("small", 1.0), ("normal", 1.0), ("unit", 1.0), ("large", 1.0)]
        while True:
            yield {name: ways[rng.integers(len(ways))] for name in specs}

    def _recipes(self, scale: float, rng: np.random.Generator) -> Iterator[Recipe]:
        yield self.uniform("normal", scale)
        if careful := self._careful:
            yield {name: (style, factor * scale) for name, (style, factor) in careful.items()}
            yield careful
        yield from (self.uniform("normal", scale), self.uniform("normal"))
        yield from (self.uniform(*each) for each in _DOMAINS)
        for _ in range(_MIXTURES):
            yield {name: _DOMAINS[rng.integers(len(_DOMAINS))] for name in self.model.specs}


def _density(style: str) -> float:
    """The share of ones in a mask. A search through the styles also meets all ones and all zeros."""
    return {"large": 1.0, "negative": 0.0, "small": 0.15}.get(style, 0.6)


def draw_seeds(model: Model, binding: Binding, rng: np.random.Generator) -> list[Array]:
    """A random incoming gradient for each output. One of all ones would hide mistakes in a softmax."""
    return [np.asarray(rng.standard_normal(binding.shape(each.shape))) for each in model.program.outputs]


def laid_out(value: Array, layout: str) -> Array:
    """A copy with the same elements, contiguous, transposed, strided or reversed. Any gaps hold poison."""
    if layout == "contiguous" or value.ndim == 0:
        return np.array(value, order="C")
    if layout == "transposed":
        return np.array(value, order="F")
    if layout == "reversed":
        return np.flip(np.flip(value).copy())
    poison = np.nan if value.dtype.kind == "f" else np.iinfo(np.int32).max
    view = np.full((*value.shape[:-1], 2 * value.shape[-1] + 1), poison, value.dtype)[..., 1::2]
    view[...] = value
    return view


def sample_inputs(model: Model, sizes: Mapping[str, int], rng: np.random.Generator) -> Inputs:
    """Inputs by name at these sizes, on which the function is finite."""
    from showgrad.numeric.oracle import Oracle

    given = checked_sizes(model, sizes)
    binding = binding_of(fitted(model, dict.fromkeys(model.signature.size_names, 4), given))
    oracle = Oracle(model)

    def finite(inputs: Inputs) -> bool:
        return all(np.isfinite(each).all() for each in oracle(inputs)[0])

    if (inputs := Sampler(model).find(binding, 1.0, rng, finite, tries=_MIXTURES)) is None:
        raise InputError(
            f"found no inputs on which {model.name} is finite; declare properties such as positive"
        )
    return inputs
