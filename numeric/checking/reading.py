"""Reading one side of a claim: the model language, with steps, indices and gradients added."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol, get_args

import numpy as np
import sympy

from showgrad.derive import build, readable, slopes, sweep
from showgrad.derive.errors import ModelError, ShapeError
from showgrad.derive.nodes import Node, Pointwise, Var
from showgrad.derive.program import Program
from showgrad.derive.reading import formula
from showgrad.derive.reading.expressions import Method
from showgrad.derive.reading.registry import OPERATIONS, operation_of
from showgrad.derive.reading.scope import Frame, Ledger
from showgrad.derive.reading.source import Text
from showgrad.derive.reading.statements import Reader
from showgrad.derive.reading.values import Opaque, Value, as_number, imported, is_number, require, tensor
from showgrad.derive.scalars import by_value, substitute, transform
from showgrad.derive.signature import Spec, nearest
from showgrad.derive.sizes import ONE, ZERO, Expr, Shape, Size
from showgrad.numeric.checking import terms
from showgrad.numeric.checking.names import Meaning, Names, NotJudged, Refused
from showgrad.numeric.checking.terms import Leaf, Read, Term, index_symbol
from showgrad.numeric.functions import FUNCTIONS

_SPACES = {"np": "np", "numpy": "np", "sg": "sg", "torch": "torch", "F": "F", "math": "math"}
_COMBINATIONS: Mapping[str, Callable[..., Any]] = {
    "sum": np.sum,
    "prod": np.prod,
    "max": lambda values, axis: np.max(values, axis, initial=-np.inf),
    "stack": lambda values, axis: values,
}
_OVER = re.compile(rf"({'|'.join(_COMBINATIONS)})_([a-z]\d*)")
_LIMITS = ("is limited to", "nested too deeply", "not part of the", "far beyond the range", "too long")


class Misshapen(Exception):
    """The arrays in a claim do not fit together."""


class Defined(Protocol):
    """The names that the claims themselves define."""

    def meaning(self, name: str) -> Meaning | None: ...

    def read(self, name: str, step: Expr | None) -> tuple[Leaf, Shape, Size | None] | None: ...

    def __contains__(self, name: str) -> bool: ...


@contextmanager
def explained() -> Iterator[None]:
    """Sort the reader's refusals into claims that are wrong, unreadable or not allowed."""
    try:
        yield
    except ModelError as error:
        lines = str(error).removeprefix(f"{error.source}: ").splitlines()
        if isinstance(error, ShapeError):
            raise Misshapen(": ".join(each.strip() for each in lines if each.strip())) from None
        raise (Refused if any(each in lines[0] for each in _LIMITS) else NotJudged)(lines[0]) from None
    except RecursionError:
        raise Refused("the claim is nested too deeply") from None


def parse(text: str) -> ast.expr:
    with explained():
        tree = formula.parse(text)
    if hidden := next((each for each in ast.walk(tree) if getattr(each, "id", "").startswith("__")), None):
        raise Refused(f"{ast.unparse(hidden)} is not part of the formula language")
    return tree


@dataclass
class Scope:
    """What a claim can name. `ranges` holds each index in use, and the values that its uses let it take.

    With `opening`, an unknown letter in a subscript becomes a new index. `identity` is the size of `I`.
    """

    names: Names
    defined: Defined
    ranges: dict[str, list[tuple[int, Expr, Expr]]] = field(default_factory=dict)
    opening: bool = False
    identity: Size | None = None

    def range(self, index: str) -> tuple[Expr, Expr]:
        if not self.ranges[index]:
            raise NotJudged(f"nothing says what {index} runs over")
        return min(self.ranges[index], key=lambda each: each[0])[1:]

    def meaning(self, name: str) -> Meaning | None:
        return self.defined.meaning(name) or self.names.lookup(name)

    def knows(self, name: str) -> bool:
        return name in self.defined or bool(self.meaning(name)) or name in self.names.numbers

    def value(self, tree: ast.expr) -> Value:
        with explained():
            return _Side(self).evaluate(tree)

    def term(self, tree: ast.expr) -> Term:
        with explained():
            return _Side(self).term(tree)


