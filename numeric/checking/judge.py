"""Ruling on one claim, and helping to mend it if it is wrong."""

import ast
import contextlib
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from showgrad.derive.derivation import Derivation
from showgrad.derive.nodes import Node, Stack, Var, variables
from showgrad.derive.sizes import ONE, Expr
from showgrad.derive.sweep import gradient_of
from showgrad.numeric.checking import statement
from showgrad.numeric.checking.agreement import Comparison, convincing, trial
from showgrad.numeric.checking.definitions import Definitions
from showgrad.numeric.checking.diagnosis import Diagnoser, Suspect
from showgrad.numeric.checking.lines import Claim
from showgrad.numeric.checking.names import Names, NotJudged, Refused
from showgrad.numeric.checking.reading import Misshapen, Scope, parse
from showgrad.numeric.checking.repairs import repairs
from showgrad.numeric.checking.result import Counterexample, Diagnosis, Finding, Status
from showgrad.numeric.checking.samples import Samples, counterexample
from showgrad.numeric.checking.statement import Statement
from showgrad.numeric.checking.terms import UNEVALUABLE, Read
from showgrad.numeric.checking.truth import Sample
from showgrad.numeric.checking.writing import STEP, Unwritable, Writer
from showgrad.numeric.eager import Array

_MOST_REPAIRS = 150
_VAGUE = ("other value", "other gradient", "assumption")


@dataclass(frozen=True)
class Ruling:
    """Whether a claim holds. `failures` are the samples on which it does not."""

    claim: Claim
    status: Status
    reason: str = ""
    statement: Statement | None = None
    failures: Sequence[tuple[Sample, Comparison]] = ()
    uses: frozenset[str] = frozenset()


def _is_clearer(repair: Diagnosis, slip: Diagnosis | None) -> bool:
    """Whether an edit that mends a claim says more than the slip that reproduces its numbers."""
    if slip is None:
        return True
    return slip.kind in _VAGUE and "declare" not in slip.text and repair.kind != "other value"


