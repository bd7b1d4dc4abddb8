"""The reverse sweep. It undoes broadcasting and adds up fan-out here, and nowhere else."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from showgrad.derive import build, collect, indexing
from showgrad.derive.nodes import Node, Pointwise, Var, walk
from showgrad.derive.program import Program
from showgrad.derive.rules import RULES, Form


@dataclass(frozen=True)
class Flow:
    """A gradient on its way back, with the rules and the pointwise nodes that it went through."""

    value: Node
    rules: tuple[str, ...] = ()
    through: tuple[tuple[Pointwise, Node], ...] = ()


def gradient_of(var: Var) -> Var:
    return Var(var.shape, var.steps, (), var.name, "gradient", var.version, var)


def seeds_of(program: Program) -> tuple[Var, ...]:
    taken, several = {each.name for each in program.inputs}, len(program.outputs) > 1
    stem = "dout"
    while any(name.startswith(stem) for name in taken):
        stem += "_"
    return tuple(
        Var(output.shape, None, (), f"{stem}{number if several else ''}", "input", of=output)
        for number, output in enumerate(program.outputs, 1)
    )


def _unbroadcast(term: Node, operand: Node) -> tuple[Node, tuple[str, ...]]:
    """Sum a term over the axes and steps along which the operand was repeated."""
    extra, rules = term.ndim - operand.ndim, tuple[str, ...]()
    stretched = [axis for axis, size in enumerate(operand.shape) if size != term.shape[extra + axis]]
    if extra or stretched:
        term = collect.summed(collect.summed(term, range(extra)), stretched, keepdims=True)
        rules += ("broadcast, so summed",)
    if term.steps is not None and operand.steps is None:
        term = collect.scaled(indexing.total, term)
        rules += ("shared by all steps",)
    return term, rules


def _merged(flows: list[Flow]) -> Flow:
    rules = dict.fromkeys(name for flow in flows for name in flow.rules)
    through = dict.fromkeys(each for flow in flows for each in flow.through)
    return Flow(collect.add_up([flow.value for flow in flows]), tuple(rules), tuple(through))


def pull_back(root: Node, g: Node, active: Callable[[Var], bool], form: Form) -> dict[Var, Flow]:
    """What one expression passes back to each active name in it, given its own gradient."""
    order, live = list(walk(root)), set[Node]()
    for node in order:
        if node.classes is None and (
            active(node) if isinstance(node, Var) else live.intersection(node.operands)
        ):
            live.add(node)
    arrived: dict[Node, list[Flow]] = {root: [Flow(g)]} if root in live else {}
    for node in reversed(order):
        if node not in arrived or isinstance(node, Var):
            continue
        flow = _merged(arrived.pop(node))
        for position, operand in enumerate(node.operands):
            if operand in live:
                name, term = RULES[type(node)](node, position, flow.value, form)
                if not build.is_zero(term):
                    term, sums = _unbroadcast(term, operand)
                    passed = ((node, operand),) if isinstance(node, Pointwise) else ()
                    arrived.setdefault(operand, []).append(
                        Flow(term, (*flow.rules, name, *sums), flow.through + passed)
                    )
    return {var: _merged(flows[::-1]) for var, flows in arrived.items() if isinstance(var, Var)}


def sweep(
    program: Program, wrt: Iterable[str], seeds: Mapping[Var, Node], form: Form
) -> dict[Var, list[tuple[Var | None, Flow]]]:
    """For each value that has a gradient, in backward order: what each of its users passes back to it.

    A seed comes from no user. An output that nothing else reads takes its seed as its gradient, and has no
    entry.
    """
    sources = [var for var in program.inputs if var.name in wrt]
    active, needed = program.influenced_by(sources), program.needed_by(program.outputs)
    read = {var for target, names in program.reads.items() if target in needed for var in names}
    received: dict[Var, list[tuple[Var | None, Flow]]] = {var: [] for var in sources}
    received |= {
        var: [(None, Flow(seed, ("incoming gradient",)))] for var, seed in seeds.items() if var in active
    }
    pending = [var for var in received if var in program.definitions]
    while pending:
        user = pending.pop()
        g = gradient_of(user) if user in read else received.pop(user)[0][1].value
        for var, flow in pull_back(program.definitions[user], g, active.__contains__, form).items():
            if var not in received and var in program.definitions:
                pending.append(var)
            received.setdefault(var, []).append((user, flow))
    backwards = [*reversed(program.definitions), *sources]
    rank: dict[Var | None, int] = {None: -1, **{var: place for place, var in enumerate(backwards)}}
    return {
        var: sorted(received[var], key=lambda each: rank[each[0]]) for var in backwards if var in received
    }


def total(var: Var, terms: list[Node]) -> Node:
    """A value's gradient. With no terms, it is zero."""
    return collect.add_up(terms) if terms else build.full(var.shape, steps=var.steps)
