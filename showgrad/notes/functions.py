"""Functions in the notes: what they are called, what they apply to, and primes on them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from showgrad.derive.nodes import Pointwise
from showgrad.derive.sizes import LEADING
from showgrad.notes import syntax
from showgrad.notes.pieces import Piece, entrywise, solid
from showgrad.notes.symbols import ENTRYWISE, LOSSES, OTHERS, Scripts, key_of
from showgrad.notes.syntax import Factor, Relation, Sum, Term
from showgrad.notes.tokens import Token, Tokens, flat, split
from showgrad.numeric.checking.names import NotJudged
from showgrad.numeric.checking.truth import Truth

if TYPE_CHECKING:
    from showgrad.notes.translation import Translator

MODEL = "the model"
_WRITTEN_OUT = {"Phi": "(erfc(-{} / sqrt(2)) / 2)", "sech": "(1 / cosh({}))"}
_POOLS = {"maxpool": "max_pool", "route": "max_pool", "avgpool": "avg_pool", "spread": "avg_pool"}
_SETTINGS = {"s": "stride", "p": "padding", "d": "dilation", "g": "groups"}


def is_pointwise(truth: Truth) -> bool:
    """Whether the model is one function of one input, entry by entry."""
    forward = truth.forward
    return len(forward.inputs) == len(forward.outputs) == 1 and all(
        isinstance(x, Pointwise) for x in forward.definitions.values()
    )


def meaning(reader: "Translator", factor: Factor, called: bool) -> str | None:
    """The function that a symbol names, if it names one. `called`: a bracket follows it."""
    head, symbols, scripts = factor.head, reader.symbols, Scripts.of(factor.scripts)
    if head.kind != "name" or head.accents:
        return None
    if mapped := next(
        filter(None, (symbols.functions.get(key_of(head, own)) for own, _ in scripts.cuts())), None
    ):
        return mapped
    word, key = head.text.lower() if head.text != "Sigma" else "", key_of(head, Scripts())
    taken = (
        key in symbols.values or key in symbols.numbers or key in reader.defined or key in reader.arguments
    )
    if taken and (not called or head.bold or (word == "sigma" and "sigmoid" not in symbols.activations)):
        return None
    if word in ENTRYWISE or word in OTHERS or head.text in _WRITTEN_OUT:
        return ENTRYWISE.get(word) or (head.text if head.text in _WRITTEN_OUT else word)
    if not called or taken or head.text in reader.indices or symbols.value(head, scripts):
        return None
    if is_pointwise(reader.truth) and head.text in ("f", "g", "h", "phi", "psi", reader.truth.model.name):
        reader.reading.remark(f"{head.text} is the model's function")
        return MODEL
    if head.text in ("f", "g", "phi") and len(symbols.activations) == 1 and not scripts.below:
        reader.reading.remark(f"{head.text} is {symbols.activations[0]}, the model's only activation")
        return symbols.activations[0]
    return None


def bare_symbol(item: object) -> Token | None:
    factors = item.factors if isinstance(item, Sum) else ()
    return (
        factors[0].head
        if len(factors) == 1 and factors[0].head.kind == "name" and not factors[0].scripts
        else None
    )


def bind_arguments(reader: "Translator", left: Sum, right: Tokens) -> Sum:
    """In f(x) = ... and f'(x) = ..., x is any number. A function's bare name stands for f(x)."""
    factors = left.factors
    if len(factors) == 1 and meaning(reader, factors[0], False) in ENTRYWISE.values() and "x" in flat(right):
        factors = (*factors, Factor(Token("OPEN", "("), (syntax.parse((Token("name", "x"),)),)))
        left = Sum((("+", factors),))
    if (
        len(factors) not in (2, 3)
        or factors[-1].fence != "("
        or (len(factors) == 3 and factors[0].head.kind != "frac")
    ):
        return left
    name, heads = meaning(reader, factors[-2], True), [*map(bare_symbol, factors[-1].items)]
    if not heads[0] or not (name == MODEL or name in ENTRYWISE.values() or name in _WRITTEN_OUT):
        return left
    key, inputs = key_of(heads[0], Scripts()), reader.truth.forward.inputs
    if name == MODEL:
        reader.arguments[key] = Piece(inputs[0].name, inputs[0].shape, each=True)
    elif key not in reader.symbols.values or not reader.reading.choose(key, "convention", "", ""):
        reader.arguments[key] = Piece(f"arbitrary({heads[0].text!r}, ones(16))", (16,), each=True)
    for head in filter(None, heads[1:]):
        if (key := key_of(head, Scripts())) not in reader.symbols.numbers:
            reader.arguments[key] = Piece(f"arbitrary({head.text!r}, 0)")
    return left


def _indicator(reader: "Translator", first: Factor, rest: Term) -> tuple[Piece, Term] | None:
    below = Scripts.of(first.scripts).below
    if first.head.text not in ("𝕀", "1", "I"):
        return None
    if rest and rest[0].fence and not rest[0].join and isinstance(rest[0].items[0], Relation):
        return reader.item(rest[0].items[0]), rest[1:]
    if below and any(each.kind == "RELATION" for each in below[0]):
        return reader.item(syntax.items(below[0])[0]), rest
    return None


def read(reader: "Translator", first: Factor, rest: Term, primes: int = 0) -> tuple[Piece, Term] | None:
    """A function with its argument, and the factors that are left. None if `first` is no function."""
    if found := _indicator(reader, first, rest):
        return found
    called = bool(rest) and rest[0].fence in ("(", "[", "{") and not rest[0].join
    if called and first.head.text in LOSSES and lists_inputs(reader, rest[0]):
        return reader.symbol(first), rest[1:]
    if (name := meaning(reader, first, called)) is None:
        return None
    if not rest or rest[0].join:
        raise NotJudged(f"{first.head.text} has no argument")
    scripts = Scripts.of(first.scripts)
    primes += sum(flat(each) == "′" for each in scripts.above)
    powers = Scripts(above=tuple(each for each in scripts.above if flat(each) != "′"))
    if name not in ("conv", "corr") and any(not flat(each).isdigit() for each in powers.above):
        raise NotJudged(f"cannot read the superscript of {first.head.text}")
    if called:
        arguments, after, rest = [reader.item(each) for each in rest[0].items], rest[0].scripts, rest[1:]
    else:
        argument, rest = reader.operand(rest)
        arguments, after = [argument], ()
    if name in ("conv", "corr", *_POOLS):
        value, powers = _sliding(reader, name, scripts, arguments), Scripts()
    else:
        value = _call(reader, name, scripts, arguments, primes)
    return reader.scripted(reader.raised(value, powers), Scripts.of(after)), rest


def lists_inputs(reader: "Translator", bracket: Factor) -> bool:
    """Whether a bracket only says what a loss depends on, as in L(w, b)."""
    factors = [each.factors if isinstance(each, Sum) else () for each in bracket.items]
    return bracket.fence == "(" and all(len(each) == 1 and each[0].head.kind == "name" for each in factors)


def _call(reader: "Translator", name: str, scripts: Scripts, arguments: list[Piece], primes: int) -> Piece:
    holes, below, first = ", ".join(["{}"] * len(arguments)), "".join(map(flat, scripts.below)), arguments[0]
    if primes == 1 and name in _WRITTEN_OUT:
        return entrywise(f"pullback({_WRITTEN_OUT[name].format('_')}, {{0}}, ones_like({{0}}))", first)
    if primes > 1 or (primes and name != MODEL and name not in ENTRYWISE.values()):
        raise NotJudged(f"this derivative of {name} is not read")
    if name == MODEL:
        x, y = reader.truth.forward.inputs[0], reader.names.spelled(reader.truth.forward.outputs[0])
        if [each.text for each in arguments] != [x.name]:
            raise NotJudged(f"the model's function is read only at {x.name}; name it with --name")
        return Piece(f"chain(ones_like({y}), {y}, {x.name})" if primes else y, x.shape, each=True)
    if name == "log" and below in ("2", "10"):
        name, below = f"log{below}", ""
    if name == "var":
        raise NotJudged("a variance must say which index it is over")
    if name == "reshape":
        extents = split(scripts.below[0] if below else (), "TIMES")
        sizes = ", ".join(reader.position(syntax.parse(each)).text for each in extents)
        return reader.measured(f"reshape({solid(first).text}, ({sizes},))")
    if name in ("softmax", "cumsum") and re.fullmatch(r"\d?", below):
        axis = f", axis={below or -1}" if below or name == "cumsum" else ""
        return replace(solid(first), text=f"{name}({first.text}{axis})")
    if below and name not in reader.symbols.functions.values():
        raise NotJudged(f"cannot read the subscript of {name}")
    if name in ENTRYWISE.values():
        return entrywise(f"slope({name}, {holes})" if primes else f"{name}({holes})", *arguments)
    if name in _WRITTEN_OUT and len(arguments) == 1:
        return entrywise(_WRITTEN_OUT[name], first)
    if name in ("max", "min") and len(arguments) == 2:
        return entrywise(f"{name}imum({holes})", *arguments)
    if name == "prod":
        return reader.products.of(arguments, [None] * len(arguments))
    if name == "diag" and len(arguments) == 1:
        return _diagonal(solid(first))
    texts = ", ".join(solid(each).text for each in arguments)
    if name == "onehot":
        classes = reader.judge.term(texts, reader.indices.values()).node.classes
        return reader.measured(f"one_hot({texts}, {classes})")
    return reader.measured(f"{name}({texts})")


def _diagonal(piece: Piece) -> Piece:
    """A matrix made of a vector, or a matrix's diagonal. As a local derivative, it scales each entry."""

    def linear(gradient: Piece) -> Piece:
        return entrywise("({} * {})", gradient, piece)

    if len(piece.shape) == 1 and not piece.each and piece.shape[0] != LEADING:
        return Piece(f"diag({piece.text})", piece.shape * 2, linear=linear)
    square = piece.square and len(piece.shape) == 2
    return Piece(f"diag({piece.text})" if square else "", piece.shape[:1] if square else (), linear=linear)


