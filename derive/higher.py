"""Forward mode and second derivatives, from the reverse sweep alone.

A backward pass is a program like any other, so it is swept again. It is linear in its seeds, and its gradient
with respect to them is the forward-mode derivative. Its gradient with respect to the inputs is a
Hessian-vector product.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from showgrad.derive import build, lowering, stable, sweep
from showgrad.derive.nodes import Convolution, Node, Pool, Unpool, Var
from showgrad.derive.program import Equation, Program
from showgrad.derive.rules import Form
from showgrad.derive.sizes import ONE


def _in_windows(node: Node) -> Node:
    return lowering.definition(node) if isinstance(node, Convolution | Pool | Unpool) else node


def gradient_program(
    forward: Program, wrt: Sequence[str], unit_seed: bool, form: Form | None = None
) -> Program:
    """A program whose outputs are the gradients `wrt`. It takes the seeds too, unless its one seed is 1."""
    forward, seeds = forward.rewritten(build.rewriter(_in_windows)), sweep.seeds_of(forward)
    given = [build.full(seeds[0].shape, ONE)] if unit_seed else seeds
    backward = stable.backward(forward, wrt, given, form)
    # As plain values they can have gradients of their own, beside those of the forward pass.
    names = {
        each.target: replace(each.target, name=f"d{each.target.name}", role="value", version=-number, of=None)
        for number, each in enumerate(backward, 1)
    }
    rename, inputs = build.replacer(names), {each.name: each for each in forward.inputs}
    return Program(
        forward.inputs + (() if unit_seed else seeds),
        (*forward.equations, *(Equation(names[each.target], rename(each.value)) for each in backward)),
        tuple(names[sweep.gradient_of(inputs[name])] for name in wrt),
    )


def _tangents(program: Program, names: Iterable[str]) -> tuple[Var, ...]:
    inputs, stem = {each.name: each for each in program.inputs}, "tangent_of_"
    while any(name.startswith(stem) for name in inputs):
        stem += "_"
    return tuple(replace(inputs[name], name=stem + name) for name in names)


def _swept(program: Program, tangents: tuple[Var, ...], wrt: Sequence[Var], form: Form | None) -> Program:
    backward = stable.backward(program, [each.name for each in wrt], tangents, form)
    outputs = tuple(map(sweep.gradient_of, wrt))
    return Program(program.inputs + tangents, (*program.equations, *backward), outputs).pruned()


def jvp_program(forward: Program, moving: Sequence[str]) -> Program:
    """From the inputs and a tangent for each `moving` one, to the tangents of the outputs."""
    gradients, tangents = gradient_program(forward, moving, unit_seed=False), _tangents(forward, moving)
    result = _swept(gradients, tangents, gradients.inputs[len(forward.inputs) :], None)
    return replace(result, inputs=forward.inputs + tangents)


def hvp_program(
    forward: Program, moving: Sequence[str], wrt: Sequence[str], unit_seed: bool, form: Form | None = None
) -> Program:
    """From the inputs, any seeds and each `moving` input's tangent, to the change in the gradients `wrt`."""
    inputs = {each.name: each for each in forward.inputs}
    gradients = gradient_program(forward, moving, unit_seed, form)
    return _swept(gradients, _tangents(forward, moving), [inputs[name] for name in wrt], form)
