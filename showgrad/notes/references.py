"""Symbols with their scripts: a value of the model, at a step, perhaps an entry of it or a power."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from showgrad.notes import syntax
from showgrad.notes.equations import label
from showgrad.notes.pieces import Piece, entrywise, solid, transposed
from showgrad.notes.readings import Reading
from showgrad.notes.symbols import LOSSES, Key, Scripts, Symbols, key_of
from showgrad.notes.syntax import Factor, Span, Sum
from showgrad.notes.tokens import Token, Tokens, flat
from showgrad.numeric.checking.names import NotJudged
from showgrad.numeric.checking.result import Diagnosis
from showgrad.numeric.checking.terms import Read, index_symbol


@dataclass(frozen=True)
class Definition:
    """What a symbol of the notes' own stands for. `step` is the letter that it was given with."""

    value: Sum
    step: str | None


def _by_example(scripts: Scripts) -> Scripts:
    """In x^{(i)}_j, the letter above picks the example, so it is the first subscript."""
    match scripts.above:
        case ((Token("OPEN", "("), Token("name") as letter, Token("CLOSE")), *above) if letter.text in "ijkn":
            return Scripts(((letter,), *scripts.below), tuple(above))
    return scripts


class References(ABC):
    """The half of the translation that reads symbols. The other half, which joins them, extends it.

    `indices` gives the claim's name for each letter in use as an index. While `opening`, on the left of an
    equation, a new letter in a subscript becomes one. `vanishing`: the right side is a plain 0.
    """

    def __init__(self, symbols: Symbols, defined: Mapping[Key, Definition], reading: Reading) -> None:
        self.symbols, self.defined, self.reading = symbols, defined, reading
        self.names, self.truth = symbols.names, symbols.truth
        self.indices: dict[str, str] = {}
        self.steps: set[str] = set()
        self.arguments: dict[Key, Piece] = {}
        self.opening = self.in_subscript = self.differentiating = self.vanishing = False
        self.depth = 0

    @abstractmethod
    def sum(self, tree: Sum) -> Piece: ...

    @abstractmethod
    def extent(self, size: object, ends: list[str]) -> object:
        """How much of an axis lies between these ends."""

    @contextmanager
    def setting(self, **values: object) -> Iterator[None]:
        before = {name: getattr(self, name) for name in values}
        vars(self).update(values)
        try:
            yield
        finally:
            vars(self).update(before)

    def fresh(self, letter: str) -> str:
        """A name for an index that means nothing else in a claim."""
        stem = letter if len(letter) == 1 and letter.islower() and letter.isascii() else "s"
        taken = {*self.indices.values(), *self.names.own, *self.names.given, *self.names.numbers}
        return next(name for n in range(999) if (name := f"{stem}{n or ''}") not in taken)

    def position(self, tree: Sum) -> Piece:
        with self.setting(in_subscript=True, differentiating=False):
            return solid(self.sum(tree))

    def symbol(self, factor: Factor) -> Piece:
        head, scripts = factor.head, Scripts.of(factor.scripts)
        key, bare = key_of(head, Scripts()), not scripts.below
        if bare and key in self.arguments:
            return self.raised(self.arguments[key], scripts)
        if bare and not head.accents and (index := self._index(head, key)):
            return self.raised(Piece(index), scripts)
        if found := self._defined(head, scripts):
            return found
        if number := self._number(head, scripts):
            return number
        if head.text == "I" and not factor.scripts and key not in self.symbols.values:
            return self._standard(head, scripts, factor)
        named = (
            self.symbols.value(head, scripts, list(self.indices))
            or self.symbols.barred(head, scripts)
            or self._delta(head, scripts)
        )
        return self.value(*named, factor) if named else self._standard(head, scripts, factor)

    def _index(self, head: Token, key: Key) -> str | None:
        if head.text in self.indices and not head.bold:
            return self.indices[head.text]
        if not self.in_subscript or key in self.symbols.numbers:
            return None
        meaning = self.names.lookup(self.symbols.values.get(key, ""))
        if meaning and any(each.classes is not None for each in meaning.bare):
            return None
        if not self.opening or head.text.isupper() or len(head.text) > 3:
            raise NotJudged(f"{head.text} is not an index in this equation")
        self.indices[head.text] = self.fresh(head.text)
        if head.text == "tau":
            self.reading.last_step = self.indices[head.text]
        return self.indices[head.text]

    def _defined(self, head: Token, scripts: Scripts) -> Piece | None:
        for own, rest in scripts.cuts() if self.defined else ():
            if definition := self.defined.get(key_of(head, own)):
                step, rest = self.step(rest) if definition.step else (None, rest)
                if definition.step and step is None:
                    raise NotJudged(f"{head.text} was defined with a step, and has none here")
                indices = {definition.step: f"({self._when(step, head)})"} if definition.step and step else {}
                if self.depth > 8:
                    raise NotJudged(f"{head.text} is defined through too many other symbols")
                with self.setting(indices=indices, opening=False, depth=self.depth + 1, arguments={}):
                    piece = self.sum(definition.value)
                return self.scripted(piece, rest)
        return None

    def _number(self, head: Token, scripts: Scripts) -> Piece | None:
        """A size or a constant. H may be a size, and also stand for the value h."""
        for own, rest in scripts.cuts():
            key = key_of(head, own)
            if (name := self.symbols.numbers.get(key)) and not rest.below and key not in self.symbols.values:
                rival = not self.in_subscript and self.symbols.value(head, scripts)
                stepped = any(each[:1] and each[0].kind == "OPEN" for each in rest.above)
                if rival and (
                    head.bold
                    or stepped
                    or self.reading.choose(key, "convention", "", f"{head.text} is {rival[0]}")
                ):
                    return None
                return self.raised(Piece(name), rest)
        return None

    def _delta(self, head: Token, scripts: Scripts) -> tuple[str, Scripts] | None:
        """δ is the gradient of a pre-activation, as in reports; or else of the value that it feeds."""
        deltas = self.symbols.deltas
        found = ((deltas.get(key_of(head, own)), rest) for own, rest in scripts.cuts())
        name, rest = next((each for each in found if each[0]), (None, scripts))
        if name is None and head.text == "delta" and len(deltas) == 1 and not self._is_kronecker(scripts):
            (name,) = deltas.values()
            self.reading.remark("δ is the gradient of the pre-activation")
        if name is None:
            return None
        fed = "d" + name.partition("_")[2]
        if self.names.lookup(fed) and self.reading.choose(name, "usual", "", f"δ is {fed}"):
            return fed, rest
        return name, rest

    def _is_kronecker(self, scripts: Scripts) -> bool:
        letters = [each.text for item in scripts.below for each in item]
        return len(letters) == 2 and not scripts.above and all(each in self.indices for each in letters)

    def _standard(self, head: Token, scripts: Scripts, factor: Factor) -> Piece:
        """The symbols that mean the same in every model."""
        if head.text in LOSSES and not scripts.below and self.truth.scalar:
            return self.value(self.names.spelled(self.truth.forward.outputs[0]), scripts, factor)
        if head.text == "e" and len(scripts.above) == 1 and not scripts.below:
            return entrywise("exp({})", self.sum(syntax.parse(scripts.above[0])))
        if head.text == "pi" and not scripts.below:
            return self.raised(Piece("pi"), scripts)
        if (
            head.text in ("I", "Id")
            and not scripts.above
            and not any(flat(each) == "t" for each in scripts.below)
        ):
            return Piece("1", kind="identity")
        if head.text == "delta" and self._is_kronecker(scripts):
            return Piece(
                "(1.0 * ({} == {}))".format(*(self.indices[x.text] for item in scripts.below for x in item))
            )
        raise self.symbols.unknown(label((head, *factor.scripts)))

    def step(self, scripts: Scripts) -> tuple[Tokens | None, Scripts]:
        """The script that gives the step: one in brackets above, one below with t, or the first below."""
        for place, item in enumerate(scripts.above):
            if len(item) > 2 and item[0].text in "(<" and item[-1].kind in ("CLOSE", "RELATION"):
                return item[1:-1], replace(scripts, above=scripts.above[:place] + scripts.above[place + 1 :])
        if not scripts.below:
            lone = scripts.above[:1] and any(each.text == "t" for each in scripts.above[0])
            return (scripts.above[0], replace(scripts, above=scripts.above[1:])) if lone else (None, scripts)
        place = next((n for n, item in enumerate(scripts.below) if any(x.text == "t" for x in item)), 0)
        return scripts.below[place], replace(
            scripts, below=scripts.below[:place] + scripts.below[place + 1 :]
        )

    def _when(self, step: Tokens, head: Token) -> str:
        """A step as text. A stray letter is taken for t, as a flaw that the reading carries."""
        letter = step[0].text if len(step) == 1 and step[0].kind == "name" else "t"
        known = letter in self.indices or (letter, (), "", "") in self.symbols.numbers
        if not (known or self.opening or letter == "t") and "t" in self.indices:
            text = f"{head.text}_{letter} has a stray index; {head.text}_t belongs there"
            self.reading.flaws.append(Diagnosis("off by one", text))
            return self.indices["t"]
        found = self.position(syntax.parse(step)).text
        self.steps.update(each.text for each in step)
        return found

    def value(self, name: str, scripts: Scripts, factor: Factor) -> Piece:
        if self.differentiating:
            name, self.differentiating = f"d{name}", False
        if (meaning := self.names.lookup(name)) is None:
            raise NotJudged(f"{name[1:]} has no gradient")
        timed = any(each.text in ("t", "T") for item in scripts.below for each in item)
        timed |= any(item[0].text == "(" for item in scripts.above if item)
        entries = not timed and bool(meaning.bare) and len(scripts.below) == meaning.bare[0].ndim > 1
        step, rest = self.step(scripts) if meaning.stepped and not entries else (None, scripts)
        if step is None and not meaning.bare:
            raise NotJudged(f"{name} changes from step to step, and has no step here")
        var = self.names.chosen(name, meaning.bare if step is None else meaning.stepped)
        text = name if step is None else f"{name}[{self._when(step, factor.head)}]"
        piece = Piece(text, Read(var, None if step is None else index_symbol("t")).shape(self.names))
        if self.reading.layout.weights and (var.of or var).name in self.symbols.weights:
            piece = transposed(piece)
        return self.scripted(piece, _by_example(rest) if piece.shape else rest)

    def scripted(self, piece: Piece, scripts: Scripts) -> Piece:
        return self.raised(self.entry(piece, scripts.below) if scripts.below else piece, scripts)

    def keys(self, below: tuple[Tokens, ...]) -> list[syntax.Item]:
        """Subscripts one by one: ij is two of them."""
        if not all(below):
            raise NotJudged("a subscript is empty")
        if len(below) == 1 and all(each.kind == "name" for each in below[0]):
            below = tuple((each,) for each in below[0])
        return [item for each in below for item in syntax.items(each)]

    def entry(self, piece: Piece, below: tuple[Tokens, ...]) -> Piece:
        piece, keys = solid(piece), self.keys(below)
        if len(keys) > len(piece.shape):
            raise NotJudged(f"{piece.text} has {len(piece.shape)} axes, and {len(keys)} subscripts")
        if self.reading.layout.everything and len(keys) == 2 == len(piece.shape):
            keys.reverse()
        spare = len(piece.shape) - len(keys)
        self.reading.rough |= spare > 0
        each = spare > 0 and not self.reading.choose(
            "entries", "convention", "a subscript counts along the last axis", ""
        )
        self.reading.batch |= {size.name: 1 for size in piece.shape[: spare * each] if size.is_Symbol}
        keys = [*[Span((None, None))] * (spare * each), *keys]
        parts = [self._key(key, size) for key, size in zip(keys, piece.shape, strict=False)]
        shape = (*(size for part in parts for size in part.shape), *piece.shape[len(keys) :])
        if isinstance(keys[0], Sum) and parts[0].shape and all(part.text == ":" for part in parts[1:]):
            return Piece(f"take({piece.text}, {parts[0].text}, axis=0)", shape)
        meaning = self.names.lookup(piece.text)
        is_sequence = len(parts) == 1 and meaning and meaning.stepped
        comma = "," if is_sequence else ""  # Without it, the subscript would be a step.
        return Piece(f"{piece.text}[{', '.join(part.text for part in parts)}{comma}]", shape, each=each)

    def _key(self, key: syntax.Item, size: object) -> Piece:
        if isinstance(key, Span) and not any(key.ends):
            return Piece(":", (size,))
        if isinstance(key, Span):
            ends = [self.position(each).text if each else "" for each in key.ends]
            return Piece(":".join(ends), (self.extent(size, ends),))
        found = self.position(syntax.only((key,)))
        if found.text.isdigit() and int(found.text):
            options = ("entries count from 1", "entries count from 0")
            return Piece(str(int(found.text) - 1 + self.reading.choose("origin", "doubt", *options)))
        return found

    def raised(self, piece: Piece, scripts: Scripts) -> Piece:
        for item in scripts.above:
            piece = self._power(piece, item)
        return piece

    def _power(self, base: Piece, item: Tokens) -> Piece:
        text = flat(item)
        if (
            text == "⊤"
            or (text in ("T", "′") and not base.scalar)
            or (text == "T" and not self.truth.lengths)
        ):
            return transposed(base)
        if text == "′":
            raise NotJudged("a prime stands on something that is not a function")
        if text in ("-1", "-⊤", "-T") and base.square:
            inverse = Piece(f"inv({base.text})", base.shape)
            return inverse if text == "-1" else transposed(inverse)
        marked = bool(item) and item[0].text == "⊙"
        with self.setting(differentiating=False):
            exponent = solid(self.sum(syntax.parse(item[marked:])))
        if not (exponent.scalar or marked) and item[0].kind == "name":
            raise NotJudged(f"the superscript {label(item)} is neither part of a name nor a number")
        whole = exponent.scalar and "." not in exponent.text and "/" not in exponent.text
        if base.square and whole and not marked:
            options = ("the power acts on each entry", "the power is a matrix power")
            if not exponent.text.isdigit() or self.reading.choose(("power", text), "convention", *options):
                return Piece(f"matrix_power({base.text}, {exponent.text})", base.shape)
        return entrywise("({} ** {})", base, exponent)
