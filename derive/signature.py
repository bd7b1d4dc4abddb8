"""Declared shapes and properties of a model's inputs, and the sizes that real arrays give them."""

import ast
import difflib
import operator
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy

from showgrad.derive import sizes
from showgrad.derive.errors import InputError, ModelError, Source
from showgrad.derive.nodes import Convolution, Gather, Node, Reshape, Slice, Var, variables, walk
from showgrad.derive.program import Program
from showgrad.derive.sizes import LEADING, Expr, Shape, Size

PROPERTIES = ("positive", "simplex", "symmetric", "spd", "mask", "constant", "index")
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
}


def nearest(word: str, known: Iterable[str]) -> str:
    """A hint to append to a message about an unknown name."""
    names = {str(each).casefold(): each for each in known if each != word}
    found = difflib.get_close_matches(str(word).casefold(), names, n=1)
    return f"; did you mean {names[found[0]]}?" if found else ""


@dataclass(frozen=True)
class Spec:
    """An input's shape and properties. `classes` is the C of `index C`."""

    shape: Shape
    properties: frozenset[str] = frozenset()
    classes: Size | None = None

    @property
    def differentiable(self) -> bool:
        return not self.properties & {"mask", "constant", "index"}


def _size(word: str, constants: Mapping[str, object]) -> Size:
    def read(tree: ast.expr) -> Size:
        match tree:
            case ast.Name(id=name):
                known = constants.get(name)
                return sympy.Integer(known) if type(known) is int else sizes.size_symbol(name)
            case ast.Constant(value=int(number)) if not isinstance(number, bool):
                return sympy.Integer(number)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](read(left), read(right))
        raise SyntaxError

    try:
        value = sizes.size(read(ast.parse(word, mode="eval").body))
    except (SyntaxError, ValueError, ZeroDivisionError, RecursionError, MemoryError):
        raise ModelError(
            f"{word!r} is not a size: write a name, an integer or an expression such as 4*H, "
            "with spaces between sizes"
        ) from None
    if value.is_number and not (value.is_Integer and value > 0):
        raise ModelError(f"the size {word} is not a positive integer")
    return value


def _words(text: str) -> list[str]:
    """Sizes are separated by spaces, but spaces around an operator or inside brackets separate nothing."""
    return re.sub(r"\s*([-+*/])\s*|(\()\s+|\s+(\))", r"\1\2\3", text).split()


def parse_spec(text: str, constants: Mapping[str, object]) -> Spec:
    """Read a declaration such as `"N C: simplex"`. A size may name one of the model's integer constants."""
    axes, _, tail = text.partition(":")
    if "," in axes:  # Typed as a tuple.
        axes = re.sub(r"^\s*[(\[](.*,.*)[)\]]\s*$", r"\1", axes).replace(",", " ")
    words = _words(axes.replace("…", "..."))
    if "..." in words[1:]:
        raise ModelError("... stands for leading axes, so it must come first")
    shape = tuple(LEADING if word == "..." else _size(word, constants) for word in words)
    properties, classes = set(), None
    rest = iter(_words(tail.replace(",", " ")))
    for word in rest:
        if word not in PROPERTIES:
            raise ModelError(f"unknown property {word!r}{nearest(word, PROPERTIES)}")
        properties.add(word)
        if word == "index":
            if (bound := next(rest, None)) is None:
                raise ModelError("index needs the number of classes, as in 'N: index C'")
            classes = _size(bound, constants)
    if properties & {"symmetric", "spd"} and (len(shape) < 2 or shape[-1] != shape[-2]):
        raise ModelError("a symmetric matrix must be square")
    if "simplex" in properties and shape[-1:] in ((), (LEADING,)):
        raise ModelError("a simplex needs a named last axis to sum over")
    kinds = properties - {"constant"}
    if len(kinds) > 1 and kinds not in (
        {"positive", "simplex"},
        {"symmetric", "spd"},
        {"symmetric", "positive"},
    ):
        raise ModelError(f"the properties {' and '.join(sorted(kinds))} do not go together")
    return Spec(shape, frozenset(properties), classes)


@dataclass(frozen=True)
class Requirement:
    """A condition on sizes that a line of the model relies on."""

    condition: Expr
    reason: str
    source: Source | None


@dataclass(frozen=True)
class Binding:
    """Values of the named sizes. `leading` holds the axes written `...`; their product is among `sizes`."""

    sizes: Mapping[str, int]
    leading: tuple[int, ...] = ()

    def shape(self, shape: Shape) -> tuple[int, ...]:
        """The shape that a user sees. Kernels work on `sizes.concrete(shape, self.sizes)` instead."""
        flat = sizes.concrete(shape, self.sizes)
        return self.leading + flat[1:] if shape[:1] == (LEADING,) else flat


def conditions(value: Node) -> Iterator[tuple[Expr, str]]:
    """What must be true of the sizes for this node to exist, with each condition in words."""
    for size in (*value.shape, *(() if value.steps is None else (value.steps,))):
        if not size.is_Symbol:
            yield sympy.Eq(sympy.floor(size), size), f"the size {size} must be a whole number"
            yield sympy.Ge(size, 1), f"the size {size} must be at least 1"
    if isinstance(value, Slice):
        length = value.value.shape[value.axis]
        last = sizes.size(value.start + (0 if value.drop else (value.shape[value.axis] - 1) * value.step))
        yield sympy.Ge(value.start, 0), f"position {value.start} must not be negative"
        yield sympy.Lt(last, length), f"position {last} must lie within an axis of size {length}"
    if isinstance(value, Convolution) and value.face != "weight":
        filters = value.operands[1].shape[0]
        share = filters / value.groups
        yield sympy.Eq(sympy.floor(share), share), f"{filters} filters must split into {value.groups} groups"
    if isinstance(value, Reshape):
        before, after = sizes.product(value.value.shape), sizes.product(value.shape)
        yield sympy.Eq(before, after), f"{before} elements must fill {sizes.shape_text(value.shape)}"


