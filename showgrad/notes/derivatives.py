"""Derivatives in the notes: gradients of the loss, local derivatives, and slopes of functions."""

from dataclasses import replace
from typing import TYPE_CHECKING

from showgrad.notes import functions, syntax
from showgrad.notes.pieces import Piece, solid, transposed
from showgrad.notes.symbols import LOSSES, Scripts, key_of
from showgrad.notes.syntax import Factor, Sum, Term
from showgrad.notes.tokens import Tokens, flat
from showgrad.numeric.checking.lines import Claim
from showgrad.numeric.checking.names import NotJudged

if TYPE_CHECKING:
    from showgrad.notes.translation import Translator

_REACHES = {
    "step": "",
    "direct": "a local derivative follows one equation only",
    "total": "a local derivative follows every path through time",
}


def _after_d(parts: tuple[Tokens, ...]) -> list[Tokens | None]:
    """A fraction's parts without their ∂ or d. In δL/δW, a δ stands for it."""
    variation = flat(parts[0][:2]).removeprefix("delta") in LOSSES
    signs = ("partial", "d", "delta") if variation else ("partial", "d")
    return [each[1:] if each and each[0].text in signs and not each[0].bold else None for each in parts]


def _alone(term: Term) -> Sum:
    return Sum((("+", (replace(term[0], join=None), *term[1:])),))


def read(reader: "Translator", term: Term) -> tuple[Piece, Term] | None:
    """A derivative at the start of a product, and the factors that are left."""
    first, rest = term[0], term[1:]
    head, scripts = first.head, Scripts.of(first.scripts)
    if head.kind == "frac":
        above, below = _after_d(head.parts)
        if above is None or not below:
            return None
        if any(each[:1] and each[0].kind == "SUP" for each in (above, below)) or "partial" in flat(below):
            raise NotJudged("a second derivative is not read")
        if above:
            derivative = _derivative(reader, syntax.parse(above), syntax.parse(below))
            return reader.scripted(derivative, scripts), rest
        return _operator(reader, syntax.parse(below), rest)
    if head.kind == "operator" and head.text in ("nabla", "partial"):
        if scripts.above:
            raise NotJudged("a second derivative is not read")
        if len(scripts.below) == 1:
            return _operator(reader, syntax.parse(scripts.below[0]), rest)
        if len(rest) > 2 and rest[1].join and rest[1].join.text == "/" and rest[1].head.text == "partial":
            return _derivative(reader, _alone(rest[:1]), _alone(rest[2:3])), rest[3:]
        if head.text == "nabla" and len(rest) > 1 and rest[1].fence == "(" and len(rest[1].items) == 1:
            return _derivative(reader, _alone(rest[:1]), syntax.only(rest[1].items)), rest[2:]
        raise NotJudged("a derivative does not say what it is taken with respect to")
    key, symbols = key_of(head, Scripts()), reader.symbols
    is_d = head.text == "d" and not (key in symbols.values or key in symbols.numbers or "d" in reader.indices)
    if is_d and not first.scripts and rest and rest[0].head.kind == "name" and not rest[0].join:
        return _gradient(reader, _alone(rest[:1])), rest[1:]
    return None


def _operator(reader: "Translator", by: Sum, rest: Term) -> tuple[Piece, Term]:
    """∇_W or ∂/∂W in front of something."""
    if not rest:
        raise NotJudged("a derivative has nothing after it")
    is_slope = _is_call_at(rest, by) and functions.meaning(reader, rest[0], True)
    if is_slope and (found := functions.read(reader, rest[0], rest[1:], primes=1)):
        return found
    if _is_loss(reader, rest[0]):
        listed = len(rest) > 1 and functions.lists_inputs(reader, rest[1])
        return reader.raised(_gradient(reader, by), Scripts.of(rest[0].scripts)), rest[1 + listed :]
    return _derivative(reader, _alone(rest), by), ()


def _is_call_at(term: Term, by: Sum) -> bool:
    """Whether a term starts with f(x), for the x that `by` is."""
    argument = functions.bare_symbol(term[1].items[0]) if len(term) > 1 and term[1].fence == "(" else None
    symbol = functions.bare_symbol(by)
    return bool(argument and symbol and argument.text == symbol.text)


def _is_loss(reader: "Translator", factor: Factor) -> bool:
    if factor.head.kind != "name":
        return False
    scripts, outputs = Scripts.of(factor.scripts), reader.truth.forward.outputs
    found = reader.symbols.values.get(key_of(factor.head, scripts))
    if found is not None:
        meaning = reader.names.lookup(found)
        return reader.truth.scalar and meaning is not None and meaning.bare == outputs
    return factor.head.text in LOSSES and not scripts.below and not factor.head.accents


