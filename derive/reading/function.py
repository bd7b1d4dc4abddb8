"""Reading a whole function into a program."""

import ast
import types
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import sympy

from showgrad.derive import build
from showgrad.derive.errors import ModelError, ShapeError
from showgrad.derive.nodes import Node, Pointwise, Role, Var
from showgrad.derive.program import Equation, Program
from showgrad.derive.reading.registry import METHODS, OPERATIONS, operation_of
from showgrad.derive.reading.scope import Ledger
from showgrad.derive.reading.source import frozen, surroundings, syntax
from showgrad.derive.reading.statements import Reader, is_helper
from showgrad.derive.reading.values import Value, as_number, describe, imported, is_number, tensor
from showgrad.derive.scalars import transform
from showgrad.derive.signature import Signature, Spec


@dataclass(frozen=True)
class Reading:
    """What reading a function gives. `frozen` is the function with the outer names that it was read with."""

    program: Program
    signature: Signature
    returns_tuple: bool
    library: str | None
    frozen: Callable[..., Any]


def _libraries(function: Callable[..., Any], seen: set[object]) -> set[str | None]:
    """The libraries whose functions, methods or keywords appear in a function and its helpers."""
    seen.add(function)
    tree, outside, found = syntax(function)[0], surroundings(function), set[str | None]()

    def resolved(part: ast.expr) -> Any:
        if isinstance(part, ast.Attribute) and isinstance(owner := resolved(part.value), types.ModuleType):
            return getattr(owner, part.attr, None)
        local = not isinstance(part, ast.Name) or part.id in function.__code__.co_varnames
        return None if local else outside.get(part.id)  # type: ignore[attr-defined]

    body = tree.body if isinstance(tree.body, list) else [tree.body]
    for call in (each for statement in body for each in ast.walk(statement) if isinstance(each, ast.Call)):
        callee = resolved(call.func)
        callee = getattr(callee, "written", callee)
        if operation := operation_of(callee):
            found.add(operation.library)
        elif is_helper(callee) and callee not in seen:
            try:
                found |= _libraries(callee, seen)
            except ModelError:  # Reading the call says what is wrong, with its line.
                continue
        elif callee is None and isinstance(call.func, ast.Attribute):
            having = [library for library, space in METHODS.items() if (space, call.func.attr) in OPERATIONS]
            if any(each.arg in ("dim", "keepdim") for each in call.keywords):
                having = ["torch"]
            found.update(having if len(having) == 1 else ())
    return found


def read(function: Callable[..., Any], specs: Mapping[str, Spec], constants: Mapping[str, Any]) -> Reading:
    found = _libraries(function, set())
    ledger = Ledger(specs)
    reader = Reader(ledger, "torch" if "torch" in found else "numpy" if "numpy" in found else None)
    entry = reader.helper(function)
    last = entry.tree.body[-1] if isinstance(entry.tree.body, list) else entry.tree.body
    source = entry.frame.text.at(last)
    try:
        result = reader.enter(entry, {**{k: imported(v, k) for k, v in constants.items()}, **ledger.inputs})
        values = result if isinstance(result, tuple) and result else (result,)
        for value in values:
            if not (isinstance(value, Node) or is_number(value)):
                raise ModelError(
                    f"{source}: a model returns a tensor or a flat tuple of tensors, not {describe(value)}; "
                    f"stack a list first\n    {source.text}"
                )
        outputs = _outputs(ledger, values, isinstance(result, tuple), source)
        program = _finished(ledger, outputs)
    except RecursionError:
        raise ModelError(f"{source}: an expression is nested too deeply; give its parts names") from None
    signature = Signature(specs, program)
    for each in signature.requirements:
        if each.condition is sympy.false and each.source:
            raise ShapeError(f"{each.source}: {each.reason}\n    {each.source.text}", each.source)
    return Reading(
        program, signature, isinstance(result, tuple), reader.library, frozen(function, reader.helpers)
    )


def _outputs(ledger: Ledger, values: tuple[Value, ...], several: bool, source: Any) -> tuple[Var, ...]:
    taken = {*ledger.inputs, *(ledger.renamed.get(each, each.name) for each in ledger.equations)}
    taken |= {each.name for spec in ledger.specs.values() for each in sympy.Tuple(*spec.shape).free_symbols}
    outputs: list[Var] = []
    for number, value in enumerate(map(tensor, values), 1):
        if (
            not isinstance(value, Var)
            or value.role == "input"
            or value in outputs
            or value.classes is not None
        ):
            stems = (
                ("L", "J", "loss")
                if set(value.shape) <= {sympy.S.One} and not several
                else ("y", "out", "result")
            )
            names = (
                f"{stem}{'_' * extra}{f'_{number}' if several else ''}"
                for extra in range(99)
                for stem in stems
            )
            value = ledger.define(
                next(name for name in names if name not in taken), build.real(value), source
            )
        outputs.append(value)
    return tuple(outputs)


def _finished(ledger: Ledger, outputs: tuple[Var, ...]) -> Program:
    """The program under its final names. Only a name that is assigned several times gets versions."""
    program = Program(tuple(ledger.inputs.values()), tuple(ledger.equations.values()), outputs)
    needed = program.needed_by(outputs)  # An array that was only made to be filled has no equation.
    program = replace(
        program, equations=tuple(e for e in program.equations if e.target in needed or e.value.operands)
    )
    readers = Counter([*outputs, *(var for read in program.reads.values() for var in read)])
    labels: dict[Var, tuple[str, Role]] = {
        var: (ledger.renamed.get(var, var.name), "value") for var in program.reads
    }
    feeds: dict[Var, Var] = {}
    for target, value in program.definitions.items():  # In `i = sigmoid(i)`, the first i is a pre-activation.
        match value:
            case Pointwise(operands=[Var() as inner]) if value.expr.is_Function and readers[inner] == 1:
                if labels.get(inner) == labels[target] and inner not in feeds.values():
                    feeds[inner] = target
    groups: dict[tuple[str, bool], list[Var]] = {}
    for var, (name, _) in labels.items():
        if var not in feeds:
            groups.setdefault((name, var.steps is None), []).append(var)
    final: dict[Var, Var] = {}
    for (name, untimed), members in groups.items():
        numbered = len(members) > 1 or (untimed and name in ledger.inputs)
        for version, var in enumerate(members, 1):
            final[var] = replace(var, name=name, version=version if numbered else 0)
    for inner, target in feeds.items():
        final[inner] = replace(
            inner, name=final[target].name, version=final[target].version, role="preactivation"
        )

    def tidied(value: Node) -> Node:
        if isinstance(value, Pointwise) and value.expr.has(as_number):
            expr = transform(value.expr, lambda part: part.args[0] if isinstance(part, as_number) else part)
            return build.pointwise(expr, value.operands, value.shape, value.steps)
        return final.get(value, value) if isinstance(value, Var) else value

    rename = build.rewriter(tidied)
    equations = (Equation(final[each.target], rename(each.value), each.source) for each in program.equations)
    return Program(program.inputs, tuple(equations), tuple(final[each] for each in outputs))
