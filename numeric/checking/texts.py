"""The text of a user's claims or notes, which may be given as it is or by a path."""

import os

from showgrad.derive.errors import InputError
from showgrad.numeric.files import path_of, read_text

NOTES = (".md", ".markdown", ".tex")


def is_path(given: object) -> bool:
    """A string with no equation in it may name a file."""
    if isinstance(given, str) and "=" not in given and "\n" not in given:
        return given.lower().endswith((*NOTES, ".txt")) or os.path.isfile(given)
    return isinstance(given, os.PathLike)


def text_of(given: object, what: str) -> str:
    if is_path(given):
        return read_text(path_of(given))
    if not isinstance(given, str):
        raise InputError(f"{what} must be text or a path, not {type(given).__name__}")
    return given
