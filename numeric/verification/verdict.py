"""What verification found. This is plain data, and its JSON form is a stored format.

Within a version, fields may be added but none changes its meaning, so a reader skips what it does not know.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, TypeAlias

from showgrad.derive.errors import InputError
from showgrad.numeric.verification import tables

VERSION = 1

Status: TypeAlias = Literal["passed", "failed", "inconclusive"]
Outcome: TypeAlias = Literal["passed", "failed", "inconclusive", "not run"]
Evidence: TypeAlias = Literal["pytorch", "mpmath", "symbolic"]

EVIDENCE_TITLES: Mapping[Evidence, str] = {"pytorch": "PyTorch", "mpmath": "mpmath", "symbolic": "symbolic"}
HEADINGS = ("Evidence", "Subject", "Status", "Finding")


@dataclass(frozen=True)
class Sample:
    """How one set of inputs was drawn. `leading` holds the axes written `...`; `ties` land on kinks."""

    number: int
    sizes: Mapping[str, int]
    leading: tuple[int, ...] | None = None
    scale: float = 1.0
    layout: str = "contiguous"
    ties: bool = False

    def size_text(self) -> str:
        leading = [] if self.leading is None else [f"... = {self.leading}"]
        return ", ".join([*leading, *(f"{name} = {value}" for name, value in self.sizes.items())])

    def __str__(self) -> str:
        values = "values on kinks" if self.ties else f"scale {self.scale:g}"
        return ", ".join(filter(None, [self.size_text(), values, self.layout]))


@dataclass(frozen=True)
class Mismatch:
    """The worst element of a result that was wrong.

    `quantity` is `out` (`out1`, `out2` for a tuple) or a gradient such as `dW`. `sample` is the number of
    a `Sample`. `remark` says more where more is known, such as which side mpmath agrees with.
    """

    quantity: str
    element: tuple[int, ...]
    got: float
    expected: float
    error: float
    sample: int | None = None
    remark: str = ""

    def __str__(self) -> str:
        element = f"[{', '.join(map(str, self.element))}]" if self.element else ""
        values = f"{self.quantity}{element} is {self.got!r}, and should be {self.expected!r}"
        return f"{values} (relative error {self.error:.1e})" + (f"; {self.remark}" if self.remark else "")


@dataclass(frozen=True)
class Check:
    """One line of evidence. `finding` says what was found, in a phrase.

    `errors` holds the largest relative error of each quantity that was compared. A check that is "not run"
    lay beyond a budget, and counts neither for nor against.
    """

    evidence: Evidence
    subject: str
    status: Outcome
    finding: str
    backend: str | None = None
    dtype: str | None = None
    errors: Mapping[str, float] = field(default_factory=dict)
    mismatches: tuple[Mismatch, ...] = ()


@dataclass(frozen=True)
class Verdict:
    """The evidence that a model's derivation and kernels are right. It prints as a table."""

    model: str
    wrt: tuple[str, ...]
    backends: tuple[str, ...]
    dtypes: tuple[str, ...]
    device: str
    seed: int
    versions: Mapping[str, str]
    samples: tuple[Sample, ...]
    checks: tuple[Check, ...]

    @property
    def status(self) -> Status:
        """Passed only if nothing failed, nothing was inconclusive, and a kernel agreed with PyTorch."""
        found = {check.status for check in self.checks}
        if "failed" in found:
            return "failed"
        compared = any(check.backend and check.status == "passed" for check in self.checks)
        return "passed" if compared and "inconclusive" not in found else "inconclusive"

    @property
    def ok(self) -> bool:
        return self.status == "passed"

    def __bool__(self) -> bool:
        return self.ok

    def rows(self) -> list[tuple[str, str, str, str]]:
        """The table, as plain text under `HEADINGS`."""
        return [
            (EVIDENCE_TITLES[each.evidence], each.subject, each.status, each.finding) for each in self.checks
        ]

    def failures(self) -> list[str]:
        """A sentence for each wrong result, with what it takes to repeat it. Repeats are told once."""
        samples = {sample.number: sample for sample in self.samples}
        told: dict[str, str] = {}
        for check in self.checks:
            for each in check.mismatches:
                where = "" if each.sample is None else f", sample {each.sample} ({samples[each.sample]})"
                told.setdefault(each.quantity, f"{check.subject}: {each}. Seed {self.seed}{where}.")
        return list(told.values())

    def conditions(self) -> str:
        """What the verdict was reached with, in a sentence."""
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        return f"Seed {self.seed}, {len(self.samples)} samples, on {self.device}; {versions}."

    def __str__(self) -> str:
        table = tables.text(HEADINGS, self.rows())
        return "\n".join([f"{self.model}: {self.status}", table, *self.failures(), self.conditions()])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        notes = [*self.failures(), self.conditions()]
        return tables.html(f"{self.model}: {self.status}", HEADINGS, self.rows(), notes)

    def to_dict(self) -> dict[str, Any]:
        """The stored form. JSON has no numbers that aren't finite, so they are "nan", "inf" and "-inf"."""
        return {"version": VERSION, "status": self.status, **_stored(asdict(self))}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Verdict":
        """Read a stored verdict."""
        try:
            data = json.loads(text)
            if data["version"] != VERSION:
                raise InputError(
                    f"this verdict has version {data['version']}, and only {VERSION} can be read"
                )
            samples = [_restored(Sample, each) for each in data["samples"]]
            verdict: Verdict = _restored(cls, data, samples=samples, checks=[*map(_check, data["checks"])])
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"this is not a stored verdict ({type(error).__name__}: {error})") from None
        return verdict


def _stored(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _stored(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return [_stored(each) for each in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _restored(kind: Any, data: Mapping[str, Any], **parts: Any) -> Any:
    known = {each.name: data[each.name] for each in fields(kind) if each.name in data} | parts
    return kind(**{name: tuple(value) if isinstance(value, list) else value for name, value in known.items()})


def _check(data: Mapping[str, Any]) -> Any:
    mismatches = [
        _restored(Mismatch, each, **{name: float(each[name]) for name in ("got", "expected", "error")})
        for each in data["mismatches"]
    ]
    errors = {name: float(error) for name, error in data["errors"].items()}
    return _restored(Check, data, errors=errors, mismatches=mismatches)
