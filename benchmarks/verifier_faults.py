"""Test the verifier: plant faults across the catalog, and count those that it lets through.

    python benchmarks/verifier_faults.py [--per-kind N] [MODEL...]

A fault goes into the printed equations, into the equations that kernels are made from, into generated
code, or into a compiled kernel's groups. Whether it changes the function is decided apart from the verifier,
by running the faulty and the sound version on other inputs.
"""

import argparse
import ast
import copy
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import sympy

import showgrad as sg
from showgrad.derive import build, indexing, nodes, scalars
from showgrad.derive.nodes import Node
from showgrad.numeric.backends.base import executed
from showgrad.numeric.backends.compiled.fusion import Group
from showgrad.numeric.verification.arithmetic import Floats
from showgrad.numeric.verification.point import Point
from showgrad.numeric.verification.sampling import Sampler, draw_seeds
from showgrad.numeric.verification.sizing import binding_of, fitted

FACTOR = sympy.Rational(10001, 10000)


def node_faults(node: Node) -> Iterator[tuple[str, Node]]:
    """Each slip that could be made in one node, with what the node then is."""
    if node.classes is not None or isinstance(node, nodes.Var):
        return
    if isinstance(node, nodes.Pointwise | nodes.Contract | nodes.Reduce | nodes.Total):
        yield "sign", build.multiply(-1, node)
        yield "factor of 1.0001", build.multiply(FACTOR, node)
    if isinstance(node, nodes.Pointwise):

        def changed(old: Any, new: Any) -> Node:
            expr = scalars.substitute(node.expr, {old: new})
            return build.pointwise(expr, node.operands, node.shape, node.steps)

        for total in sorted(node.expr.atoms(sympy.Add), key=str):
            yield from (("dropped term", changed(total, total - term)) for term in total.args)
        for size in sorted((each for each in node.expr.free_symbols if each.is_integer), key=str):
            yield "sum for mean", changed(size, sympy.S.One)
    if isinstance(node, nodes.Reduce) and node.op == "mean":
        yield "sum for mean", replace(node, op="sum")
    if isinstance(node, nodes.Contract):
        for place, factor in enumerate(node.operands):
            if factor.ndim == 2 and factor.shape[0] == factor.shape[1]:
                operands = list(node.operands)
                operands[place] = indexing.transpose(factor, (1, 0))
                yield "transpose", build.with_operands(node, operands)
    if isinstance(node, nodes.Shift):
        if node.lag == 1:
            yield "t for t-1", node.value
        else:
            yield "missing carry", build.full(node.shape, steps=node.steps)


def _in_value(value: Node) -> Iterator[tuple[str, Callable[[], Node]]]:
    for node in nodes.walk(value):
        for kind, new in node_faults(node):
            yield kind, partial(build.replacer({node: new}), value)