class Judge:
    """Rules on claims about one model. `claims` are all that were made, since lines refer to each other."""

    def __init__(
        self,
        samples: Samples,
        names: Names,
        claims: Sequence[Claim],
        aliases: Mapping[str, Var] | None = None,
    ) -> None:
        self.samples, self.names, self.truth, self.claims = samples, names, samples.truth, claims
        self.definitions = Definitions(names, claims, samples.first, aliases or {})
        self._rulings: dict[Claim, Ruling] = {}
        self._latest: Statement | None = None

    def target(self, claim: Claim) -> Read | None:
        with contextlib.suppress(NotJudged, Misshapen, Refused):
            leaf = Scope(self.names, self.definitions, opening=True).term(parse(claim.left)).leaf
            return leaf if isinstance(leaf, Read) else None
        return None

    @functools.cached_property
    def _own_lines(self) -> dict[Var, list[Expr]]:
        """The steps of each variable that have a line of their own."""
        found: dict[Var, list[Expr]] = {}
        for target in filter(None, map(self.target, self.claims)):
            if target.step is not None and "#" not in str(target.step):
                found.setdefault(target.var, []).append(target.step)
        return found

    def rule(self, claim: Claim) -> Ruling:
        if claim not in self._rulings:
            self.definitions.used = set()
            try:
                ruling = self._ruling(claim)
            except Misshapen as error:
                ruling = Ruling(claim, "wrong", str(error))
            except (NotJudged, np.linalg.LinAlgError) as error:
                ruling = Ruling(claim, "not judged", str(error))
            except UNEVALUABLE:
                ruling = Ruling(claim, "not judged", "it cannot be evaluated at every size")
            except RecursionError:
                raise Refused("the claim is nested too deeply") from None
            self._rulings[claim] = replace(ruling, uses=frozenset(self.definitions.used))
        return self._rulings[claim]

    def _read(self, claim: Claim) -> Statement:
        """A claim that was just tried is not read again, unless the names that it uses must be noted."""
        if self._latest is None or self._latest.claim != claim or self.definitions.all:
            self._latest = found = statement.read(claim, self.names, self.definitions)
            if (target := found.target) and target.step is not None and found.general:
                self._latest = replace(found, skipped=tuple(self._own_lines.get(target.var, ())))
        return self._latest

    def _ruling(self, claim: Claim) -> Ruling:
        found = self._read(claim)
        first = self.samples.first
        if found.is_circular(first) or ast.dump(parse(claim.left)) == ast.dump(parse(claim.right)):
            raise Refused(f"{claim.left} stands on both sides, so the claim proves nothing")
        tried, failures = trial(
            self.samples.few if found.is_costly(first) else self.samples.ordinary, found.compare
        )
        if failures:
            return Ruling(
                claim, "wrong", f"the relative error is {failures[0][1].error:.2g}", found, failures
            )
        if not tried:
            raise NotJudged("it speaks of no step or entry that the samples have")
        if not convincing(tried):
            raise NotJudged("rounding, or a true value that is not finite, hides whether it holds")
        if self.samples.unvisited:
            raise NotJudged(f"it held, but {self.samples.unvisited[0]}")
        return Ruling(claim, "right", statement=found)

    def holds(self, claim: Claim) -> bool:
        """A quick way to `rule`, for claims that are likely to be wrong."""
        if claim in self._rulings:
            return self._rulings[claim].status == "right"
        with contextlib.suppress(Misshapen, NotJudged, Refused, *UNEVALUABLE):
            first = self._read(claim).compare(self.samples.first)
            return not (first and first.differs) and self.rule(claim).status == "right"
        return False

    @functools.cached_property
    def writer(self) -> Writer:
        """Writes in the names that the claims use."""
        preferred = {var: name for name, var in self.definitions.aliases.items()}
        text = " ".join(map(str, self.claims))
        for var in self.names.variables():
            if (var.of or var).role == "preactivation" and self.names.spelled(var) in text:
                preferred.setdefault(var, self.names.spelled(var))
        for name in self.definitions.all:
            if (equal := self.definitions.equals(name)) and (equal.of or equal).role == "preactivation":
                preferred.setdefault(equal, name)
                if equal.of is None:
                    preferred.setdefault(gradient_of(equal), f"d{name}")
        return Writer(self.names, preferred)

    @functools.cached_property
    def diagnoser(self) -> Diagnoser:
        return Diagnoser(self.samples, self.writer)

    def finding(self, ruling: Ruling, subject: str, line: int) -> Finding:
        """A ruling, with everything that helps to mend a wrong claim."""
        found = Finding(subject, ruling.status, line, ruling.reason)
        if ruling.status != "wrong":
            return found
        costly = ruling.statement is not None and ruling.statement.is_costly(self.samples.first)
        diagnosis = self._diagnosis(ruling)
        vague = diagnosis is None or diagnosis.kind in _VAGUE
        kind = diagnosis.kind if diagnosis and not vague else None
        repaired = None if costly else self._repaired(ruling.claim, kind)
        if repaired and _is_clearer(repaired[1], diagnosis):
            diagnosis = repaired[1]
        correction = str(repaired[0]) if repaired else self._derived(ruling.claim)
        return replace(
            found,
            diagnosis=diagnosis,
            correction=correction,
            counterexample=self._counterexample(ruling),
            error=ruling.failures[0][1].error if ruling.failures else None,
        )

    def _place(self, target: Read) -> tuple[Var, Expr | None]:
        """The variable that holds the left side, and its step. `dh[0]` is the initial state's gradient."""
        start = self.names.edges.get((target.var, 1)) if target.step == 0 else None
        return (start, None) if isinstance(start, Var) else (target.var, target.step)

    def _diagnosis(self, ruling: Ruling) -> Diagnosis | None:
        found = ruling.statement
        if found is None or found.target is None:
            return None
        var, reads = self._place(found.target)[0], found.reads(ruling.failures[0][0])
        trusted = frozenset(node for each in reads for node, _ in each if isinstance(node, Var))
        samples = [sample for sample, _ in ruling.failures]

        def claimed(sample: Sample) -> Array | None:
            with contextlib.suppress(NotJudged, *UNEVALUABLE):
                return found.claimed(sample, var)
            return None

        return self.diagnoser.diagnose(Suspect(var, claimed, samples, trusted))

    def _like(self, name: str, stepped: bool) -> list[str]:
        def kind(var: Var) -> object:
            return Read(var, STEP if stepped else None).shape(self.names), var.of is None

        meaning = self.definitions.meaning(name) or self.names.lookup(name)
        own = () if meaning is None else meaning.stepped if stepped else meaning.bare
        return [
            self.writer.preferred.get(each) or self.names.spelled(each)
            for each in (self.names.variables() if own else ())
            if each != own[0] and kind(each) == kind(own[0]) and (stepped or each.steps is None)
            if (each.of or each) in self.writer.written or each in self.writer.preferred
        ]

    def _repaired(self, claim: Claim, kind: str | None) -> tuple[Claim, Diagnosis] | None:
        edits = repairs(parse(claim.right), bool(self.truth.lengths), self._like)
        for right, diagnosis in itertools.islice(edits, _MOST_REPAIRS * 300 // max(len(claim.right), 300)):
            if kind in (None, diagnosis.kind) and self.holds(edited := replace(claim, right=right)):
                return edited, diagnosis
        return None

    def _derived(self, claim: Claim) -> str | None:
        """The true equation for a claim's left side. It is given only if it passes as a claim."""
        if (target := self.target(claim)) is None:
            return None
        var, when = self._place(target)
        step, definitions = self.truth.steps.get(var), self.truth.textbook.definitions
        forms = (self._short_forms.get(var), step.simplified if step else None, definitions.get(var))
        for value in filter(None, forms):
            with contextlib.suppress(Unwritable, KeyError):
                if self.holds(found := Claim(claim.left, self._written(value, var, when), claim.conditions)):
                    return str(found)
                if step and step.terminal and when == STEP:
                    end, sign = (var.steps, "<") if step.terminal_last else (ONE, ">")
                    if self.holds(found := replace(found, conditions=(f"t {sign} {end}",))):
                        last = f"{self.writer.text(var, end)} = {self.writer.text(step.terminal, end)}"
                        return f"{found}, and {last}"
        return None

    @functools.cached_property
    def _short_forms(self) -> dict[Var, Node | None]:
        """Forms such as p - y, which show only once the model has been rewritten."""
        derivation = Derivation(self.truth.model)
        return {step.target: step.simplified for step in derivation.steps} if derivation.rewrites else {}

    def _written(self, value: Node, var: Var, when: Expr | None) -> str:
        if when is None or var.steps is not None:
            return self.writer.text(value, STEP if when is None else when)
        if isinstance(value, Stack):
            return self.writer.text(value.value, when)
        axis = self.truth.time_of(var) or 0
        stacks = [each for each in (value, *value.operands) if isinstance(each, Stack)]
        if axis and stacks and variables(value) == variables(stacks[0]):
            return self.writer.text(stacks[0].value, when)
        return f"({self.writer.text(value)})[{':, ' * axis}{str(when).replace('#', '')}]"

    def _counterexample(self, ruling: Ruling) -> Counterexample | None:
        if (found := ruling.statement) is None:
            return None
        shortest = min(sample.steps for sample, _ in ruling.failures) or None
        sample, worst = min(ruling.failures, key=lambda each: each[0].elements)
        for each in self.samples.small(shortest):
            with contextlib.suppress(NotJudged, *UNEVALUABLE):
                if (outcome := found.compare(each)) and outcome.differs:
                    sample, worst = each, outcome
                    break
        return counterexample(sample, found.element(sample, worst), worst.got, worst.expected)

    def unchecked(self, rulings: Iterable[Ruling], wrt: Iterable[str]) -> list[str]:
        """The inputs whose whole gradient no line speaks of."""
        covered = set()
        for each in rulings:
            target = each.statement.target if each.statement else self.target(each.claim)
            if target and each.status != "not judged":
                var, step = self._place(target)
                if step is None or "#" in str(step):
                    covered.add(var)
        inputs = self.truth.forward.inputs
        return [each.name for each in inputs if each.name in wrt and gradient_of(each) not in covered]
