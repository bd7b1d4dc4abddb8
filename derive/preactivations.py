"""Names for what goes into a nonlinear function, so that its gradient is written once."""

import itertools
from dataclasses import replace

import sympy

from showgrad.derive import build, scalars
from showgrad.derive.nodes import (
    At,
    Contract,
    Convolution,
    Node,
    Pointwise,
    Pool,
    Rearrangement,
    Reduce,
    Shift,
    Slice,
    Softmax,
    Var,
    walk,
)
from showgrad.derive.program import Equation, Program
from showgrad.derive.scalars import Truth, Where, detach, substitute
from showgrad.derive.sizes import Expr

_ACTIVATIONS = (sympy.tanh, scalars.sigmoid, scalars.softplus, scalars.relu, scalars.silu, scalars.gelu)


def _is_heavy(value: Node) -> bool:
    return any(isinstance(each, Contract | Convolution) for each in walk(value))


class _Namer:
    def __init__(self, known: dict[Node, Var]) -> None:
        self.known = known
        self.fresh: list[Equation] = []

    def named(self, value: Node, equation: Equation) -> Node:
        if value.steps is None and equation.target.steps is not None:
            return value
        if value not in self.known:
            self.known[value] = Var(value.shape, value.steps, (), f"{len(self.known)}", "preactivation")
            self.fresh.append(Equation(self.known[value], value, equation.source))
        return self.known[value]

    def in_equation(self, equation: Equation) -> Node:
        def change(value: Node) -> Node:
            if isinstance(value, Pointwise):
                return self._in_functions(value, equation)
            if isinstance(value, Softmax | Pool) or (
                isinstance(value, Reduce) and value.op not in ("sum", "mean")
            ):
                inner = value.value.value if isinstance(value.value, Rearrangement) else value.value
                if _is_heavy(inner) or (isinstance(value, Softmax | Pool) and isinstance(inner, Pointwise)):
                    return replace(value, operands=(self.named(value.value, equation),))
            return value

        return build.rewriter(change)(equation.value)

    def _in_functions(self, value: Pointwise, equation: Equation) -> Node:
        for call in sympy.postorder_traversal(value.expr):
            if not call.is_Function or isinstance(call, Where | detach) or not call.args[0].free_symbols:
                continue
            argument: Expr = call.args[0]
            operands = [each for each in value.operands if each.symbol in argument.free_symbols]
            alone = value == equation.value and call == value.expr and not isinstance(call, Truth)
            compound = len(operands) > 1 or not all(isinstance(each, Var | At | Shift) for each in operands)
            gate = isinstance(call, _ACTIVATIONS) and sum(each.ndim > 0 for each in operands) > 1
            if any(map(_is_heavy, operands)) or gate or (alone and compound):
                if all(each.could_extract_minus_sign() for each in sympy.Add.make_args(argument)):
                    argument = -argument
                name = self.named(build.pointwise(argument, operands), equation)
                if isinstance(name, Var):
                    expr = substitute(value.expr, {argument: name.symbol, -argument: -name.symbol})
                    order = [name if each in operands else each for each in value.operands] + operands
                    result = build.pointwise(expr, order, value.shape, value.steps)
                    return self._in_functions(result, equation) if isinstance(result, Pointwise) else result
        return value


def _with_shared_named(program: Program) -> Program:
    """Name what is cut into slices, and products that several equations read, so each has one gradient."""
    users: dict[Node, dict[Node, Var]] = {}
    for target, root in program.definitions.items():
        for value in walk(root):
            for operand in value.operands:
                users.setdefault(operand, {}).setdefault(value, target)
    shared = {
        value
        for value, found in users.items()
        if len(found) > 1
        and not isinstance(value, Var | Rearrangement | Shift)
        and value.operands
        and (
            any(isinstance(each, Slice) for each in found)
            or (len(set(found.values())) > 1 and _is_heavy(value))
        )
    }
    taken = {each.name for each in (*program.inputs, *program.definitions)}
    name = next(
        each for extra in itertools.count() for stem in "auv" if (each := stem + "_0" * extra) not in taken
    )
    names: dict[Node, Var] = {}
    equations: list[Equation] = []
    for equation in program.equations:
        for value in walk(equation.value):
            if value in shared and value not in names and (value.steps or not equation.target.steps):
                definition = build.replacer(names)(value)
                names[value] = Var(
                    value.shape, value.steps, (), name, version=(len(names) + 1) * (len(shared) > 1)
                )
                equations.append(Equation(names[value], definition, equation.source))
        equations.append(replace(equation, value=build.replacer(names)(equation.value)))
    return replace(program, equations=tuple(equations))


def with_preactivations(program: Program) -> Program:
    program = _with_shared_named(program)
    known: dict[Node, Var] = {}
    final: dict[Var, Var] = {}
    taken = {(each.name, each.version) for each in program.definitions if each.role == "preactivation"}
    equations: list[Equation] = []
    for equation in program.equations:
        namer = _Namer(known)
        value, target = namer.in_equation(equation), equation.target
        for number, fresh in enumerate(namer.fresh, 1):
            name = target.name if len(namer.fresh) == 1 else f"{target.name}_{number}"
            while (name, target.version) in taken:
                name += "_0"
            taken.add((name, target.version))
            final[fresh.target] = replace(fresh.target, name=name, version=target.version)
        equations += [*namer.fresh, replace(equation, value=value)]
    rename = build.replacer(final)
    renamed = (
        Equation(final.get(each.target, each.target), rename(each.value), each.source) for each in equations
    )
    return replace(program, equations=tuple(renamed))
