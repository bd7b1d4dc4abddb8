"""Writing results so that an interruption or a full disk leaves earlier files whole."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path

from showgrad.derive.errors import InputError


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
