"""Likely slips, each as a change to the textbook form of the true backward pass."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import sympy

from showgrad.derive import build, indexing, nodes, readable, scalars, sweep
from showgrad.derive.nodes import Node, Pointwise, Shift, Var, reachable, variables, walk
from showgrad.derive.scalars import substitute, times
from showgrad.derive.sizes import ONE, ZERO, Expr
from showgrad.derive.sweep import gradient_of
from showgrad.numeric.checking.result import Diagnosis, Kind
from showgrad.numeric.checking.writing import STEP, Unwritable, Writer

_U = sympy.Symbol("u", real=True)
_FROM_OUTPUT = {scalars.sigmoid: _U * (1 - _U), sympy.tanh: 1 - _U**2}
_ACTIVATIONS = {
    scalars.sigmoid: "sigmoid",
    sympy.tanh: "tanh",
    scalars.relu: "relu",
    scalars.gelu: "the exact GELU (with erf)",
    scalars.gelu_tanh: "GELU's tanh approximation",
}


@dataclass(frozen=True, eq=False)
class Slip:
    """`changes` are new right sides. Slips of one `family` are often made together, by one faulty helper.

    For a dropped term, `scaled` gives the changes that leave it in with some factor, and `term` names it.
    """

    diagnosis: Diagnosis
    changes: Mapping[Var, Node]
    family: Diagnosis | None = None
    scaled: Callable[[Expr], Mapping[Var, Node]] | None = None
    term: str = ""
    edit: tuple[Var, Node, Node] | None = None


@dataclass(frozen=True)
class _WithSlope(readable.Printed):
    """The chain rule, with another expression in place of one function's derivative."""

    call: Expr
    wrong: Expr

    def chain(self, node: Pointwise, operand: Node, g: Node) -> Node:
        opened = substitute(node.expr, {self.call: _U})
        outer, direct = (readable.textbook_slope(opened, each) for each in (_U, operand.symbol))
        slope = direct + outer * self.wrong * readable.textbook_slope(self.call.args[0], operand.symbol)
        expr = times(g.symbol, substitute(slope, {_U: self.call}))
        return build.pointwise(expr, [g, *node.operands], node.shape, node.steps)


def _is_gradient(node: Node) -> bool:
    return any(each.of is not None for each in variables(node))


def _lags_in(root: Node) -> dict[Node, int]:
    """Each node's lag: 0 if it is read outside any shift, else that of the first shift that reads it."""
    lags = dict.fromkeys(reachable([root], lambda each: each.operands[isinstance(each, Shift) :]), 0)
    for shift in (each for each in walk(root) if isinstance(each, Shift)):
        lags = dict.fromkeys(walk(shift), shift.lag) | lags
    return lags


