"""Finding the recurrences, and keeping out of them whatever can be computed for all steps at once."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from showgrad.derive import sizes
from showgrad.derive.nodes import Pointwise, Shift
from showgrad.derive.sizes import Expr
from showgrad.numeric.plan import expressions
from showgrad.numeric.plan.values import Loop, Value, ancestors, elementwise, members, postorder, readers_of


def recurrences(roots: Sequence[Value]) -> dict[Value, Loop]:
    """The loop of each value that lies on a cycle (Kosaraju's algorithm)."""
    readers = readers_of(ancestors(roots))
    rank = {value: place for place, value in enumerate(postorder(roots, _in_this_step))}
    loops: dict[Value, Loop] = {}
    placed: set[Value] = set()
    for value in reversed(ancestors(roots)):
        if value in placed:
            continue
        cycle = postorder([value], lambda each: [reader for reader in readers[each] if reader not in placed])
        placed.update(cycle)
        if len(cycle) > 1 or value in value.operands:
            loops.update(
                dict.fromkeys(cycle, _loop(sorted(cycle, key=lambda each: rank.get(each, len(rank)))))
            )
    return loops


def _in_this_step(value: Value) -> list[Value]:
    return value.operands[1:] if value.is_a(Shift) else value.operands


def _loop(cycle: list[Value]) -> Loop:
    inside = set(cycle)
    body = postorder(cycle, lambda value: [each for each in _in_this_step(value) if each in inside])
    (lag,) = {each.node.lag for each in cycle if each.is_a(Shift)}
    return Loop(body, cycle[0].steps, lag)


def ordered(results: Sequence[Value], preferred: Iterable[Value] = ()) -> list[Value | Loop]:
    """What the results need, in an order in which it can be computed: the forward pass first."""
    needed = set(ancestors(results))
    roots = sorted(
        [*(each for each in preferred if each in needed), *results], key=lambda each: each.backward
    )
    loops = recurrences(roots)

    def before(unit: Value | Loop) -> list[Value | Loop]:
        return [loops.get(operand, operand) for value in members(unit) for operand in value.operands]

    return postorder([loops.get(root, root) for root in roots], before)


def hoist(results: Sequence[Value]) -> None:
    """Make values of the parts of a loop's pointwise work that read nothing from the loop."""
    loops = recurrences(results)
    for value, loop in loops.items():
        if value.is_a(Pointwise):
            known = dict(zip(value.terms, value.operands, strict=True))
            expr = _hoisted(
                value.node.expr, known, {term for term in known if loops.get(known[term]) is loop}
            )
            value.node = replace(value.node, expr=expr)
            value.terms = expressions.leaves(expr, known)
            hoisted = [known[term] for term in value.terms if known[term] not in value.operands]
            value.operands = [known[term] for term in value.terms]
            for part in hoisted if value.name else ():
                part.name = f"{value.name}_{'fixed' if expr.is_Add else 'factor'}"


def _hoisted(expr: Expr, known: dict[Expr, Value], cyclic: set[Expr]) -> Expr:
    """`expr` with its fixed terms and factors bracketed, and added to `known`."""
    read = expressions.leaves(expr, known)
    if expr in known or not read:
        return expr
    if cyclic.isdisjoint(read):
        bound = {term: known[term] for term in read}
        steps = next((each.steps for each in bound.values() if each.steps is not None), None)
        known[expr] = elementwise(
            expr, bound, sizes.broadcast(*(each.shape for each in bound.values())), steps
        )
        return expr
    args = list(expr.args)
    if expr.is_Add or expr.is_Mul:
        fixed = [each for each in args if cyclic.isdisjoint(expressions.leaves(each, known))]
        if sum(bool(expressions.leaves(each, known)) for each in fixed) > 1 and not any(map(_divides, fixed)):
            args = [*(each for each in args if each not in fixed), expr.func(*fixed, evaluate=False)]
    changed = [each if _divides(each) else _hoisted(each, known, cyclic) for each in args]
    return expr if changed == list(expr.args) else expr.func(*changed, evaluate=False)


def _divides(expr: Expr) -> bool:
    """A divisor stays one: its reciprocal may overflow where the quotient does not."""
    return bool(expr.is_Pow and expr.exp.is_negative)
