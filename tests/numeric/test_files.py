import errno
import os

import pytest

from showgrad.derive.errors import InputError
from showgrad.numeric.files import write_atomically


def test_writes_every_file_and_makes_folders(tmp_path):
    write_atomically({tmp_path / "a/b/one.txt": b"1", tmp_path / "two.txt": b"2"})
    found = {path.name: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert found == {"one.txt": b"1", "two.txt": b"2"}


@pytest.mark.parametrize(
    ("trouble", "raised"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), InputError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_trouble_with_the_second_file_leaves_both_as_they_were(tmp_path, monkeypatch, trouble, raised):
    first, second = tmp_path / "first", tmp_path / "second"
    write_atomically({first: b"old", second: b"old"})
    outcomes = iter([None, trouble])

    def fsync(descriptor):
        if error := next(outcomes):
            raise error

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(raised):
        write_atomically({first: b"new", second: b"new"})
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        "first": b"old",
        "second": b"old",
    }


def test_a_folder_in_the_way_stops_every_write(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(InputError, match="taken"):
        write_atomically({tmp_path / "free": b"1", tmp_path / "taken": b"2"})
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_a_file_in_place_of_the_folder_is_named(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(InputError, match="is not a folder"):
        write_atomically({tmp_path / "out/report.tex": b"1"})


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_links_and_permissions_are_kept(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_text("old")
    target.chmod(0o600)
    link.symlink_to(target)
    write_atomically({link: b"new"})
    assert (link.is_symlink(), target.read_text(), target.stat().st_mode & 0o777) == (True, "new", 0o600)
