"""Every refusal, and the place in the user's code that it points at."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    """A line of the user's code."""

    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Error(Exception):
    """Base class of every refusal."""


class ModelError(Error):
    """A forward function or its shapes cannot be read. `source` is the line, where the message names one."""

    def __init__(self, message: str, source: Source | None = None) -> None:
        super().__init__(message)
        self.source = source


class ShapeError(ModelError):
    """Two sizes in a forward function do not fit together."""


class InputError(Error):
    """Arrays or options given to a model do not fit it."""
