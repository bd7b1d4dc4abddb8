"""The Jacobians and Hessians that a user asks to see or to verify."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from showgrad.derive.derivation import Derivation
from showgrad.derive.errors import InputError
from showgrad.derive.steps import ClosedForm

Asked: TypeAlias = str | Sequence[str] | None
"""An input's name, or several. For a Hessian, `"w,b"` is the mixed block of those two."""


@dataclass(frozen=True)
class Derivative:
    """A Jacobian, with the name of one input, or a block of the Hessian, with the names of two."""

    names: tuple[str, ...]
    form: ClosedForm

    @property
    def kind(self) -> str:
        return "Jacobian" if len(self.names) == 1 else "Hessian"

    def __str__(self) -> str:
        return f"{self.kind} in {' and '.join(dict.fromkeys(self.names))}"


def _names(option: str, asked: Asked) -> list[list[str]]:
    given = [] if asked is None else [asked] if isinstance(asked, str) else asked
    if not isinstance(given, Sequence) or not all(isinstance(each, str) for each in given):
        raise InputError(f"{option} takes the name of an input, or a list of names, not {asked!r}")
    return [[name.strip() for name in each.split(",")] for each in given]


def requested(derivation: Derivation, jacobian: Asked, hessian: Asked) -> list[Derivative]:
    """Each derivative that was asked for, once."""
    wanted: list[tuple[str, ...]] = [(name,) for names in _names("jacobian", jacobian) for name in names]
    for names in _names("hessian", hessian):
        if len(names) > 2:
            raise InputError(f"a block of the Hessian is in one input or two, not in {', '.join(names)}")
        wanted.append((names[0], names[-1]))
    return [
        Derivative(names, derivation.hessian(*names) if names[1:] else derivation.jacobian(*names))
        for names in dict.fromkeys(wanted)
    ]
