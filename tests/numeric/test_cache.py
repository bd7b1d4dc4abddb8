import os
import stat

import pytest

from showgrad.numeric import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOWGRAD_CACHE_DIR", str(tmp_path))
    return tmp_path / "kernels"


def test_an_entry_is_built_once_and_kept_private(folder):
    assert cache.cached("key", lambda: b"first") == b"first"
    assert cache.cached("key", lambda: b"second") == b"first"
    assert cache.cached("other", lambda: b"third") == b"third"
    modes = sorted(stat.S_IMODE(each.stat().st_mode) for each in (folder, *folder.iterdir()))
    assert os.name != "posix" or modes == [0o600, 0o600, 0o700]


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"])
def test_a_damaged_entry_is_rebuilt(folder, damage):
    cache.cached("key", lambda: b"first")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.cached("key", lambda: b"second") == b"second"
    assert cache.cached("key", lambda: b"third") == b"second"


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_a_folder_that_others_can_write_is_not_read(folder):
    cache.cached("key", lambda: b"first")
    folder.chmod(0o777)
    assert cache.cached("key", lambda: b"second") == b"second"


def test_a_folder_that_cannot_be_made_is_done_without(folder):
    folder.write_text("in the way")
    assert cache.cached("key", lambda: b"first") == b"first"
    assert folder.read_text() == "in the way"
