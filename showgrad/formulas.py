"""A Jacobian or a Hessian that can show itself."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from showgrad.derive.derivation import Derivation
from showgrad.derive.steps import ClosedForm
from showgrad.numeric.derivatives import Derivative

if TYPE_CHECKING:
    from showgrad.reports.maths import Math


@dataclass(frozen=True, repr=False, kw_only=True)
class Formula(ClosedForm):
    """It prints as text, and displays as mathematics in a notebook, with what it assumes."""

    derivation: Derivation = field(compare=False)
    names: tuple[str, ...]

    @classmethod
    def of(cls, form: ClosedForm, derivation: Derivation, *names: str) -> "Formula":
        return cls(form.value, form.assumptions, derivation=derivation, names=names)

    def _math(self) -> "Math":
        from showgrad.reports.sections import closed
        from showgrad.reports.sections.context import Context

        return closed.line(Context(self.derivation), Derivative(self.names, self))

    def latex(self) -> str:
        """The equation in LaTeX, without the signs that open and close mathematics."""
        return self._math().tex

    def __repr__(self) -> str:
        return self._math().text

    def _repr_latex_(self) -> str:
        return rf"$\displaystyle {self.latex()}$"
