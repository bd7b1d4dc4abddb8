"""Choosing sizes that a model accepts."""

import operator
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy

from showgrad.derive import lowering, sizes
from showgrad.derive.errors import InputError
from showgrad.derive.model import Model
from showgrad.derive.nodes import Contract, Determinant, Node, Solve, walk
from showgrad.derive.signature import Binding, Requirement, nearest
from showgrad.derive.sizes import LEADING, Size

_REACH = 1024
"""How far from the size that was wanted to look for one that fits."""
_ROUNDS = 60
_MOST_ELEMENTS = 10**9


class NoSizes(InputError):
    """No sizes were found that meet all of a model's requirements."""

    def __init__(self, broken: Requirement, values: Mapping[str, int]) -> None:
        line = f"{broken.source}: {broken.source.text}\n    " if broken.source else ""
        given = ", ".join(f"{name} = {values[name]}" for name in _names(broken))
        super().__init__(f"{line}{broken.reason}, which fails at {given}; give sizes that fit")


def _names(requirement: Requirement) -> list[str]:
    return sorted(each.name for each in requirement.condition.free_symbols)


def checked_sizes(model: Model, given: Mapping[str, Any] | None) -> dict[str, int]:
    """Sizes that a user gave. The product of the axes written `...` goes by the name `...`."""
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f'sizes must map names to numbers, as in {{"T": 5}}, not {given!r}')
    names = model.signature.size_names
    shown = ["..." if name == LEADING.name else name for name in names]
    found = {}
    for name, value in (given or {}).items():
        if name not in (*names, *shown):
            hint = nearest(str(name), shown) or f"; it has {', '.join(shown) or 'none'}"
            raise InputError(f"{model.name} has no size {name}{hint}")
        if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
            raise InputError(f"the size {name} must be a positive integer, not {value!r}")
        found[LEADING.name if name == "..." else name] = operator.index(value)
    if found and (elements := cost(model, dict.fromkeys(names, 1) | found)[0]) > _MOST_ELEMENTS:
        raise InputError(
            f"at these sizes {model.name} holds {elements:.1e} numbers; the limit is {_MOST_ELEMENTS:.0e}"
        )
    return found


def loop_lengths(model: Model) -> set[Size]:
    roots = (each.value for each in model.program.equations)
    return {node.steps for node in walk(*roots) if node.steps is not None}


def time_names(model: Model) -> set[str]:
    """The sizes that say how long a loop runs."""
    return {each.name for length in loop_lengths(model) for each in length.free_symbols}


def fitted(model: Model, wanted: Mapping[str, int], fixed: Mapping[str, int]) -> dict[str, int]:
    """Sizes near those `wanted` that meet the model's requirements. Those that are `fixed` do not move."""
    values, signature = {**wanted, **fixed}, model.signature
    rng = np.random.default_rng(0)
    for _ in range(_ROUNDS):
        if (broken := signature.unmet(values)) is None:
            return values
        free = [name for name in _names(broken) if name not in fixed]
        if not free:
            break
        earlier = signature.requirements[: signature.requirements.index(broken) + 1]
        offsets = (sign * distance for distance in range(1, _REACH // len(free)) for sign in (1, -1))
        moves = ({**values, name: values[name] + offset} for offset in offsets for name in free)
        candidates = (
            each for each in moves if min(each.values()) > 0 and sizes.evaluate(broken.condition, each)
        )
        first = next(candidates, None)
        if first is None and len(free) == 1 and len(values) - len(fixed) == 1:
            break
        if first is not None and not _meets(earlier, first):
            first = next((each for each in candidates if _meets(earlier, each)), first)
        # Where no one size can mend it, start from somewhere else.
        values = first or values | {name: int(rng.integers(1, 2 * values[name] + 8)) for name in free}
    if (broken := signature.unmet(values)) is None:
        return values
    raise NoSizes(broken, values)


def _meets(requirements: tuple[Requirement, ...], values: Mapping[str, int]) -> bool:
    return all(sizes.evaluate(each.condition, values) for each in reversed(requirements))


def binding_of(values: Mapping[str, int], axes: int = 1) -> Binding:
    """Sizes with the product of the leading axes spread over that many axes, where it divides."""
    if LEADING.name not in values:
        return Binding(dict(values))
    count = values[LEADING.name]
    factor = sympy.primefactors(count)[0] if count > 1 else 1
    shapes = {0: () if count == 1 else (count,), 1: (count,), 2: (factor, count // factor)}
    return Binding(dict(values), shapes.get(axes, (count // factor, 1, factor)))


_costs: "weakref.WeakKeyDictionary[Model, tuple[Size, Size]]" = weakref.WeakKeyDictionary()


def _elements(node: Node) -> Size:
    return sympy.Mul(*node.shape, node.steps or 1)


def cost(model: Model, values: Mapping[str, int]) -> tuple[int, int]:
    """How many elements a forward pass touches, and how many multiplications its products take."""
    if model not in _costs:
        program = lowering.lowered(model.program)
        everything = list(walk(*program.inputs, *(each.value for each in program.equations)))
        products = []
        for node in everything:
            if isinstance(node, Contract):
                products.append(sympy.Mul(_elements(node), *node.summed))
            elif isinstance(node, Solve | Determinant):
                products.append(_elements(node.value) * node.value.shape[-1])
        _costs[model] = sympy.Add(*map(_elements, everything)), sympy.Add(*products)
    elements, multiplications = sizes.concrete(_costs[model], values)
    return elements, multiplications