def code_faults(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    """Each slip that could be made in one piece of generated code, with what the piece then is."""

    def parsed(text: str) -> ast.AST:
        return ast.parse(text, mode="eval").body

    if isinstance(node, ast.BinOp) and not isinstance(node.left, ast.Constant):
        text = ast.unparse(node)
        if isinstance(node.op, ast.Add | ast.Sub) and text not in ("t - 1", "t + 1"):
            yield "dropped term", node.left
            yield (
                "sign",
                ast.BinOp(node.left, ast.Sub() if isinstance(node.op, ast.Add) else ast.Add(), node.right),
            )
        if isinstance(node.op, ast.Mult | ast.MatMult | ast.Div):
            yield "factor of 1.0001", parsed(f"({text}) * 1.0001")
        if isinstance(node.op, ast.Div) and isinstance(node.right, ast.Name) and node.right.id[0].isupper():
            yield "sum for mean", node.left
    if isinstance(node, ast.Attribute) and node.attr in ("T", "mT"):
        yield "transpose", node.value
    if isinstance(node, ast.Subscript) and ast.unparse(node.slice) in ("t", "t - 1", "t + 1", ":-1"):
        other = {"t": "t - 1", ":-1": "1:"}.get(ast.unparse(node.slice), "t")
        if isinstance(node.ctx, ast.Load):
            yield "t for t-1", parsed(f"{ast.unparse(node.value)}[{other}]")
    if (
        isinstance(node, ast.For)
        and "reversed" in ast.unparse(node.iter)
        and isinstance(node.body[-1], ast.Assign)
    ):
        yield "missing carry", ast.For(node.target, node.iter, node.body[:-1] or [ast.Pass()], [], lineno=0)


@dataclass(frozen=True)
class Fault:
    """`make` gives a kernel that holds the fault, or whose derivation does."""

    place: str
    kind: str
    make: Callable[[], Any]


def _with(derivation: Any, **parts: Any) -> Any:
    faulty = copy.copy(derivation)
    vars(faulty).pop("printed", None)
    vars(faulty).update(parts)
    return faulty


def _printed_fault(derivation: Any, place: int, value: Callable[[], Node]) -> Any:
    """The slip is told consistently, so that only the mathematics can give it away."""
    steps = list(derivation.steps)
    steps[place] = replace(steps[place], value=value(), terms=(), terminal=None, simplified=None)
    return sg.kernel(_with(derivation, steps=tuple(steps)), "numpy")


def _evaluated_fault(derivation: Any, place: int, value: Callable[[], Node]) -> Any:
    equations = list(derivation.program.equations)
    equations[place] = replace(equations[place], value=value())
    return sg.kernel(
        _with(derivation, program=replace(derivation.program, equations=tuple(equations))), "numpy"
    )


def _code_fault(derivation: Any, backend: str, tree: ast.AST, old: ast.AST, new: ast.AST) -> Any:
    kernel = sg.kernel(derivation, backend)
    kernel._backend.source = ast.unparse(copy.deepcopy(tree, {id(old): new}))
    return kernel


def _groups(kernel: Any) -> list[Group]:
    stages = kernel._backend._schedule("fused")[0].phases[0]
    return [task for stage in stages for task in stage.tasks if isinstance(task, Group)]


def _group_fault(derivation: Any, place: int, tree: ast.AST, old: ast.AST, new: ast.AST) -> Any:
    kernel = sg.kernel(derivation, "compiled")
    _groups(kernel)[place].function = executed(ast.unparse(copy.deepcopy(tree, {id(old): new})), {})["group"]
    return kernel


def faults(derivation: Any) -> Iterator[Fault]:
    for place, step in enumerate(derivation.steps):
        for kind, value in _in_value(step.value):
            yield Fault("printed equations", kind, partial(_printed_fault, derivation, place, value))
    for place, equation in enumerate(derivation.program.equations):
        for kind, value in _in_value(equation.value):
            if kind != "t for t-1" or equation.target.role == "gradient":  # Else h_t would define itself.
                yield Fault("evaluated equations", kind, partial(_evaluated_fault, derivation, place, value))
    for backend in ("numpy", "torch"):
        tree = ast.parse(sg.kernel(derivation, backend).source)
        for old in ast.walk(tree):
            for kind, new in code_faults(old):
                yield Fault("generated code", kind, partial(_code_fault, derivation, backend, tree, old, new))
    for place, group in enumerate(_groups(sg.kernel(derivation, "compiled"))):
        tree = ast.parse(group.source("group", {}))
        for old in ast.walk(tree):
            for kind, new in code_faults(old):
                yield Fault("compiled code", kind, partial(_group_fault, derivation, place, tree, old, new))


def _behaviour(kernel: Any, point: Point) -> list[Any]:
    printed = point.results(point.interpret(kernel.derivation.printed, Floats()))
    dy = tuple(point.seeds) if point.model.returns_tuple else point.seeds[0]
    value, gradients = kernel.value_and_vjp(dy, **point.inputs)
    return [
        *printed,
        *gradients.values(),
        *(value if point.model.returns_tuple else [value]),
        kernel(**point.inputs),
    ]


def changes_function(faulty: Any, derivation: Any) -> bool:
    model, rng = derivation.model, np.random.default_rng(12345)
    sampler, sound = Sampler(model), sg.kernel(derivation, faulty.backend)
    for first, scale in ((3, 1.0), (1, 2.0), (6, 0.5)):
        wanted = {name: first + place for place, name in enumerate(model.signature.size_names)}
        binding = binding_of(fitted(model, wanted, {}))
        inputs = sampler.draw(binding, sampler.uniform("normal", scale), rng)
        point = Point(model, binding, inputs, draw_seeds(model, binding, rng))
        expected = _behaviour(sound, point)
        try:
            with np.errstate(all="ignore"):
                got = _behaviour(faulty, point)
        except Exception:
            return True
        if not all(
            np.allclose(a, b, 0, 1e-9 * np.abs(b).max() + 1e-13) for a, b in zip(got, expected, strict=True)
        ):
            return True
    return False


def outcomes(name: str, per_kind: int, seed: int = 0) -> Iterator[tuple[Fault, str]]:
    """Plant up to `per_kind` faults of each kind in each place. Each is "caught", "missed" or "harmless"."""
    derivation, rng = sg.differentiate(sg.catalog[name]), np.random.default_rng(seed)
    groups: dict[tuple[str, str], list[Fault]] = {}
    for fault in faults(derivation):
        groups.setdefault((fault.place, fault.kind), []).append(fault)
    for group in groups.values():
        for position in rng.permutation(len(group))[:per_kind]:
            kernel = group[position].make()
            if not changes_function(kernel, derivation):
                yield group[position], "harmless"
            else:
                verdict = sg.verify(kernel, dtype="float64", seed=int(rng.integers(1000)))
                yield group[position], "caught" if verdict.status == "failed" else "missed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(sg.catalog))
    parser.add_argument("--per-kind", type=int, default=2)
    asked = parser.parse_args()
    counts: Counter[tuple[str, str]] = Counter()
    for name in asked.models:
        for fault, outcome in outcomes(name, asked.per_kind):
            counts.update([(fault.place, outcome), (fault.kind, outcome), ("all", outcome)])
            if outcome == "missed":
                print(f"missed: {fault.kind} in the {fault.place} of {name}", flush=True)
    print(f"{'':20} {'caught':>8} {'missed':>8} {'harmless':>8}")
    for row in sorted({row for row, _ in counts}):
        print(f"{row:20}", *(f"{counts[row, each]:8}" for each in ("caught", "missed", "harmless")))
    return int(counts["all", "missed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
