"""The true value and gradient of everything that a model names, in the model as it was written."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from showgrad.derive import build, lowering, readable, sizes, stable, sweep
from showgrad.derive.model import Model
from showgrad.derive.nodes import Node, Pointwise, Var
from showgrad.derive.preactivations import with_preactivations
from showgrad.derive.program import Equation, Program
from showgrad.derive.sizes import ONE, Expr, Shape
from showgrad.derive.steps import Step
from showgrad.derive.sweep import gradient_of
from showgrad.numeric.eager import Array
from showgrad.numeric.verification import conditioning
from showgrad.numeric.verification.arithmetic import Floats, Noisy
from showgrad.numeric.verification.interpreter import Interpreter
from showgrad.numeric.verification.point import Point
from showgrad.numeric.verification.sizing import loop_lengths


def _plain(node: Node) -> Node:
    """In primitive functions, without the marks that the form to evaluate leaves for the lowering."""
    if not isinstance(node, Pointwise):
        return node
    return build.pointwise(lowering.primitive(node.expr), node.operands, node.shape, node.steps)


class Truth:
    """A model's two passes. With `unit`, a scalar result is the loss itself, and its gradient is 1.

    The computed values that are `pinned` hold those numbers, whatever their equations say.
    """

    def __init__(self, model: Model, unit: bool, pinned: Mapping[Var, Expr] | None = None) -> None:
        self.model, self.pinned = model, pinned or {}
        self.forward = with_preactivations(model.program)
        self.seeds = sweep.seeds_of(self.forward)
        self.scalar = not model.returns_tuple and set(self.forward.outputs[0].shape) <= {ONE}
        self.unit = unit and self.scalar
        self.lengths = loop_lengths(model)
        self.values = [*self.forward.inputs, *self.forward.definitions]
        # A value that reads nothing, such as a state that starts at zero, has a gradient too.
        constants = tuple(var for var, read in self.forward.reads.items() if not read)
        self._swept = replace(self.forward, inputs=self.forward.inputs + constants)
        self._wrt = [each.name for each in self._swept.inputs if each.classes is None]
        self._local: dict[Var, dict[Var, Node]] = {}

    def _with_backward(self, equations: Iterable[Equation]) -> Program:
        backward = {each.target: each for each in equations}
        seeds: dict[Var, Node] = dict(zip(self.forward.outputs, self.seeds, strict=True))
        for var in self.values:
            if var.classes is None and gradient_of(var) not in backward:
                value = seeds.get(var) or build.full(var.shape, steps=var.steps)
                value = build.full(var.shape, ONE) if self.unit and var in seeds else value
                backward[gradient_of(var)] = Equation(gradient_of(var), value)
        forward = [
            Equation(var, build.full(var.shape, self.pinned[var], var.steps) if var in self.pinned else value)
            for var, value in self.forward.definitions.items()
        ]
        return Program(self.forward.inputs + self.seeds, (*forward, *backward.values()), self.forward.outputs)

    @cached_property
    def exact(self) -> Program:
        """Both passes in the form to evaluate."""
        backward, plain = stable.backward(self._swept, self._wrt), build.rewriter(_plain)
        return self._with_backward(replace(each, value=plain(each.value)) for each in backward)

    @cached_property
    def steps(self) -> dict[Var, Step]:
        found = readable.steps(self._swept, self.model.specs, self._wrt, self.unit)
        return {step.target: step for step in found}

    @cached_property
    def textbook(self) -> Program:
        """Both passes as a person would write them."""
        return self._with_backward(Equation(step.target, step.value) for step in self.steps.values())

    def local(self, user: Var) -> dict[Var, Node]:
        """What one equation passes back to each value that it reads, in terms of its own gradient."""
        if user not in self._local:
            definition, form = self.forward.definitions[user], stable.Evaluated(self.forward)
            flows = sweep.pull_back(definition, gradient_of(user), lambda _: True, form)
            self._local[user] = {var: build.rewriter(_plain)(flow.value) for var, flow in flows.items()}
        return self._local[user]

    def following(self, var: Var, through_time: bool) -> set[Var]:
        """A value, and those that depend on it: through any steps, or in one pass over the equations."""
        if through_time:
            return self.forward.influenced_by([var])
        found = {var}
        for user, read in self.forward.reads.items():
            found |= {user} if found.intersection(read) else set()
        return found

    def time_axis(self, shape: Shape) -> int | None:
        """The axis of a sequence along which a loop runs."""
        symbols = {symbol for each in self.lengths for symbol in each.free_symbols}
        exact = (axis for axis, size in enumerate(shape) if size in self.lengths)
        related = (axis for axis, size in enumerate(shape) if size.free_symbols & symbols)
        return next(exact, next(related, None))

    def time_of(self, var: Var) -> int | None:
        """The time axis of a variable's whole array, in which a value in a loop has time first."""
        return 0 if var.steps is not None else self.time_axis(var.shape)


class Values:
    """Whole arrays of a program's nodes at one point. Axes written `...` are flattened into one."""

    def __init__(self, interpreter: Interpreter) -> None:
        self.interpreter, self.arithmetic, self.sizes = interpreter, interpreter.arithmetic, interpreter.sizes
        self._whole: dict[Node, Array] = {}

    def __getitem__(self, node: Node) -> Array:
        if node not in self._whole:
            self._whole[node] = self.interpreter.whole(node)
        return self._whole[node]

    def size(self, size: sizes.Size) -> int:
        return int(sizes.evaluate(size, self.sizes))


class Sample:
    """One point, with its true values and what rounding may do to them."""

    def __init__(self, truth: Truth, point: Point) -> None:
        self.truth, self.point, self.sizes = truth, point, point.binding.sizes
        self.true = Values(point.interpret(truth.exact, Floats()))
        self._noisy: dict[str, list[Values]] = {}

    @property
    def steps(self) -> int:
        """The length of the longest loop."""
        return max(map(self.true.size, self.truth.lengths), default=0)

    @property
    def elements(self) -> int:
        return sum(each.size for each in self.point.inputs.values())

    def usable(self) -> bool:
        """Whether the result and the inputs' gradients are finite here."""
        forward, specs = self.truth.forward, self.truth.model.specs
        gradients = [gradient_of(each) for each in forward.inputs if specs[each.name].differentiable]
        try:
            finite = all(np.isfinite(self.true[each]).all() for each in (*forward.outputs, *gradients))
            return finite and conditioning.invertible(self.point, "float32")
        except np.linalg.LinAlgError:
            return False

    def noisy(self, dtype: str) -> list[Values]:
        """The same values, computed several times with random errors the size of the dtype's rounding."""
        if dtype not in self._noisy:
            noise = Noisy(float(np.finfo(dtype).eps), np.random.default_rng(0))
            textbook, exact = self.truth.textbook, self.truth.exact
            anchor = self.point.interpret(textbook, Floats())
            runs = [(textbook, anchor)] * 3 + [(exact, self.true.interpreter)]
            self._noisy[dtype] = [Values(self.point.interpret(each, noise, to)) for each, to in runs]
        return self._noisy[dtype]
