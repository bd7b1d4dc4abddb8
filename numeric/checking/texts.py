"""The text of a user's claims or notes."""

import os
from pathlib import Path

from showgrad.derive.errors import InputError

LARGEST = 20_000_000


def read_text(path: Path) -> str:
    try:
        with path.expanduser().open(encoding="utf-8-sig") as file:
            text = file.read(LARGEST + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it with that encoding") from None
    if len(text) > LARGEST:
        raise InputError(f"{path} is too long: a file is limited to {LARGEST} characters")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text; save it with that encoding")
    return text


def text_of(given: object, what: str) -> str:
    """A path's content, or text itself. A string with no equation in it may name a file."""
    if isinstance(given, os.PathLike) or (
        isinstance(given, str) and "=" not in given and os.path.isfile(given)
    ):
        return read_text(Path(given))
    if not isinstance(given, str):
        raise InputError(f"{what} must be text or a path, not {type(given).__name__}")
    return given