class Slips:
    """The slips that can be made in each backward equation of one model."""

    def __init__(self, writer: Writer) -> None:
        self.writer, self.names, self.truth = writer, writer.names, writer.names.truth
        self.definitions = self.truth.textbook.definitions
        self._found: dict[tuple[Var, bool], list[Slip]] = {}
        self._lags: dict[Var, dict[Node, int]] = {}

    def of(self, target: Var, likely: bool) -> list[Slip]:
        """The likely slips in one equation, or the many that put one value for another."""
        if (target, likely) not in self._found:
            makers = (self._in_slopes, self._in_time, self._in_sums, self._in_products, self._in_terms)
            chosen = makers if likely else (self._other_values,)
            self._found[target, likely] = [slip for make in chosen for slip in make(target)]
        return self._found[target, likely]

    def together(self, members: Sequence[Slip]) -> Slip:
        """All of a family's slips at once."""
        changes = {var: value for each in members for var, value in each.changes.items()}
        edits: dict[Var, dict[Node, Node]] = {}
        for target, old, new in (each.edit for each in members if each.edit):
            edits.setdefault(target, {})[old] = build.spread(new, old.shape, old.steps)
        changes |= {var: build.replacer(pairs)(self.definitions[var]) for var, pairs in edits.items()}
        return Slip(members[0].family or members[0].diagnosis, changes)

    def to_the_start(self, slip: Slip) -> Slip | None:
        """A slip in a carry that also reaches the initial state, as when one line of code gives both."""
        changes = dict(slip.changes)
        for (state, lag), start in self.names.edges.items():
            if state in slip.changes and isinstance(start, Var) and start not in slip.changes:
                old, new = (
                    [each.value for each in walk(root) if isinstance(each, Shift) and _is_gradient(each)]
                    for root in (self.definitions[state], slip.changes[state])
                )
                if len(old) == len(new) and old != new:
                    pairs = ([indexing.edge(x, lag < 0) for x in each] for each in (old, new))
                    changes[start] = build.replacer(dict(zip(*pairs, strict=True)))(self.definitions[start])
        return Slip(slip.diagnosis, changes) if len(changes) > len(slip.changes) else None

    def _when(self, target: Var, node: Node) -> Expr:
        """The step at which the target's equation reads a node: t + 1, if only its carry does."""
        if target not in self._lags:
            self._lags[target] = _lags_in(self.definitions[target])
        return STEP - self._lags[target][node]

    def _text(self, node: Node, when: Expr = STEP) -> str:
        with contextlib.suppress(Unwritable):
            return self.writer.text(self._reused(node), when)
        return "that comes through " + ", ".join(map(self.writer.label, variables(node)))

    def _part_text(self, node: Pointwise, part: Expr, when: Expr = STEP) -> str:
        operands = [each for each in node.operands if part.has(each.symbol)]
        return self._text(build.pointwise(part, operands), when)

    @cached_property
    def _reused(self) -> Callable[[Node], Node]:
        return readable.Names(self.truth.forward).reused

    def _changed(self, target: Var, old: Node, new: Node) -> dict[Var, Node]:
        return {
            target: build.replacer({old: build.spread(new, old.shape, old.steps)})(self.definitions[target])
        }

    def _slip(self, target: Var, old: Node, new: Node, kind: Kind, text: str, family: str = "") -> Slip:
        diagnosis = Diagnosis(kind, f"in {self.writer.label(target)}, {text}")
        return Slip(
            diagnosis,
            self._changed(target, old, new),
            Diagnosis(kind, family) if family else None,
            edit=(target, old, new),
        )

    def _in_slopes(self, target: Var) -> Iterator[Slip]:
        step, forward = self.truth.steps.get(target), self.truth.forward
        for user in dict.fromkeys(term.user for term in step.terms if term.user) if step else ():
            for node in (each for each in walk(forward.definitions[user]) if isinstance(each, Pointwise)):
                for call in sorted(node.expr.atoms(sympy.Function), key=str):
                    read = [each for each in node.operands if call.args[0].has(each.symbol)]
                    smooth = not isinstance(call, scalars.Truth | scalars.Where | scalars.detach)
                    if smooth and target.of in variables(*read):
                        for wrong, text, family in self._wrong_slopes(call, node):
                            changes = self._with_slope(user, variables(*read), _WithSlope(call, wrong))
                            kind: Kind = "activation derivative"
                            yield Slip(Diagnosis(kind, text), changes, Diagnosis(kind, family))

    def _wrong_slopes(self, call: Expr, node: Pointwise) -> Iterator[tuple[Expr, str, str]]:
        x, name = call.args[0], _ACTIVATIONS.get(call.func, call.func.__name__)

        def slope(function: Expr, at: Expr, *others: Expr) -> Expr:
            return substitute(readable.textbook_slope(function(_U, *others), _U), {_U: at})

        right = self._part_text(node, slope(call.func, x, *call.args[1:]))
        at_output = slope(call.func, call, *call.args[1:])
        yield (
            ONE,
            f"the factor {right}, the derivative of {name}, is missing",
            f"the derivative of {name} is missing",
        )
        wrongs = {
            call: f"{name} itself is used",
            call.func(call, *call.args[1:]): f"{name} of the output is used",
            at_output: "the derivative is taken at the output, not at the input,",
        }
        if call.func in _FROM_OUTPUT:
            wrongs[substitute(_FROM_OUTPUT[call.func], {_U: x})] = "the input is put where the output belongs"
            wrongs.setdefault(1 - call, "1 minus the output is used")
        for other, title in _ACTIVATIONS.items() if call.func in _ACTIVATIONS else ():
            if other is not call.func:
                wrongs.setdefault(slope(other, x), f"the derivative of {title} is used")
                if other in _FROM_OUTPUT:
                    wrongs.setdefault(
                        substitute(_FROM_OUTPUT[other], {_U: call}), f"the derivative of {title} is used"
                    )
        for wrong, how in wrongs.items():
            family = f"{how} for the derivative of {name}"
            yield wrong, f"{family}, which is {right}" if len(right) < 60 else family, family

    def _with_slope(self, user: Var, read: list[Var], form: _WithSlope) -> dict[Var, Node]:
        flows = sweep.pull_back(
            self.truth.forward.definitions[user], gradient_of(user), read.__contains__, form
        )
        changes = {}
        for var, flow in flows.items():
            if step := self.truth.steps.get(gradient_of(var)):
                others = [each.value for each in step.terms if each.user != user]
                changes[step.target] = sweep.total(var, [*others, flow.value])
        return changes

    def _in_time(self, target: Var) -> Iterator[Slip]:
        for node in walk(self.definitions[target]):
            if isinstance(node, Shift) and _is_gradient(node.value):
                yield from self._in_carry(target, node)
            elif isinstance(node, nodes.Total):
                for end in ("first", "last"):
                    alone = indexing.edge(node.value, end == "last")
                    text = f"only the {end} step counts, and not the sum over all steps"
                    yield self._slip(target, node, alone, "dropped term", text, text)
                    text = f"the sum over steps leaves out the {end}"
                    yield self._slip(target, node, build.subtract(node, alone), "off by one", text, text)
            else:
                for new, text in self._other_steps(node, self._when(target, node)):
                    yield self._slip(target, node, new, "off by one", text, text)

    def _in_carry(self, target: Var, node: Shift) -> Iterator[Slip]:
        label, end = self.writer.label(target), node.operands[1]
        yield Slip(
            Diagnosis("carry", f"{label} is not carried back: it gets nothing from the next step"),
            self._changed(target, node, indexing.shift(build.multiply(0, node), end, node.lag)),
            Diagnosis("carry", "no gradient is carried back from one step to the step before"),
        )
        if not build.is_zero(end):
            without = indexing.shift(node.value, build.full(node.shape), node.lag)
            text = f"the term {self._text(end)} of the last step is missing"
            yield self._slip(target, node, without, "dropped term", text)

    def _other_steps(self, node: Node, when: Expr) -> Iterator[tuple[Node, str]]:
        """What may be read in place of a value at one step, and the slip in words."""
        zero = build.full(node.shape)
        if isinstance(node, Shift):
            before, far_end = self._text(node, when), indexing.edge(node.value, node.lag > 0)
            yield node.value, f"{self._text(node.value, when)} is used where {before} belongs"
            yield indexing.shift(node.value, zero, node.lag), f"{before} is taken as zero at the first step"
            text = f"{before} wraps round to the last step, and is not the initial state"
            yield indexing.shift(node.value, far_end, node.lag), text
        elif isinstance(node, Var | nodes.At) and node.steps is not None and node.classes is None:
            if isinstance(node, Var):
                ends = [(self.names.edges.get((node, lag), zero), lag) for lag in (1, -1)]
            else:
                ends = [(zero, 1), (zero, -1), (indexing.edge(node, True), 1)]
            for end, lag in ends:
                moved = indexing.shift(node, end, lag)
                yield moved, f"{self._text(moved, when)} is used where {self._text(node, when)} belongs"

    def _in_sums(self, target: Var) -> Iterator[Slip]:
        for node in walk(self.definitions[target]):
            if not isinstance(node, nodes.Reduce) or node.op not in ("sum", "mean"):
                continue
            other = replace(node, op="mean" if node.op == "sum" else "sum")
            written = self._text(node, self._when(target, node))
            text = f"a {other.op} is taken where {written} belongs"
            yield self._slip(
                target, node, other, "mean for sum", text, f"a {other.op} is taken for a {node.op}"
            )
            for parent in walk(self.definitions[target]):
                if (
                    isinstance(parent, Pointwise)
                    and node in parent.operands
                    and parent.shape == node.value.shape
                ):
                    own = build.divide(
                        node.value, build.count(node.value, node.axes) if node.op == "mean" else ONE
                    )
                    expr = substitute(parent.expr, {node.symbol: own.symbol})
                    alone = build.pointwise(expr, [*parent.operands, own], parent.shape, parent.steps)
                    text = f"only the Jacobian's diagonal is used: one term of {written}"
                    yield self._slip(target, parent, alone, "diagonal", text)

    def _in_products(self, target: Var) -> Iterator[Slip]:
        for node in walk(self.definitions[target]):
            if isinstance(node, nodes.Transpose) and node.shape == node.value.shape:
                yield self._slip(
                    target, node, node.value, "transpose", f"{self._text(node)} is not transposed"
                )
            for place, factor in enumerate(node.operands if isinstance(node, nodes.Contract) else ()):
                if factor.ndim >= 2 and factor.shape[-1] == factor.shape[-2]:
                    yield self._transposed(target, node, place)

    def _transposed(self, target: Var, node: Node, place: int) -> Slip:
        factor, operands = node.operands[place], list(node.operands)
        operands[place] = indexing.move_axis(factor, factor.ndim - 1, factor.ndim - 2)
        new = build.with_operands(node, operands)
        when = self._when(target, node)
        text = f"{self._text(factor, when)} is transposed the wrong way in {self._text(new, when)}"
        return self._slip(
            target, node, new, "transpose", text, "the square matrices are transposed the wrong way"
        )

    def _in_terms(self, target: Var) -> Iterator[Slip]:
        for node in reversed(
            [each for each in walk(self.definitions[target]) if isinstance(each, Pointwise)]
        ):
            for part in dict.fromkeys(sympy.preorder_traversal(node.expr)):
                yield from self._in_part(target, node, part)
        whole, label = self.definitions[target], self.writer.label(target)
        yield Slip(
            Diagnosis("dropped term", f"nothing is passed back through {label}"),
            {target: build.multiply(0, whole)},
            scaled=lambda factor: {target: build.multiply(factor, whole)},
            term=label,
        )

    def _in_part(self, target: Var, node: Pointwise, part: Expr) -> Iterator[Slip]:
        def with_part(new: Expr) -> Node:
            return build.pointwise(substitute(node.expr, {part: new}), node.operands, node.shape, node.steps)

        text = partial(self._part_text, node, when=self._when(target, node))
        for each in part.args if part.is_Add else ():

            def scaled(factor: Expr, term: Expr = each) -> dict[Var, Node]:
                return self._changed(target, node, with_part(part - term + factor * term))

            slip = self._slip(
                target, node, with_part(part - each), "dropped term", f"the term {text(each)} is missing"
            )
            yield replace(slip, scaled=scaled, term=f"in {self.writer.label(target)}, the term {text(each)}")
        for each in part.args if part.is_Add and len(part.args) > 2 else ():
            yield self._slip(
                target, node, with_part(each), "dropped term", f"the terms {text(part - each)} are missing"
            )
        for each in part.args if part.is_Mul else ():
            if not each.is_Number:
                rest = times(*(other for other in part.args if other is not each))
                count = (1 / each).is_Symbol and (1 / each).is_integer
                kind: Kind = "mean for sum" if count else "dropped factor"
                yield self._slip(target, node, with_part(rest), kind, f"the factor {text(each)} is missing")
            if each.is_Add and 1 in each.args:
                words = f"{text(1 - each)} is used where {text(each)} belongs"
                yield self._slip(
                    target, node, with_part(substitute(part, {each: 1 - each})), "other value", words
                )
            elif each.is_Symbol and not _is_gradient(build.pointwise(each, node.operands)):
                words = f"{text(1 - each)} is used where {text(each)} belongs"
                yield self._slip(target, node, with_part(part / each * (1 - each)), "other value", words)
        if part.is_Pow and part.exp.is_Rational:
            for exponent in {part.exp + 1, part.exp - 1, part.exp * 2, part.exp / 2, -part.exp} - {ZERO}:
                words = f"{text(part.base**exponent)} is used where {text(part)} belongs"
                yield self._slip(target, node, with_part(part.base**exponent), "operator", words)

    def _other_values(self, target: Var) -> Iterator[Slip]:
        everything: list[Node] = [*self.names.variables()]
        everything += [
            indexing.at(each) for each in self.truth.seeds if self.truth.time_axis(each.shape) == 0
        ]
        for old in walk(self.definitions[target]):
            if not isinstance(old, Var | Shift) or (isinstance(old, Shift) and _is_gradient(old)):
                continue
            gradient = _is_gradient(old)
            later = self.truth.textbook.influenced_by([target]) if not self.truth.lengths else {target}
            for new in everything:
                fits = (new.shape, new.steps) == (old.shape, old.steps) and _is_gradient(new) == gradient
                if fits and new != old and new not in later and old.classes is None:
                    name = self.writer.label(new) if isinstance(new, Var) else self._text(new)
                    belongs = self.writer.label(old) if isinstance(old, Var) else self._text(old)
                    text = f"{name} is used where {belongs} belongs"
                    yield self._slip(target, old, new, "other gradient" if gradient else "other value", text)
