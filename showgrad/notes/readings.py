"""The choices that go into one reading of an equation, so that the other readings can be tried too."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, TypeVar

from showgrad.numeric.checking.names import NotJudged
from showgrad.numeric.checking.result import Diagnosis

_MOST = 48
T = TypeVar("T")
Standing: TypeAlias = Literal["convention", "usual", "doubt"]
"""Any convention will do. The usual choice is taken if it is right. Choices in doubt must agree."""


@dataclass(frozen=True)
class Layout:
    """How the notes' matrices relate to the model's: all transposed, the weights transposed, or both."""

    everything: bool = False
    weights: bool = False


@dataclass
class Reading:
    """`remarks` say what was assumed. `flaws` are what had to be mended before there was a claim at all."""

    layout: Layout
    preset: Mapping[Hashable, int] = field(default_factory=dict)
    choices: dict[Hashable, tuple[Standing, int, int]] = field(default_factory=dict)
    remarks: dict[str, None] = field(default_factory=dict)
    flaws: list[Diagnosis] = field(default_factory=list)
    batch: dict[str, int] = field(default_factory=dict)
    """The sizes of the axes that its subscripts leave out, as they would be for one example."""
    last_step: str = ""
    """The index that stands for τ, which some books write for the last step."""
    rough: bool = False
    """Whether its shapes rest on a guess, so that a clash is no proof of a mistake."""

    def choose(self, key: Hashable, standing: Standing, *remarks: str) -> int:
        """One of several options, each given by its remark. The same key gives the same choice."""
        pick = min(self.preset.get(key, 0), len(remarks) - 1)
        self.choices[key] = standing, pick, len(remarks)
        self.remark(remarks[pick])
        return pick

    def remark(self, text: str) -> None:
        if text:
            self.remarks[text] = None

    def picks(self, standing: Standing) -> frozenset[tuple[Hashable, int]]:
        """Where it departs from the first option."""
        return frozenset(
            (key, pick) for key, (kind, pick, _) in self.choices.items() if kind == standing and pick
        )


def every(layout: Layout, read: Callable[[Reading], T]) -> Iterator[tuple[Reading, T | NotJudged]]:
    """What each combination of choices gives, or why it gives nothing. The first options come first."""
    pending: list[dict[Hashable, int]] = [{}]
    for count, preset in enumerate(pending):
        if count == _MOST:
            raise NotJudged(
                "it can be read in too many ways; write ⊙ for entrywise products, and add brackets"
            )
        reading = Reading(layout, preset)
        try:
            yield reading, read(reading)
        except NotJudged as error:
            yield reading, error
        fixed = dict(preset)
        for key, (_, _, options) in reading.choices.items():
            if key not in preset:
                pending += [{**fixed, key: pick} for pick in range(1, options)]
                fixed[key] = 0