class _Side(Reader):
    def __init__(self, scope: Scope) -> None:
        self.specs: dict[str, Spec] = {}
        super().__init__(Ledger(self.specs), scope.names.truth.model.library or "numpy")
        self.frames = [Frame(Text("claim", ("",)), {})]
        self.scope, self.names = scope, scope.names
        self.leaves: dict[Leaf, Var] = {}
        self.free: dict[str, None] = {}
        self.holes: dict[str, Var] = {}
        self.callees: set[ast.expr] = set()
        """A name that is called is a function, even if a value shares it, as `var` often does."""

    def term(self, tree: ast.expr) -> Term:
        def uncast(node: Node) -> Node:
            if not (isinstance(node, Pointwise) and node.expr.has(as_number)):
                return node
            expr = transform(node.expr, lambda part: part.args[0] if isinstance(part, as_number) else part)
            return build.pointwise(expr, node.operands, node.shape, node.steps)

        node, tidied = tensor(self.evaluate(tree)), build.rewriter(uncast)
        program = Program((), tuple(self.ledger.equations.values()), ()).rewritten(tidied)
        return Term(tidied(node), program, {var: leaf for leaf, var in self.leaves.items()}, tuple(self.free))

    def _inner(self, tree: ast.expr, bound: str = "") -> Term:
        found = _Side(self.scope).term(tree)
        self.free |= dict.fromkeys(each for each in found.free if each != bound)
        return found

    def _leaf(self, leaf: Leaf, shape: Shape, classes: Size | None = None, spec: Spec | None = None) -> Var:
        if leaf not in self.leaves:
            name = f"leaf {len(self.leaves)}"
            self.specs[name] = spec or Spec(shape)
            self.leaves[leaf] = Var(shape, None, (), name, "input", bound=classes)
        return self.leaves[leaf]

    def evaluate(self, tree: ast.expr) -> Value:
        with self.located(tree):
            match tree:
                case ast.Name(id=name):
                    return (
                        FUNCTIONS[name] if tree in self.callees and name in FUNCTIONS else self._named(name)
                    )
                case ast.Attribute(value=ast.Name(id="np"), attr="newaxis"):
                    return None
                case ast.Attribute() if (found := self._of_library(tree)) is not None:
                    return found
                case ast.BinOp(op=ast.Div(), right=below) if self._is_gradient(below):
                    raise NotJudged("it divides by a gradient; write g dh/dW as chain(g, h, W)")
                case ast.Subscript() if (found := self._subscripted(tree)) is not None:
                    return found
                case ast.Call(func=ast.Name(id=name)) if (found := self._special(name, tree)) is not None:
                    return found
        return super().evaluate(tree)

    def _is_gradient(self, tree: ast.expr) -> bool:
        name = tree.value if isinstance(tree, ast.Subscript) else tree
        meaning = self.names.lookup(name.id) if isinstance(name, ast.Name) else None
        return bool(meaning and any(each.of for each in (*meaning.bare, *meaning.stepped)))

    def _named(self, name: str) -> Value:
        scope = self.scope
        if (symbol := index_symbol(name)).name in scope.ranges:
            self.free[symbol.name] = None
            return symbol
        if found := self.holes.get(name) or self._read(name, None):
            return found
        if name in self.names.numbers:
            number = self.names.numbers[name]
            return int(number) if number.is_Integer else number
        if name.endswith("_t") and self.names.truth.lengths and scope.knows(name[:-2]):
            return self.evaluate(parse(f"{name[:-2]}[t]"))
        if name in _SPACES:
            return Opaque("library")
        if name == "I" and scope.identity is not None:
            return OPERATIONS["sg", "eye"](scope.identity)
        if name in FUNCTIONS or name in formula.NUMBERS:
            return FUNCTIONS.get(name) or imported(formula.NUMBERS[name])
        if name == "float":
            return imported(float)
        if name == "dy" and len(self.names.seeds) == 1:
            raise NotJudged("dy is not a name of the model; the incoming gradient is dout")
        if name == "t" and self.names.truth.lengths:
            raise NotJudged("t is on the right but not on the left; add the steps up with sum_t(...)")
        raise NotJudged(
            f"{name} is not a name of the model{nearest(name, [*self.names.known(), *FUNCTIONS])}"
        )

    def _read(self, name: str, key: ast.expr | None) -> Node | None:
        """A named value, bare or at a step. None if the name or the key is no such thing."""
        meaning = self.scope.meaning(name)
        if meaning is None and name not in self.scope.defined:
            return None
        if meaning and key is None and meaning.stepped and name.endswith("_t") and not meaning.bare:
            key = parse("t")
        if meaning and key is not None and not meaning.stepped:
            return None
        step = None if key is None else self._position(key)
        if key is not None and not is_number(step):
            return None
        if meaning is None:
            found = self.scope.defined.read(name, step)
            self._runs(step, 0, found and found[2])
            return found and self._leaf(*found[:2])
        if key is None and not meaning.bare:
            raise NotJudged(f"{name} changes from step to step; write {name}[t]")
        var = self.names.chosen(name, meaning.bare if key is None else meaning.stepped)
        if step is not None:
            if step.is_Integer and step < 1 and not (step == 0 and (var, 1) in self.names.edges):
                raise NotJudged(f"there is no {name}[{step}]: steps count from 1 to T")
            length = var.steps or var.shape[self.names.truth.time_of(var) or 0]
            self._runs(step, var.steps is None, length)
        read = Read(var, step)
        spec = self.names.truth.model.specs.get(var.name) if var.role == "input" else None
        return self._leaf(read, read.shape(self.names), var.classes, spec)

    def _runs(self, step: Expr | None, rank: int, length: Size | None) -> None:
        """Note that the indices in a step count through a loop. A loop's own value is the surest guide."""
        for each in () if step is None or length is None else step.free_symbols:
            if each.name in self.scope.ranges:
                self.scope.ranges[each.name].append((rank, ONE, length))

    def _position(self, key: ast.expr) -> Value:
        """A subscript's value, in which a letter may be a new index."""
        for name in (each.id for each in ast.walk(key) if isinstance(each, ast.Name)):
            if index_symbol(name).name in self.scope.ranges or not re.fullmatch(r"[a-z]\d*", name):
                continue
            if not self.scope.knows(name) and self.scope.opening:
                self.scope.ranges[index_symbol(name).name] = []
            elif (
                name == "t"
                and name in self.names.own
                and self.names.own[name].bare[:1]
                and self.names.truth.lengths
            ):
                raise Refused(
                    "t is one of the model's own names; use another letter for the step, as in h[s]"
                )
        value = self.evaluate(key)
        return by_value(sympy.S(value)) if is_number(value) and not isinstance(value, bool) else value

    def _subscripted(self, tree: ast.Subscript) -> Node | None:
        keys = tree.slice.elts if isinstance(tree.slice, ast.Tuple) else [tree.slice]
        stepwise = not isinstance(tree.slice, ast.Tuple | ast.Slice)
        if stepwise and isinstance(tree.value, ast.Name) and (found := self._read(tree.value.id, tree.slice)):
            return found
        if not self.scope.ranges and not self.scope.opening:
            return None
        probe = _Side(self.scope)
        values = [probe._position(each) for each in keys]
        if not probe.free:
            return None
        self.free |= probe.free
        array = self._inner(tree.value)
        shape = array.node.shape
        if len(keys) > len(shape):
            raise ShapeError(f"{ast.unparse(tree.value)} has {len(shape)} axes, not {len(keys)}")
        positions = [self._key(*each) for each in zip(keys, values, shape, strict=False)]
        rest = (
            *(size for size, key in zip(shape, positions, strict=False) if key is None),
            *shape[len(keys) :],
        )
        return self._leaf(terms.Entry(array, tuple(positions), rest), rest, array.node.classes)

    def _key(self, tree: ast.expr, value: Value, size: Size) -> Any:
        """Entries count from 0, but t counts from 1 wherever it stands."""
        if isinstance(value, slice) and value == slice(None):
            return None
        if isinstance(value, Node) and not value.ndim:
            return self._inner(tree)
        require(is_number(value), "beside an index, a subscript holds only positions and colons")
        timed = bool(self.names.truth.lengths) and value.has(index_symbol("t"))
        if value.is_Symbol and value.name in self.scope.ranges:
            self.scope.ranges[value.name].append((2, ONE, size) if timed else (2, ZERO, size - 1))
        return value - int(timed)

    def _of_library(self, tree: ast.Attribute) -> Value:
        """`np.tanh` and the like, from the table of operations. No module is within a claim's reach."""
        root, *path, name = ast.unparse(tree).split(".")
        if root not in _SPACES or self.scope.knows(root) or not all(map(str.isidentifier, path)):
            return None
        if name in (*formula.NUMBERS, "e"):
            return imported(formula.NUMBERS.get(name, np.e))
        if operation := OPERATIONS.get((".".join([_SPACES[root], *path]), name)):
            return Method(operation)
        raise NotJudged(f"{ast.unparse(tree)} is not a supported operation")

    def _special(self, name: str, call: ast.Call) -> Node | None:
        forms: dict[str, tuple[Callable[..., Node], range]] = {
            "matrix_power": (self._matrix_power, range(2, 3)),
            "chain": (self._chain, range(3, 5)),
            "slope": (self._slope, range(2, 6)),
            "pullback": (self._pullback, range(3, 4)),
            "arbitrary": (self._arbitrary, range(2, 3)),
        }
        if over := _OVER.fullmatch(name):
            forms[name] = (lambda *parts: self._over(over[1], over[2], *parts), range(1, 4, 2))
        if name not in forms:
            self.callees.add(call.func)
            return None
        require(len(call.args) in forms[name][1] and not call.keywords, f"wrong arguments for {name}")
        return forms[name][0](*call.args)

    def _over(self, how: str, letter: str, body: ast.expr, *limits: ast.expr) -> Node:
        if self.scope.knows(letter):
            raise Refused(f"{letter} is one of the model's own names; use another letter, as in {how}_s")
        ends = [self._number(each) for each in limits]
        index, ranges = index_symbol(letter).name, self.scope.ranges
        outer, ranges[index] = ranges.get(index), []
        try:
            term = self._inner(body, index)
            if not ends and not ranges[index] and letter == "t" and len(self.names.truth.lengths) == 1:
                ends = [ONE, *self.names.truth.lengths]
            first, last = ends or self.scope.range(index)
        finally:
            del ranges[index]
            if outer is not None:
                ranges[index] = outer
        count = sympy.expand(last - first + 1)
        require(how != "stack" or "#" not in str(count), "a stack must have the same length throughout")
        shape = (count, *term.node.shape) if how == "stack" else term.node.shape
        return self._leaf(terms.Over(_COMBINATIONS[how], index, first, last, term), shape)

    def _number(self, tree: ast.expr) -> Expr:
        require(is_number(value := self.evaluate(tree)), f"{ast.unparse(tree)} must be a whole number")
        number = by_value(sympy.S(int(value) if isinstance(value, int) else value))
        require(number.is_finite, f"{ast.unparse(tree)} must be a whole number")
        return number

    def _matrix_power(self, matrix: ast.expr, exponent: ast.expr) -> Node:
        term = self._inner(matrix)
        if term.node.ndim < 2 or term.node.shape[-1] != term.node.shape[-2]:
            raise ShapeError(f"{ast.unparse(matrix)} is not a square matrix")
        return self._leaf(terms.MatrixPower(term, self._number(exponent)), term.node.shape)

    def _chain(self, gradient: ast.expr, of: ast.expr, by: ast.expr, how: ast.expr | None = None) -> Node:
        term, above, below = map(self._inner, (gradient, of, by))
        reach: Any = "step" if how is None else self.evaluate(how)
        require(reach in get_args(terms.Reach), 'a chain is "direct", "step" or "total"')
        if (
            not (isinstance(above.leaf, Read) and isinstance(below.leaf, Read))
            or above.leaf.var.of
            or below.leaf.var.of
        ):
            raise NotJudged("a derivative must be of one of the model's values with respect to another")
        if term.node.shape != above.node.shape:
            raise ShapeError(f"{ast.unparse(gradient)} does not have the shape of {ast.unparse(of)}")
        return self._leaf(terms.Chain(term, above.leaf, below.leaf, reach), below.node.shape)

    def _slope(self, function: ast.expr, argument: ast.expr, *others: ast.expr) -> Node:
        """The derivative of an entrywise function, at `argument`."""
        operation, x = operation_of(FUNCTIONS.get(ast.unparse(function))), tensor(self.evaluate(argument))
        if operation is None:
            raise NotJudged(f"{ast.unparse(function)} is not a function")
        stand_in = Var(x.shape, None, (), "slope", "input")
        expr, operands = build.expression(tensor(operation(stand_in, *map(self.evaluate, others))))
        require(stand_in in operands, f"{ast.unparse(function)} does not act on each entry by itself")
        slope = substitute(slopes.slope(expr, stand_in.symbol), {stand_in.symbol: x.symbol})
        return build.pointwise(slope, [x, *operands])

    def _pullback(self, body: ast.expr, at: ast.expr, gradient: ast.expr) -> Node:
        """What an expression in `_` passes back to it, given its own gradient."""
        x, g = tensor(self.evaluate(at)), tensor(self.evaluate(gradient))
        hole = self.holes["_"] = Var(x.shape, None, (), f"hole {len(self.leaves)}", "input")
        root = tensor(self.evaluate(body))
        if root.shape != g.shape:
            raise ShapeError(f"{ast.unparse(gradient)} does not have the shape of {ast.unparse(body)}")
        flows = sweep.pull_back(root, g, hole.__eq__, readable.Printed())
        require(hole in flows, f"{ast.unparse(body)} is not a simple expression in _")
        return build.replacer({hole: build.real(x)})(flows[hole].value)

    def _arbitrary(self, label: ast.expr, like: ast.expr) -> Node:
        shape = _Side(self.scope).term(like).node.shape
        return self._leaf(terms.Arbitrary(ast.unparse(label), shape), shape)
