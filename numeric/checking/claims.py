"""Judging a derivation line by line, so that one slip marks one line."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from showgrad.derive.model import Model
from showgrad.derive.signature import nearest
from showgrad.numeric.checking.definitions import subject
from showgrad.numeric.checking.judge import Judge, Ruling
from showgrad.numeric.checking.lines import Claim, Line, lines_of
from showgrad.numeric.checking.names import Names, NotJudged, Refused
from showgrad.numeric.checking.reading import Misshapen, parse
from showgrad.numeric.checking.result import DEFINES, Finding, Result, Status
from showgrad.numeric.checking.samples import Samples
from showgrad.numeric.checking.texts import text_of
from showgrad.numeric.checking.truth import Truth

_RANKS: Mapping[Status, int] = {"wrong": 0, "not judged": 1, "right": 2}
_GRADIENT = re.compile(r"(?:d(?:L|J|[Ll]oss)_?d|grad_?|d_)(\w+)|(\w+)_grad")


def _defines(judge: Judge, claim: Claim) -> str | None:
    found = subject(claim)
    return found[0] if found and found[0] in judge.definitions else None


def _rulings(judge: Judge) -> dict[Claim, Ruling]:
    return {each: judge.rule(each) for each in judge.claims if not _defines(judge, each)}


def _with_blame(judge: Judge) -> Judge:
    """Find the user's own names that stand for a variable of the model, and were wrongly defined.

    Each is then taken at its true value, so that its slip marks its own line and not those that use it.
    """
    rulings = _rulings(judge)
    for name in list(judge.definitions.all):
        users = [each for each in rulings.values() if name in each.uses]
        wrong = [each for each in users if each.status == "wrong"]
        if not wrong or name not in judge.definitions or (len(users) == 1 and judge.definitions.equals(name)):
            continue
        for var in judge.definitions.like(name):
            other = Judge(judge.samples, judge.names, judge.claims, {**judge.definitions.aliases, name: var})
            mended = sum(other.holds(each.claim) for each in wrong)
            right = (each.claim for each in users if each.status == "right")
            if 2 * mended >= len(wrong) and all(map(other.holds, right)):
                judge, rulings = other, _rulings(other)
                break
    return judge


def _of_definition(judge: Judge, claim: Claim, name: str, used: bool) -> Ruling:
    try:
        judge.definitions.shape_of(judge.definitions.all[name])
    except Misshapen as error:
        return Ruling(claim, "wrong", str(error))
    except NotJudged as error:
        return Ruling(claim, "not judged", str(error))
    if not used and not judge.definitions.meaning(f"d{name}"):
        hint = nearest(name, judge.names.known())
        return Ruling(claim, "not judged", f"no line uses {name}, which is not a name of the model{hint}")
    return Ruling(claim, "not judged", f"{DEFINES} {name}, and is judged through the lines that use it")


@contextlib.contextmanager
def _located(line: Line) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        raise Refused(f"line {line.number}: {str(error)[:300]}\n    {line.text[:200]}") from None


def _respelled(claims: Sequence[Claim], names: Names) -> dict[Claim, Claim]:
    """A name such as grad_W that no line uses can only be meant as the gradient dW."""
    uses = Counter(word for each in claims for word in re.findall(r"\w+", each.right))
    found = {}
    for claim in claims:
        name = claim.left.partition("[")[0]
        if (spelling := _GRADIENT.fullmatch(name)) and not uses[name] and name not in names.own:
            value = spelling[1] or spelling[2]
            if value in names.own:
                found[claim] = replace(claim, left=claim.left.replace(name, f"d{value}", 1))
    return found


def _read(given: object, names: Names) -> list[Line]:
    """The lines, once none of them is refused for its syntax or its left side."""
    lines = lines_of(text_of(given, "claims"))
    respelled = _respelled([claim for line in lines for claim in line.claims], names)
    lines = [replace(line, claims=tuple(respelled.get(x, x) for x in line.claims)) for line in lines]
    for line in lines:
        with _located(line), contextlib.suppress(NotJudged):
            for claim in line.claims:
                parse(claim.right)
                if found := subject(claim):
                    names.lookup(found[0])
    return lines


def _finding(judge: Judge, line: Line, used: set[str]) -> Finding:
    """The worst that can be said of a line's claims. `used` are the definitions that other lines use."""
    if not line.claims:
        return Finding(line.text, "not judged", line.number, line.problem)
    rulings = (
        _of_definition(judge, each, name, name in used)
        if (name := _defines(judge, each))
        else judge.rule(each)
        for each in line.claims
    )
    with _located(line):
        return judge.finding(min(rulings, key=lambda each: _RANKS[each.status]), line.text, line.number)


def check_claims(
    model: Model, given: object, wrt: Sequence[str], sizes: Mapping[str, int] | None, seed: int
) -> Result:
    names = Names(Truth(model, unit=True))
    lines = _read(given, names)
    judge = Judge(
        Samples(names.truth, sizes, seed), names, [claim for line in lines for claim in line.claims]
    )
    for line in lines:
        with _located(line):
            for claim in line.claims:
                if not _defines(judge, claim):
                    judge.rule(claim)
    judge = _with_blame(judge)
    rulings = _rulings(judge).values()
    used = {name for each in rulings for name in each.uses}
    findings = tuple(_finding(judge, line, used) for line in lines)
    return Result(model.name, "claims", findings, judge.unchecked(rulings, wrt), seed=seed)