def _sliding(reader: "Translator", name: str, scripts: Scripts, arguments: Sequence[Piece]) -> Piece:
    """Convolution, pooling and their transposes, as reports write them."""
    kernel, settings = [], []
    for item in scripts.below:
        if flat(item[1:2]) == "=" and item[0].text in _SETTINGS:
            numbers = [each.text for each in item[2:] if each.kind == "number"]
            settings.append(
                f"{_SETTINGS[item[0].text]}={numbers[0] if len(numbers) == 1 else tuple(map(int, numbers))}"
            )
        else:
            kernel.append(str(tuple(int(each.text) for each in item if each.kind == "number")))
    texts, rank = [solid(each).text for each in arguments], len(arguments[0].shape) - 2
    function = _POOLS.get(name, "conv")

    def forward(*operands: str) -> str:
        return f"{function}{rank}d({', '.join([*operands, *kernel, *settings])})"

    if name in ("maxpool", "avgpool") or (name == "conv" and not scripts.above):
        return reader.measured(forward(*texts))
    if len(texts) != 2 - (name == "spread"):
        raise NotJudged(f"{name} has the wrong number of arguments")
    gradient = arguments[name == "corr"]
    if name == "route":
        return reader.measured(f"pullback({forward('_')}, {texts[1]}, {gradient.text})")
    operands = {"corr": (texts[0], "_"), "conv": ("_", texts[-1]), "spread": ("_",)}[name]
    # The notation leaves the result's shape unsaid; it is that of some value.
    for var in reader.truth.values:
        like = reader.names.spelled(var) + "[1]" * (var.steps is not None)
        try:
            if var.ndim == rank + 2 and var.classes is None:
                return reader.measured(f"pullback({forward(*operands)}, zeros_like({like}), {gradient.text})")
        except NotJudged:
            continue
    raise NotJudged(f"no value of the model has a shape that fits this {name}")
