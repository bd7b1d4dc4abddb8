"""A model's backward pass, in the form to read and in the form to evaluate."""

from collections.abc import Iterable
from functools import cached_property

import sympy

from showgrad.derive import lowering, ordering, readable, rewriting, shifting, slopes, stable, structure
from showgrad.derive.errors import InputError
from showgrad.derive.exponentials import stable_form
from showgrad.derive.model import Model
from showgrad.derive.nodes import Var
from showgrad.derive.preactivations import with_preactivations
from showgrad.derive.program import Equation, Program
from showgrad.derive.scalar_view import in_sympy, scalar_expression
from showgrad.derive.signature import nearest
from showgrad.derive.sizes import Expr
from showgrad.derive.steps import ClosedForm, Rewrite, Step
from showgrad.derive.sweep import gradient_of, seeds_of


class Derivation:
    """The gradients of a model with respect to the inputs `wrt`; by default all that have one."""

    def __init__(self, model: Model, wrt: Iterable[str] | None = None) -> None:
        self.model = model
        possible = [name for name, spec in model.specs.items() if spec.differentiable]
        if wrt is not None and not isinstance(wrt, Iterable):
            raise InputError(f"wrt takes names of inputs, not {wrt!r}")
        asked = possible if wrt is None else [wrt] if isinstance(wrt, str) else list(wrt)
        for name in asked:
            if not isinstance(name, str) or name not in model.specs:
                raise InputError(f"{model.name} has no input {name!r}{nearest(str(name), possible)}")
            if name not in possible:
                raise InputError(f"{name} is declared a mask, an index or a constant, so it has no gradient")
        self.wrt: tuple[str, ...] = tuple(name for name in possible if name in asked)

    @cached_property
    def _stabilised(self) -> tuple[Program, tuple[Rewrite, ...]]:
        program = self.model.program
        masks = [var for var in program.inputs if "mask" in self.model.specs[var.name].properties]
        program, rewrites = rewriting.rewritten(program, masks)
        return with_preactivations(program), rewrites

    @property
    def forward(self) -> Program:
        """The forward equations that are differentiated: the model's own, after `rewrites`."""
        return self._stabilised[0]

    @cached_property
    def evaluated(self) -> Program:
        """`forward` as kernels compute it, with products regrouped and sums of exponentials shifted."""
        return shifting.shifted(ordering.ordered(self.forward))

    @property
    def rewrites(self) -> tuple[Rewrite, ...]:
        return self._stabilised[1]

    @cached_property
    def seeds(self) -> tuple[Var, ...]:
        """The incoming gradient of each output, as inputs named `dout`, or `dout1`, `dout2` and so on."""
        return seeds_of(self.forward)

    @property
    def scalar(self) -> bool:
        """Whether the result is one number (1 × 1 too).

        It is then the loss itself, and `steps` take its seed as 1.
        """
        return not self.model.returns_tuple and set(self.forward.outputs[0].shape) <= {sympy.S.One}

    @cached_property
    def gradients(self) -> dict[str, Var]:
        """The variable that holds each input's gradient, in `steps` and in `program`."""
        return {var.name: gradient_of(var) for var in self.forward.inputs if var.name in self.wrt}

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        """The backward equations to read, in an order in which they can be computed.

        Where an output has no other use, its gradient is the seed and has no step.
        """
        return readable.steps(self.forward, self.model.specs, self.wrt, self.scalar)

    @cached_property
    def numbers(self) -> dict[Var, int]:
        """The number that reports and generated comments give to each equation."""
        targets = [each.target for each in self.forward.equations] + [each.target for each in self.steps]
        return {target: number for number, target in enumerate(targets, 1)}

    @cached_property
    def printed(self) -> Program:
        """The forward equations and `steps` as one program, with the inputs and outputs of `program`."""
        return self._with_backward(self.forward, (Equation(step.target, step.value) for step in self.steps))

    @cached_property
    def program(self) -> Program:
        """Both passes in the form to evaluate, lowered to the primitives that a back end prints.

        Its inputs are the model's, then `seeds`. Its outputs are the model's, then `gradients`. A value or
        gradient keeps the variable that it has in `printed`.
        """
        return lowering.lowered(
            self._with_backward(self.evaluated, stable.backward(self.evaluated, self.wrt))
        )

    def _with_backward(self, forward: Program, backward: Iterable[Equation]) -> Program:
        return Program(
            forward.inputs + self.seeds,
            (*forward.equations, *backward),
            (*forward.outputs, *self.gradients.values()),
        )

    @cached_property
    def closed_forms(self) -> dict[str, ClosedForm]:
        """Each gradient as one expression in the inputs and seeds, where it has a short one."""
        return structure.closed_gradients(self.printed, self.gradients, self.model.specs)

    def jacobian(self, name: str) -> ClosedForm:
        """The derivative of the result with respect to an input: the result's axes, then the input's."""
        Derivation(self.model, [name])
        if self.model.returns_tuple:
            raise InputError(f"a Jacobian needs one result, and {self.model.name} returns a tuple")
        return structure.jacobian(self.forward, name, self.model.specs)

    def hessian(self, name: str, other: str | None = None) -> ClosedForm:
        """The second derivative of a scalar result: the axes of one input, then those of the other."""
        Derivation(self.model, [name, other or name])
        if not self.scalar:
            raise InputError(f"a Hessian needs a scalar result, and that of {self.model.name} is not")
        return structure.hessian(self.forward, name, other or name, self.model.specs)

    def to_sympy(self, name: str) -> Expr:
        """A pointwise model's derivative with respect to one input, in symbols named after the inputs."""
        if name not in self.wrt or self.model.returns_tuple:
            raise InputError(
                f"to_sympy needs a model with one result, and one of its inputs {', '.join(self.wrt)}"
            )
        value, symbol = (
            scalar_expression(self.forward, self.forward.outputs[0]),
            sympy.Symbol(name, real=True),
        )
        slope = in_sympy(stable_form(slopes.slope(value, symbol), complements=True))
        return slope.xreplace({each: sympy.Symbol(each.name) for each in slope.free_symbols})
