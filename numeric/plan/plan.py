"""The plan: what every back end computes, and in which order."""

from dataclasses import dataclass
from functools import cached_property

from showgrad.derive.derivation import Derivation
from showgrad.numeric.plan import gates, lookups, loops, matrices, packing
from showgrad.numeric.plan.graph import Graph
from showgrad.numeric.plan.values import Loop, Value, ancestors, members, readers_of


@dataclass
class Plan:
    """`units` can be computed in order, the forward pass first. Without gradients there are no seeds."""

    inputs: list[Value]
    seeds: list[Value]
    outputs: list[Value]
    gradients: dict[str, Value]
    units: list[Value | Loop]

    @cached_property
    def values(self) -> list[Value]:
        return [value for unit in self.units for value in members(unit)]

    @cached_property
    def readers(self) -> dict[Value, list[Value]]:
        return readers_of(self.values)

    @cached_property
    def loop_of(self) -> dict[Value, Loop]:
        return {value: unit for unit in self.units if isinstance(unit, Loop) for value in unit.body}

    @property
    def results(self) -> list[Value]:
        return [*self.outputs, *self.gradients.values()]


def _mark_passes(graph: Graph, inputs: int, outputs: int) -> None:
    forward = {*ancestors(graph.results[:outputs]), *graph.inputs[:inputs]}
    for value in ancestors(graph.results):
        value.backward = value not in forward


def plan(derivation: Derivation, gradients: bool, packs_gates: bool = False) -> Plan:
    """A fresh plan for the outputs alone, or for the gradients too."""
    program = derivation.program
    inputs, outputs = len(derivation.model.specs), len(derivation.seeds)
    graph = Graph(program, program.outputs if gradients else program.outputs[:outputs])
    lookups.pick_first(graph.results)
    matrices.share_matrices(graph.results)
    _mark_passes(graph, inputs, outputs)
    packing.pack(graph.results, graph.inputs)
    loops.hoist(graph.results)
    _mark_passes(graph, inputs, outputs)
    if packs_gates:
        gates.pack(graph.results)
        _mark_passes(graph, inputs, outputs)
    return Plan(
        graph.inputs[:inputs],
        graph.inputs[inputs:] if gradients else [],
        graph.results[:outputs],
        dict(zip(derivation.wrt, graph.results[outputs:], strict=False)),
        loops.ordered(graph.results, graph.named),
    )
