import json
import shutil
import subprocess
from dataclasses import replace

import pytest

import showgrad as sg
from showgrad.book import building, contents
from showgrad.cli import main
from showgrad.reports import formats
from showgrad.reports.style import Style


@pytest.fixture(scope="module")
def book():
    return building.document({}, Style())


def test_every_entry_is_in_the_book_once():
    assert sorted(name for chapter in contents.CHAPTERS for name in chapter.models) == sorted(sg.catalog)


def test_it_ends_with_the_slips_and_says_shared_results_once(book):
    text = formats.write(book, ".txt").decode()
    assert book.blocks[-1].title == "Common slips"
    assert text.count("Counterexample.") == len(contents.CHAPTERS[-1].topics) == 11
    assert text.count("H(p) + KL(p‖q)") == 1
    assert text.count("was not verified") == len(sg.catalog)
    assert text.count("⊙ multiplies entry by entry") == 1
    assert "v ← μ v + (1 − μ) g" in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_its_latex_compiles_with_no_overfull_line(book, tmp_path):
    (tmp_path / "book.tex").write_bytes(formats.write(book, ".tex"))
    for _ in range(2):
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-draftmode", "book.tex"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stdout[-2000:]
    assert "Overfull" not in done.stdout


def test_it_is_typeset_without_tex(book):
    assert formats.write(book, ".pdf").startswith(b"%PDF")


@pytest.fixture
def command(monkeypatch):
    monkeypatch.setattr(
        contents, "CHAPTERS", (replace(contents.CHAPTERS[3], models={"mse": "A", "entropy": "B"}),)
    )

    def status(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(["book", "--backend", "numpy", "--jobs", "1", *map(str, arguments)])
        return stopped.value.code

    return status


def test_the_command_writes_the_same_book_in_one_process_and_in_two(command, tmp_path, capsys):
    assert [command("-o", tmp_path / "a"), command("-o", tmp_path / "b", "--jobs", 2)] == [0, 0]
    assert "2 of 2 models passed" in capsys.readouterr().out
    assert sorted(each.suffix for each in (tmp_path / "a").iterdir()) == [".html", ".json", ".pdf", ".tex"]
    assert "also agrees with" in (tmp_path / "a/book.tex").read_text("utf-8")
    assert (tmp_path / "a/book.tex").read_bytes() == (tmp_path / "b/book.tex").read_bytes()


def test_a_failed_model_fails_the_command(command, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("torch.nn.functional.mse_loss", lambda a, b: ((a - b) ** 2).sum())
    assert command("-o", tmp_path, "--json") == 1
    assert [each["status"] for each in json.loads(capsys.readouterr().out)] == ["failed", "passed"]
    assert "Verification: failed" in (tmp_path / "book.tex").read_text("utf-8")


def test_bad_options_are_refused_before_any_work(command, tmp_path, monkeypatch):
    monkeypatch.delattr(building, "document")
    (tmp_path / "file").touch()
    assert command("-o", tmp_path / "file") == 2
    assert command("-o", tmp_path / "file/below") == 2
    assert command("-o", tmp_path / "new", "--detail", "long") == 2
    assert not (tmp_path / "new").exists()
