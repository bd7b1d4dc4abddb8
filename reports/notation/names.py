"""The symbol of each variable, size and index of one model. No two of them look alike."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, count

import sympy

from showgrad.derive.nodes import At, Contract, Node, Pointwise, Shift, Solve, Stack, Var, walk
from showgrad.derive.program import Program
from showgrad.derive.scalars import Constant
from showgrad.derive.signature import nearest
from showgrad.derive.sizes import LEADING, ZERO, Expr, Shape
from showgrad.reports import maths, symbols
from showgrad.reports.expressions import Expressions, Leaf
from showgrad.reports.maths import Math, atom
from showgrad.reports.notation.axes import is_number, moved_from_front, moved_to_front, unspread
from showgrad.reports.style import ReportError, Style
from showgrad.reports.symbols import Symbol

_LOSS_LETTERS = (symbols.parse("L"), symbols.fixed(atom(r"\mathcal{L}", "ℒ", 0.8)), symbols.parse("J"))


class Notation:
    """Symbols for a forward program. `reused` are the outputs that later equations read as well."""

    def __init__(self, program: Program, style: Style | None = None, reused: Iterable[Var] = ()) -> None:
        self.program = program
        self.style = style or Style()
        self.used: set[str] = set()
        self._reused = set(reused)
        self.variables = [*program.inputs, *(each.target for each in program.equations)]
        self.nodes = list(walk(*self.variables, *(each.value for each in program.equations)))
        self.constants = self._sorted(
            each for node in self.nodes if isinstance(node, Pointwise) for each in node.expr.atoms(Constant)
        )
        extents = [
            size for var in self.variables for size in (*var.shape, var.steps, var.bound) if size is not None
        ]
        self.sizes = self._sorted(each for size in extents for each in size.free_symbols)
        self._names = {each.name for each in (*self.variables, *self.constants, *self.sizes)}
        self._check_overrides()
        stems = [self._parsed(name) for name in self._names]
        self.taken = frozenset(each.light.text for each in stems)
        self._plain = {each.math().text for each in stems}
        self.time = sympy.Symbol(self._free(["t", "tau", "s"]), integer=True)
        self.initial = self._initial_values()
        self.time_axes = self._time_axes()
        self._symbols: dict[Var | Expr, Symbol] = {}
        self._assign()
        self.rows = self._vectors_are_rows()

    @staticmethod
    def _sorted(found: Iterable[Expr]) -> list[Expr]:
        return sorted(set(found), key=lambda each: (each.name, str(getattr(each, "value", ""))))

    def _check_overrides(self) -> None:
        for name, given in self.style.names.items():
            if name not in self._names:
                raise ReportError(f"names: the model has nothing called {name!r}{nearest(name, self._names)}")
            if not given.isidentifier():
                from showgrad.reports.formats import pandoc

                pandoc.check(given, f"names: {given!r}, given for {name},")

    def _parsed(self, name: str, in_loop: bool = False) -> Symbol:
        given = self.style.names.get(name, name.removesuffix("_t") if in_loop and len(name) > 2 else name)
        if not given.isidentifier():
            return symbols.from_latex(given) if name in self.style.names else symbols.word(given)
        if self.style.notation == "bar":
            return symbols.parse(given, symbols.accents_without("bar"))
        return symbols.parse(given)

    def _free(self, names: Sequence[str]) -> str:
        """The first of these letters that the model leaves unused."""
        numbered = (f"{names[0]}_{number}" for number in count(1))
        return next(
            each for each in chain(names, numbered) if symbols.parse(each).math().text not in self._plain
        )

    def indices(self) -> Iterator[Expr]:
        """Letters for positions along an axis."""
        letters = chain("ijklmnpqrsuv", (f"i_{number}" for number in count(1)))
        # With inputs b and b_i, an entry of the first would look like the second.
        parts = (name.partition("_") for name in self._plain)
        used = {self.time.name, *self._plain, *(below for stem, _, below in parts if stem in self._plain)}
        free = (each for each in letters if each not in used)
        return (sympy.Symbol(each, integer=True) for each in free)

    def _initial_values(self) -> dict[Var, list[Shift]]:
        """The variables that start a recurrence under their own name, with the reads that they start."""
        found: dict[Var, list[Shift]] = {}
        for node in self.nodes:
            if isinstance(node, Shift):
                state, start = node.value, unspread(node.operands[1])
                if isinstance(state, Var) and isinstance(start, Var) and state.name == start.name:
                    found.setdefault(start, []).append(node)
        return found

    def _time_axes(self) -> dict[Var, int]:
        """The sequences whose steps lie along one axis, but not the first."""
        found: dict[Node, set[int]] = {}
        for node in self.nodes:
            if isinstance(node, At):
                axis = moved_to_front(node.value)
                found.setdefault(node.value.value if axis else node.value, set()).add(axis)
        for target, value in self.program.definitions.items():
            if isinstance(value, Stack) or moved_from_front(value):
                found.setdefault(target, set()).add(moved_from_front(value))
        return {
            var: max(axes)
            for var, axes in found.items()
            if isinstance(var, Var) and len(axes) == 1 and any(axes)
        }

    def sequence(self, node: Node) -> Var | None:
        """The variable whose step t is `At(node)`: `node` itself, or what it is a transpose of."""
        axis = moved_to_front(node)
        var = node.value if axis else node
        return var if isinstance(var, Var) and self.time_axes.get(var.of or var, 0) == axis else None

    def one_step(self, target: Var, value: Node) -> Node | None:
        """Step t of `target`, if `value` only stacks the steps."""
        axis = moved_from_front(value)
        stack = value.value if axis else value
        along_time = self.time_axes.get(target.of or target, 0) == axis
        return stack.value if isinstance(stack, Stack) and along_time else None

    def _assign(self) -> None:
        seen: set[str] = set()

        def claim(owner: Var | Expr, symbol: Symbol) -> None:
            bold = isinstance(owner, Var) and owner.ndim > 0
            while not seen.isdisjoint(looks := {symbol.math(bold).tex, symbol.math().text}):
                symbol = symbol.raised(symbols.PRIME)
            seen.update(looks)
            self._symbols[owner] = symbol

        for each in (*self.sizes, *self.constants):
            leading = each == LEADING and each.name not in self.style.names
            claim(each, self._parsed(self._free(["N", "M", "K"]) if leading else each.name))
        ordinary = [
            each for each in self.variables if each.role != "preactivation" and each not in self.initial
        ]
        outputs = self.program.outputs
        loss = outputs[0] if len(outputs) == 1 and is_number(outputs[0]) else None
        letter = next(
            (each for each in _LOSS_LETTERS if each.light.text not in self._plain), symbols.word("loss")
        )
        by_name: dict[str, list[Var]] = {}
        for var in ordinary:
            by_name.setdefault(var.name, []).append(var)
        for var in ordinary:
            namesakes = by_name[var.name]
            symbol = self._parsed(var.name, var.steps is not None)
            if var == loss and var.name == "loss" and var.name not in self.style.names:
                symbol = letter
            elif len(namesakes) > 1 and var != loss:
                symbol = symbol.raised(self._version(namesakes.index(var) + (namesakes[0].role != "input")))
            claim(var, symbol)
        for var, (shift, *others) in self.initial.items():
            if others:
                claim(var, self._parsed(var.name).under(symbols.word("init").light))
            else:
                state = self._symbols.get(shift.value) or self._parsed(var.name)
                claim(var, self._timed(state, self.boundary_time(shift)))
        stem = symbols.parse(next((each for each in "auvs" if each not in self.taken), "pre"))
        for var in self.variables:
            if var.role == "preactivation":
                claim(var, self._of_value(stem, var))
        self.loss: Math = (letter if loss is None else self._symbols[loss]).math()

    def _version(self, number: int) -> Math:
        return maths.fenced(atom(str(number)), "()" if self.style.time == "subscript" else "[]")

    def _of_value(self, stem: Symbol, preactivation: Var) -> Symbol:
        """A stem with the symbol of the value that a pre-activation feeds above it."""
        fed = self._symbols.get(replace(preactivation, role="value")) or self._parsed(preactivation.name)
        return stem.raised(replace(fed, above=()).math(), *fed.above)

    def _vectors_are_rows(self) -> bool:
        """Whether the forward pass only ever puts a vector to the left of a matrix."""
        ranks = {
            tuple(each.ndim for each in node.operands) for node in self.nodes if isinstance(node, Contract)
        }
        ranks |= {(2, 1) for node in self.nodes if isinstance(node, Solve)}
        return (1, 2) in ranks and not ranks & {(2, 1), (1, 1)}

    @staticmethod
    def boundary_time(shift: Shift) -> Expr:
        """The step just outside the loop that a shift reads."""
        return ZERO if shift.lag > 0 else shift.steps + sympy.S.One

    def _timed(self, symbol: Symbol, when: Expr | None) -> Symbol:
        if when is None:
            return symbol
        step = self.size(when)
        return symbol.under(step) if self.style.time == "subscript" else symbol.raised(maths.fenced(step))

    def symbol(self, var: Var, when: Expr | None = None) -> Symbol:
        if var.of is not None:
            return self.symbol(var.of, when).accented("dot" if var.role == "tangent" else "bar")
        return self._timed(self._symbols.get(var) or self._parsed(var.name, var.steps is not None), when)

    def variable(self, var: Var, when: Expr | None = None, entry: Sequence[Math] = ()) -> Math:
        """A variable, at step `when` if that is given, or one `entry` of it."""
        if var.of is None or var.role == "tangent":
            return self._written(self.symbol(var, when), var, when, entry)
        gradient = self.gradient(var.of, when, entry)
        if var.role == "input" and var.of in self._reused:
            self.used.add("direct")
            return maths.scripts(maths.fenced(gradient), maths.words("direct"))
        return gradient

    def gradient(self, of: Var, when: Expr | None = None, entry: Sequence[Math] = ()) -> Math:
        """The gradient of the loss with respect to a variable."""
        if self.style.notation == "bar":
            return self._written(self.symbol(of, when).accented("bar"), of, when, entry)
        if of.role == "preactivation":
            self.used.add("delta")
            return self._written(
                self._timed(self._of_value(symbols.parse("delta"), of), when), of, when, entry
            )
        return maths.partial(self.loss, self.variable(of, when, entry))

    def _written(self, symbol: Symbol, var: Var, when: Expr | None, entry: Sequence[Math]) -> Math:
        if entry and not symbol.below and maths.COLON not in entry:
            return symbol.under(*entry).math()
        axes = var.ndim - (when is not None and var.steps is None)
        return maths.indexed(symbol.math(bold=axes > 0 and var.shape != (1, 1)), entry)

    def _named(self, symbol: Expr) -> Math:
        return (self._symbols.get(symbol) or symbols.parse(symbol.name)).math()

    def expressions(self, leaves: dict[Expr, Leaf] | None = None) -> Expressions:
        return Expressions(leaves, self._named, self.taken, self.used)

    def size(self, value: Expr) -> Math:
        """A size, a step or a position."""
        return self.expressions()(sympy.S(value))

    def shape(self, shape: Shape) -> Math:
        sizes = [maths.tight(self.size(each), maths.Level.PRODUCT) for each in shape]
        return maths.infix("×", sizes, maths.Level.PRODUCT) if shape else maths.words("scalar")

    def is_gradient(self, node: Node) -> bool:
        """Whether a node reads a gradient."""
        return any(isinstance(each, Var) and each.of is not None for each in walk(node))
