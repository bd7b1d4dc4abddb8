"""Machine code kept on disk between processes."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

_CHECK_BYTES = 32


def directory() -> Path:
    """The user's cache folder, or the one that SHOWGRAD_CACHE_DIR names."""
    return Path(os.environ.get("SHOWGRAD_CACHE_DIR") or platformdirs.user_cache_dir("showgrad")) / "kernels"


def _is_private(folder: Path) -> bool:
    """Whether only this user can write here. What is read from the folder is run."""
    status = folder.stat()
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _check(key: str, content: bytes) -> bytes:
    return hashlib.blake2b(key.encode() + content, digest_size=_CHECK_BYTES).digest()


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` gave for this key. A damaged entry is rebuilt, and an unusable folder is done without."""
    folder = directory()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        usable = _is_private(folder)
    except OSError:
        usable = False
    if not usable:
        return build()
    path = folder / hashlib.blake2b(key.encode(), digest_size=16).hexdigest()
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:_CHECK_BYTES] == _check(key, stored[_CHECK_BYTES:]):
            return stored[_CHECK_BYTES:]
    content = build()
    with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=folder) as staging:
        draft = Path(staging, path.name)
        draft.touch(mode=0o600)
        draft.write_bytes(_check(key, content) + content)
        draft.replace(path)
    return content