def _gradient(reader: "Translator", by: Sum) -> Piece:
    factors = by.factors
    while len(factors) == 1 and factors[0].fence in ("(", "[") and len(factors[0].items) == 1:
        factors = syntax.only(factors[0].items).factors
    if len(factors) != 1 or factors[0].head.kind != "name":
        raise NotJudged("a gradient must be taken with respect to a named value")
    if any(flat(each).isdigit() for each in Scripts.of(by.factors[0].scripts).above):
        found = reader.symbols.value(factors[0].head, Scripts.of(factors[0].scripts))
        if not found or any(flat(each).isdigit() for each in found[1].above):
            raise NotJudged("a gradient with respect to a power is not read")
    with reader.setting(differentiating=True):
        piece = reader.sum(by)
        if reader.differentiating or not piece.text.startswith("d"):
            raise NotJudged("a gradient must be taken with respect to a value of the model")
    return piece


def _derivative(reader: "Translator", of: Sum, by: Sum) -> Piece:
    factors = of.factors
    if (
        factors
        and _is_loss(reader, factors[0])
        and (len(factors) == 1 or functions.lists_inputs(reader, factors[1]))
    ):
        return _gradient(reader, by)
    if _is_call_at(factors, by) and len(factors) == 2 and functions.meaning(reader, factors[0], True):
        found = functions.read(reader, factors[0], factors[1:], primes=1)
        assert found is not None
        return found[0]
    above = solid(reader.sum(of))
    if reader.truth.scalar and above.scalar and not above.text.isidentifier() and not reader.indices:
        if not reader.judge.holds(
            Claim(reader.names.spelled(reader.truth.forward.outputs[0]), above.text, loose=True)
        ):
            raise NotJudged(f"{above.text} is not the model's result")
        return _gradient(reader, by)
    return _local(reader, above, solid(reader.sum(by)))


def _whole(reader: "Translator", piece: Piece) -> tuple[Piece, list[str]]:
    """The value that a piece is an entry of, and the positions. A step is not a position."""
    text = piece.text.removesuffix(".T")
    if reader.judge.is_value(text, reader.indices.values()):
        return replace(piece if text == piece.text else transposed(piece), text=text), []
    base, bracket, keys = text.rpartition("[")
    if not bracket or not reader.judge.is_value(base, reader.indices.values()):
        raise NotJudged("a derivative must be of one of the model's values with respect to another")
    return reader.measured(base), [each.strip() for each in keys[:-1].split(",") if each.strip()]


def _local(reader: "Translator", above: Piece, below: Piece) -> Piece:
    """The derivative of one value with respect to another."""
    (of, rows), (by, columns) = _whole(reader, above), _whole(reader, below)
    # Any derivative is zero if enough is held fixed, so a claim that one is must allow every path.
    reaches = {"total": ""} if reader.vanishing else _REACHES
    reach = list(reaches)[reader.reading.choose("reach", "convention", *reaches.values())]

    def linear(gradient: Piece) -> Piece:
        how = "" if reach == "step" else f", {reach!r}"
        text = f"chain({gradient.text}, {of.text}, {by.text}{how})"
        found = Piece(text, by.shape)
        return transposed(found) if below.text == f"{by.text}.T" else found

    pointwise = functions.is_pointwise(reader.truth)
    if not rows and of.shape and not pointwise:
        if columns:
            raise NotJudged("a Jacobian is read whole, or entry by entry")
        return Piece("", of.shape, linear=linear)
    hot = [
        f" * eye({size})[{key}, :]" + f"[:{', None' * (len(rows) - axis - 1)}]" * (axis < len(rows) - 1)
        for axis, (key, size) in enumerate(zip(rows, of.shape, strict=False))
        if key != ":"
    ]
    whole = linear(Piece(f"(ones_like({of.text}){''.join(hot)})"))
    if columns:
        return replace(below, text=f"{whole.text}[{', '.join(columns)},]")
    return replace(whole, each=pointwise, linear=linear if pointwise and not rows else None)


def direct(reader: "Translator", piece: Piece) -> Piece:
    """The part of a result's gradient that comes straight from the loss: the incoming gradient."""
    name, bracket, rest = piece.text.partition("[")
    meaning = reader.names.lookup(name)
    owners = {each.of for each in (*meaning.bare, *meaning.stepped)} if meaning else set()
    seed = next((word for word, each in reader.names.seeds.items() if each.of in owners), None)
    if seed is None:
        raise NotJudged(f"{name} is not the gradient of a result")
    return replace(piece, text=seed + bracket + rest)
