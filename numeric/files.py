"""A user's files: reading text, and writing so that an interruption leaves earlier files whole."""

import contextlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from showgrad.derive.errors import InputError

LONGEST = 20_000_000


def path_of(given: object) -> Path:
    """A path as a user gave it, with `~` for the home folder."""
    text = os.fspath(given) if isinstance(given, os.PathLike) else given
    if not isinstance(text, str) or "\0" in text:
        raise InputError(f"{given!r} is not a path")
    return Path(os.path.expanduser(text))


def read_text(path: Path) -> str:
    not_text = InputError(f"{path} is not UTF-8 text; save it with that encoding")
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(LONGEST + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise not_text from None
    if "\0" in text:
        raise not_text
    if len(text) > LONGEST:
        raise InputError(f"{path} is too long: a file is limited to {LONGEST} characters")
    return text


def check_writable(path: Path) -> None:
    """Refuse a file that could not be written, before the long work of making its content."""
    folder = next(each for each in Path(os.path.realpath(path)).parents if os.path.exists(each))
    if not folder.is_dir():
        raise InputError(f"cannot write {path}: {folder} is not a folder")
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: no file can be made in {folder} ({error.strerror})") from None


def write_atomically(contents: Mapping[Path, bytes]) -> None:
    """Write every file, making folders as needed. None is replaced until all are on the disk in full."""
    drafts: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            target = Path(os.path.realpath(path))  # Write through a link, and keep the link.
            if target.exists() and not target.is_file():
                raise InputError(f"cannot write {path}: it exists, and is not an ordinary file")
            target.parent.mkdir(parents=True, exist_ok=True)
            draft = target.with_name(f".{secrets.token_hex(8)}.part")
            with draft.open("xb") as file:
                drafts[draft] = target
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
        for draft, path in drafts.items():
            draft.replace(path)
    except FileExistsError as error:
        raise InputError(f"cannot write {path}: {error.filename} is not a folder") from None
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        for draft in drafts:
            with contextlib.suppress(OSError):
                draft.unlink(missing_ok=True)