class Signature:
    """What a model accepts.

    `size_names` lists the named sizes. `requirements` are the conditions on them. `skips` gives, for an
    index input, the one value outside its range that every lookup by it ignores.
    """

    def __init__(self, specs: Mapping[str, Spec], program: Program) -> None:
        self.specs = specs
        declared = [size for spec in specs.values() for size in spec.shape]
        self.size_names = tuple(
            dict.fromkeys(each.name for size in declared for each in sorted(size.free_symbols, key=str))
        )
        self.solutions = self._plan_solutions()
        found: dict[Expr, Requirement] = {}
        lookups: dict[str, set[int | None]] = {}
        lines = [(var, None) for var in program.inputs] + [
            (each.value, each.source) for each in program.equations
        ]
        for root, source in lines:
            for value in walk(root):
                for condition, reason in conditions(value):
                    if condition is not sympy.true:
                        found.setdefault(condition, Requirement(condition, reason, source))
                if isinstance(value, Gather):
                    behind: set[Var] = program.needed_by(variables(value.operands[1]))
                    for var in behind.intersection(program.inputs):
                        lookups.setdefault(var.name, set()).add(value.skip)
        self.requirements = tuple(found.values())
        self.skips = {
            name: skip
            for name, (skip, *others) in lookups.items()
            if skip is not None and not others and specs[name].classes is not None
        }

    def _plan_solutions(self) -> list[tuple[str, str, int, Size]]:
        """For each size: the input and axis (from the end) that settle it, and its formula in `length`."""
        length = sizes.size_symbol("axis length")
        axes = [
            (name, axis - len(spec.shape), size)
            for name, spec in self.specs.items()
            for axis, size in enumerate(spec.shape)
        ]
        axes.sort(key=lambda each: not each[2].is_Symbol)
        known, solutions = {LEADING}, []
        for _ in self.size_names:
            for name, axis, size in axes:
                unknown = size.free_symbols - known
                if len(unknown) == 1 and not size.has(sympy.floor):
                    symbol = unknown.pop()
                    roots = [length] if size == symbol else sympy.solve(size - length, symbol)
                    if len(roots) == 1:
                        known.add(symbol)
                        solutions.append((symbol.name, name, axis, roots[0]))
        mentioned = [
            each for spec in self.specs.values() for each in (*spec.shape, spec.classes or sizes.ONE)
        ]
        if missing := sympy.Tuple(*mentioned).free_symbols - known:
            names = " and ".join(sorted(map(str, missing)))
            raise ModelError(
                f"no input's shape settles the size {names}: give it an axis of its own, or a number"
            )
        return solutions

    def unmet(self, values: Mapping[str, int]) -> Requirement | None:
        """The first requirement that these sizes break."""
        return next((each for each in self.requirements if not sizes.evaluate(each.condition, values)), None)

    def bind(self, shapes: Mapping[str, Sequence[int]]) -> Binding:
        """Work out the sizes from the shape of every input, or say which input does not fit."""

        def described(name: str) -> str:
            declared = sizes.shape_text(self.specs[name].shape)
            return f"{name} has shape {tuple(shapes[name])} and is declared {declared}"

        leading: tuple[int, ...] | None = None
        origins: dict[str, str] = {}
        for name, spec in self.specs.items():
            spare = len(shapes[name]) - len(spec.shape)
            open_ended = spec.shape[:1] == (LEADING,)
            if spare < -1 if open_ended else spare != 0:
                raise InputError(f"{described(name)}: the number of axes differs")
            if 0 in shapes[name]:
                raise InputError(f"{described(name)}: an axis is empty, and every size must be at least 1")
            if open_ended and leading is None:
                leading, origins[LEADING.name] = tuple(shapes[name][: spare + 1]), name
        values = {} if leading is None else {LEADING.name: int(sympy.prod(leading))}
        for symbol, name, axis, formula in self.solutions:
            found = sympy.S(sizes.evaluate(formula, {**values, "axis length": shapes[name][axis]}))
            if not (found.is_Integer and found > 0):
                raise InputError(f"{described(name)}: that would make {symbol} = {found}")
            values[symbol], origins[symbol] = int(found), name
        binding = Binding(values, leading or ())
        if broken := self.unmet(values):
            names = sorted(each.name for each in broken.condition.free_symbols)
            given = ", ".join(f"{name} = {values[name]}" for name in names)
            line = f"{broken.source}: {broken.source.text}\n    " if broken.source else ""
            raise InputError(f"{line}{broken.reason}, but the inputs give {given}")
        for name, spec in self.specs.items():
            if (expected := binding.shape(spec.shape)) != tuple(shapes[name]):
                symbols = sorted(each.name for each in sympy.Tuple(*spec.shape).free_symbols)
                causes = [
                    f"{'...' if each == LEADING.name else each} = "
                    f"{leading if each == LEADING.name else values[each]} from {origins[each]}"
                    for each in symbols
                ]
                raise InputError(
                    f"{described(name)}: expected {expected}" + "".join(f", {each}" for each in causes)
                )
        return binding
