"""What a check found. This is plain data; within a `version` of its JSON, no field changes its meaning."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, TypeAlias

from showgrad.numeric.verification import tables

VERSION = 1
DEFINES = "it defines"
"""How the reason begins for a line that only gives a name to a value."""
_MOST_SHOWN = 40
"""How many numbers of a counterexample's inputs are printed. The JSON has them all."""

Status: TypeAlias = Literal["right", "wrong", "not judged"]
Kind: TypeAlias = Literal[
    "factor",
    "sign",
    "transpose",
    "dropped term",
    "dropped factor",
    "extra term",
    "activation derivative",
    "off by one",
    "carry",
    "mean for sum",
    "other gradient",
    "other value",
    "operator",
    "diagonal",
    "assumption",
    "rounding",
    "shape",
]


@dataclass(frozen=True)
class Diagnosis:
    """A slip that accounts for the user's numbers."""

    kind: Kind
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Counterexample:
    """Inputs and incoming gradients, as nested lists, at which one `element` is wrong."""

    sizes: Mapping[str, int]
    inputs: Mapping[str, Any]
    incoming: Mapping[str, Any]
    element: str
    got: float
    expected: float

    def __str__(self) -> str:
        given = {**self.inputs, **self.incoming}
        values = ", ".join(f"{name} = {value}" for name, value in given.items())
        if values.count(",") >= _MOST_SHOWN:
            values = "the inputs in the JSON"
        sizes = ", ".join(f"{name} = {size}" for name, size in self.sizes.items())
        digits = next(
            (n for n in range(6, 17) if f"{self.got:.{n - 2}g}" != f"{self.expected:.{n - 2}g}"), 17
        )
        return (
            f"{self.element} is {self.expected:.{digits}g}, not {self.got:.{digits}g}, "
            f"with {sizes + ' and ' if sizes else ''}{values}"
        )


@dataclass(frozen=True)
class Finding:
    """The verdict on one line, or on one input's gradient.

    `subject` is the line's text or the input's name. `reading` is the claim that LaTeX was read as. `error`
    is relative to the largest true magnitude at the same time step.
    """

    subject: str
    status: Status
    line: int | None = None
    reason: str = ""
    reading: str | None = None
    diagnosis: Diagnosis | None = None
    correction: str | None = None
    counterexample: Counterexample | None = None
    error: float | None = None
    shortest_T: int | None = None

    def details(self) -> list[str]:
        """What there is to say about a wrong finding beyond its row in the table."""
        parts = {
            "Finding": self.reason if self.diagnosis else None,
            "Right": self.correction,
            "First wrong at": self.shortest_T and f"T = {self.shortest_T}",
            "For example": self.counterexample,
        }
        return [f"{label}: {text}" for label, text in parts.items() if text]


@dataclass(frozen=True)
class Result:
    """The findings of one check. `unchecked` lists the inputs whose gradient nothing covers."""

    model: str
    source: Literal["claims", "code", "notes"]
    findings: tuple[Finding, ...]
    unchecked: list[str]
    remarks: tuple[str, ...] = ()
    dtype: str = "float64"
    seed: int = 0

    def count(self, status: Status) -> int:
        return sum(each.status == status for each in self.findings)

    @property
    def ok(self) -> bool:
        """Whether something was judged and nothing was wrong. Code must have every gradient judged."""
        complete = self.source != "code" or not self.unchecked
        return self.count("right") > 0 and not self.count("wrong") and complete

    def __bool__(self) -> bool:
        return self.ok

    @property
    def wrong(self) -> list[Any]:
        """The numbers of the wrong lines, from 1; for code, the inputs whose gradient is wrong."""
        found = (each.line or each.subject for each in self.findings if each.status == "wrong")
        return list(dict.fromkeys(found))

    @property
    def unjudged(self) -> list[int]:
        """The lines with an equation that could not be judged. A definition is judged through its uses."""
        found = (each for each in self.findings if each.status == "not judged" and "=" in each.subject)
        return list(dict.fromkeys(x.line for x in found if x.line and not x.reason.startswith(DEFINES)))

    def summary(self) -> str:
        statuses: tuple[Status, ...] = ("right", "wrong", "not judged")
        return f"{self.model}: {', '.join(f'{self.count(each)} {each}' for each in statuses)}"

    def _table(self) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
        rows = [
            (str(each.line), each.reading or each.subject, each.status, str(each.diagnosis or each.reason))
            for each in self.findings
        ]
        if self.source == "code":
            return ("Gradient", "Verdict", "Why"), [row[1:] for row in rows]
        return ("Line", "Claim" if self.source == "claims" else "Read as", "Verdict", "Why"), [*rows]

    def _notes(self) -> list[str]:
        notes, told = [], set()
        for each in self.findings:
            repeated = self.source == "code" and each.diagnosis and (each.diagnosis, each.shortest_T) in told
            told.add((each.diagnosis, each.shortest_T))
            if each.status == "wrong" and each.details() and not repeated:
                title = (
                    f"Line {each.line}: {each.subject}" if each.line else f"The gradient of {each.subject}"
                )
                notes.append("\n    ".join([title, *each.details()]))
        unchecked = [f"Not checked: the gradient of {', '.join(self.unchecked)}."] if self.unchecked else []
        if self.unjudged:
            unchecked.append(f"Not judged, so perhaps wrong: line {', '.join(map(str, self.unjudged))}.")
        return [*notes, *self.remarks, *unchecked]

    def __str__(self) -> str:
        table = [tables.text(*self._table())] if self.findings else []
        return "\n\n".join([*table, *self._notes(), self.summary()])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        lines = [line.strip() for note in self._notes() for line in note.splitlines()]
        return tables.html(self.summary(), *self._table(), lines)

    def to_dict(self) -> dict[str, Any]:
        """JSON has no numbers that aren't finite, so they are "nan", "inf" and "-inf"."""
        counts = {
            "right": self.count("right"),
            "wrong": self.count("wrong"),
            "not_judged": self.count("not judged"),
        }
        return {
            "version": VERSION,
            "ok": self.ok,
            "wrong": self.wrong,
            "unjudged": self.unjudged,
            "counts": counts,
            **_plain(asdict(self)),
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(each) for each in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
