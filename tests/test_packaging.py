"""The built wheel, used from outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = ("derive", "numeric", "reports")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy without the links in showgrad/, as a clone on Windows would be."""
    copy = tmp_path_factory.mktemp("source")
    for folder in (*FOLDERS, "showgrad"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__", *FOLDERS))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    sources = {
        str(path.relative_to(copy)).removeprefix("showgrad/")
        for path in copy.glob("*/**/*")
        if path.is_file()
    }
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=copy, check=True)
    return next(copy.glob("dist/*.whl")), sources


def test_the_wheel_holds_every_source_file(wheel):
    path, sources = wheel
    packed = {name.removeprefix("showgrad/") for name in zipfile.ZipFile(path).namelist()}
    assert len(sources) > 100
    assert sources - packed == set()


def test_the_wheel_runs_beside_a_user_s_own_modules(wheel, tmp_path):
    zipfile.ZipFile(wheel[0]).extractall(tmp_path / "site")
    for name in FOLDERS:
        (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')")
    script = (
        "import showgrad as sg, showgrad.derive as d; print(d.__file__); "
        "sg.report(sg.catalog['tanh'], 'a.html', verdict=False)"
    )
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.startswith(str(tmp_path / "site"))
    assert "<math" in (tmp_path / "a.html").read_text(encoding="utf-8")
