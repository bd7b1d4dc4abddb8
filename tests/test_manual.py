"""Every example in the manual runs."""

import json
import linecache
import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from showgrad.cli import app
from showgrad.derive.reading.reference import table

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [code for kind, code in BLOCK.findall(page.read_text(encoding="utf-8")) if kind == language]


def run(name, cells):
    """As a notebook would: in one namespace, with each cell's source on record."""
    names = {"__name__": name}
    for number, code in enumerate(cells):
        file = f"<{name} {number}>"
        linecache.cache[file] = (len(code), None, code.splitlines(keepends=True), file)
        exec(compile(code, file, "exec"), names)
    for key, value in list(names.items()):
        if key.startswith("test_"):
            value()


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page", [each for each in PAGES if blocks(each, "python")], ids=lambda page: page.stem
)
def test_python_examples(page):
    run(page.stem, blocks(page, "python"))


def test_the_notebook():
    cells = json.loads((ROOT / "examples/tour.ipynb").read_text(encoding="utf-8"))["cells"]
    run("tour", ["".join(each["source"]) for each in cells if each["cell_type"] == "code"])


FILES = {
    "cell.py": blocks(ROOT / "docs/tutorial.md", "python")[0]
    + "\n\ndef loss(X, w):\n    return sg.sum(X @ w)\n",
    "mine.py": "def backward(dy, **inputs):\n    return {}\n",
    "derivation.txt": "db_h = sum_t(sum(da_h[t], 0))\n",
    "notes.md": r"$$z_t = \sigma(x_t W_{xz} + h_{t-1} W_{hz} + b_z)$$",
    "notes.tex": r"\[h_t = \varphi(x_t W_{xh} + h_{t-1} U + b_h)\]",
}
COMMANDS = [
    line
    for page in PAGES
    for code in blocks(page, "sh")
    for line in code.replace("\\\n", " ").splitlines()
    if line.startswith("showgrad ")
]


@pytest.mark.parametrize("line", COMMANDS)
def test_commands(line):
    for name, text in FILES.items():
        Path(name).write_text(text)
    result = CliRunner().invoke(app, shlex.split(line, comments=True)[1:], catch_exceptions=False)
    assert result.exit_code == ("mine.py" in line), result.output


def test_the_table_of_operations_is_up_to_date():
    assert table() in (ROOT / "docs/language.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(
        r'(?:\]\(|src=")(?!https?:|#)([^)"#\s]+)', BLOCK.sub("", page.read_text(encoding="utf-8"))
    )
    assert [each for each in targets if not (page.parent / each).exists()] == []
