"""Whole derivatives as single expressions: closed-form gradients, Jacobians and Hessians."""

from collections.abc import Mapping

from showgrad.derive import build, closed, higher, networks, slopes
from showgrad.derive.errors import InputError
from showgrad.derive.nodes import Node, Pointwise, Var
from showgrad.derive.program import Equation, Program
from showgrad.derive.readable import Printed, with_complements
from showgrad.derive.signature import Spec
from showgrad.derive.sizes import Expr
from showgrad.derive.steps import ClosedForm

LONGEST_GRADIENT = 40
LONGEST_FACTOR = 400


class _Plain(Printed):
    """Keeps σ(-x) as it is, so that terms can cancel before it is written 1 - σ(x)."""

    def slope(self, expr: Expr, symbol: Expr) -> Expr:
        return slopes.slope(expr, symbol)


def _textbook(node: Node) -> Node:
    if not isinstance(node, Pointwise):
        return node
    return build.pointwise(with_complements(node.expr, set()), node.operands, node.shape, node.steps)


def closed_gradients(
    printed: Program, gradients: Mapping[str, Var], specs: Mapping[str, Spec]
) -> dict[str, ClosedForm]:
    """Each gradient that can be written in the inputs alone, and is then short enough to read."""
    written_out = closed.opener(printed, 4 * LONGEST_GRADIENT)
    opened = {name: written_out(var) for name, var in gradients.items()}
    forms = {
        name: closed.closed_form(value, printed, specs) for name, value in opened.items() if value is not None
    }
    return {
        name: form for name, form in forms.items() if closed.operation_count(form.value) <= LONGEST_GRADIENT
    }


def _closed(what: str, linear: Program, source_first: bool, specs: Mapping[str, Spec]) -> ClosedForm:
    try:
        tensor = networks.tensor_of(linear, linear.outputs[0], linear.inputs[-1], source_first)
        if (value := closed.opener(linear, LONGEST_FACTOR)(tensor)) is None:
            raise networks.NoStructure("it needs a loop, or is too long to read")
    except networks.NoStructure as reason:
        raise InputError(
            f"the {what} has no closed form: {reason}; a kernel's jvp, hvp and hessian work"
        ) from None
    form = closed.closed_form(value, linear, specs)
    return ClosedForm(build.rewriter(_textbook)(form.value), form.assumptions)


def jacobian(forward: Program, name: str, specs: Mapping[str, Spec]) -> ClosedForm:
    return _closed("Jacobian", higher.gradient_program(forward, [name], False, _Plain()), True, specs)


def hessian(forward: Program, name: str, other: str, specs: Mapping[str, Spec]) -> ClosedForm:
    return _closed("Hessian", higher.hvp_program(forward, [other], [name], True, _Plain()), False, specs)


def hessian_program(forward: Program, name: str, other: str) -> Program | None:
    """The Hessian to evaluate, assuming nothing about the inputs; None if it has no short form."""
    linear = higher.hvp_program(forward, [other], [name], True)
    try:
        value = networks.tensor_of(linear, linear.outputs[0], linear.inputs[-1])
    except networks.NoStructure:
        return None
    result = Var(value.shape, None, (), "hessian", version=-1)
    return Program(forward.inputs, (*linear.equations, Equation(result, value)), (result,)).pruned()
