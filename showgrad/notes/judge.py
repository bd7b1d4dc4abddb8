"""The checker, with the questions that reading notes has to put to it."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from showgrad.derive.errors import InputError
from showgrad.derive.nodes import Var
from showgrad.derive.sizes import Expr, Shape
from showgrad.numeric.checking import judge
from showgrad.numeric.checking.lines import Claim
from showgrad.numeric.checking.names import Names, NotJudged
from showgrad.numeric.checking.reading import Misshapen, Scope, parse
from showgrad.numeric.checking.samples import Samples
from showgrad.numeric.checking.terms import Read, Term, index_symbol
from showgrad.numeric.checking.truth import Truth


class Judge(judge.Judge):
    def __init__(self, samples: Samples, names: Names, claims: Sequence[Claim]) -> None:
        super().__init__(samples, names, claims)
        self._special_cases: dict[object, Judge] = {}
        self._terms: dict[tuple[str, ...], Term] = {}

    def holds_if(self, claim: Claim, pinned: Mapping[Var, Expr], sizes: Mapping[str, int]) -> bool:
        """Whether a claim holds in a special case: with some values or sizes fixed."""
        if (key := (*pinned.items(), *sizes.items())) not in self._special_cases:
            truth = Truth(self.truth.model, unit=True, pinned=pinned)
            try:
                samples = Samples(truth, {**self.samples.fixed, **sizes}, self.samples.seed)
                self._special_cases[key] = Judge(samples, Names(truth), self.claims)
            except InputError:
                return False
        return self._special_cases[key].holds(claim)

    def term(self, text: str, indices: Iterable[str]) -> Term:
        if (key := (text, *sorted({"t", *indices}))) not in self._terms:
            ranges: dict[str, list[Any]] = {index_symbol(name).name: [] for name in key[1:]}
            try:
                self._terms[key] = Scope(self.names, self.definitions, ranges).term(parse(text))
            except Misshapen as error:
                raise NotJudged(str(error)) from None
        return self._terms[key]

    def is_value(self, text: str, indices: Iterable[str]) -> bool:
        """Whether a text is one of the model's values or gradients, whole or at a step."""
        with contextlib.suppress(NotJudged):
            return isinstance(self.term(text, indices).leaf, Read)
        return False

    def equal_to(self, text: str, shape: Shape, stepped: bool) -> str | None:
        """The name of the model's value or gradient that a text equals, if there is one."""
        for var in self.names.variables():
            name = self.names.spelled(var)
            fits = var.shape == shape and (var.steps is not None) == stepped
            if fits and self.holds(Claim(name + "[t]" * stepped, text)):
                return name
        return None
