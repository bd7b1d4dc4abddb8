"""The choices that a reader makes about a report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from showgrad.derive.errors import Error
from showgrad.derive.signature import nearest


class ReportError(Error):
    """A report cannot be made as it was asked for."""


CHOICES = {"detail": ("brief", "full"), "notation": ("partial", "bar"), "time": ("subscript", "superscript")}


@dataclass(frozen=True)
class Style:
    """How a report looks.

    `detail="full"` adds the working in indices. `notation` writes gradients as ∂L/∂x or with a bar. `time`
    chooses h_t or h^(t). `names` maps a name in the code to another name (`"U_hat"`) or to LaTeX.
    `fragment` leaves the preamble out of a `.tex` file. `jacobian` and `hessian` name the inputs whose
    Jacobian or Hessian is shown too.
    """

    detail: str = "brief"
    notation: str = "partial"
    time: str = "subscript"
    names: Mapping[str, str] = field(default_factory=dict)
    title: str | None = None
    fragment: bool = False
    figures: bool = True
    jacobian: str | Sequence[str] | None = None
    hessian: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        for option, choices in CHOICES.items():
            if (given := getattr(self, option)) not in choices:
                raise ReportError(f"{option} must be {' or '.join(map(repr, choices))}, not {given!r}")
        if not isinstance(self.names, Mapping) or not all(
            isinstance(each, str) for each in self.names.values()
        ):
            raise ReportError(f'names must map names to text, as in {{"W_xh": "U"}}, not {self.names!r}')
        if not isinstance(self.title, str | None):
            raise ReportError(f"title must be text, not {self.title!r}")

    @classmethod
    def of(cls, **options: Any) -> "Style":
        """A style from keyword options. An option of None has its default."""
        known = [each.name for each in fields(cls)]
        for name in options:
            if name not in known:
                raise ReportError(f"a report has no option {name!r}{nearest(name, known)}")
        return cls(**{name: value for name, value in options.items() if value is not None})
