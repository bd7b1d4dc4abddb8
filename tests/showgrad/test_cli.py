import json
import runpy
import subprocess
import sys

import numpy as np
import pytest

import showgrad as sg
from showgrad.cli import main

CELL = """\
import numpy as np
import showgrad as sg

print("loading")

@sg.model(x="B D", W="D H")
def layer(x, W):
    return sg.tanh(x @ W)

def plain(x, power=2):
    return np.sum(x**power)
"""


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(arguments)
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def wrong_kernels(monkeypatch):
    sound = sg.Kernel.__call__
    monkeypatch.setattr(sg.Kernel, "__call__", lambda self, /, **inputs: sound(self, **inputs) * 1.001)


def test_report_writes_five_files(run, tmp_path):
    status, out, _ = run("report", "tanh", "-o", "out", "--backend", "numpy", "--title", "My title")
    assert (status, out.splitlines()[0]) == (0, "tanh: passed")
    files = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert sorted(files) == ["tanh.html", "tanh.json", "tanh.pdf", "tanh.tex", "tanh_kernel.py"]
    assert files["tanh.pdf"].startswith(b"%PDF")
    assert b"My title" in files["tanh.tex"]
    assert sg.Verdict.from_json(files["tanh.json"]).ok
    _, pullback = runpy.run_path("out/tanh_kernel.py")["vjp"](np.array([0.5]))
    np.testing.assert_allclose(pullback(np.ones(1))["x"], np.cosh(0.5) ** -2)


def test_a_kernel_that_failed_is_not_written(run, tmp_path, wrong_kernels):
    status, out, err = run("kernel", "tanh", "-o", "k.py")
    assert (status, out, list(tmp_path.iterdir())) == (1, "", [])
    assert "out is wrong" in err
    assert run("kernel", "tanh")[:2] == (1, "")
    assert run("report", "tanh", "--backend", "numpy")[0] == 1
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".html", ".json", ".pdf", ".tex"]


def test_kernel_prints_or_writes(run, tmp_path):
    status, source, _ = run("kernel", "mse", "--wrt", "y")
    assert status == 0
    assert run("kernel", "mse", "--wrt", "y", "-o", "out")[0] == 0
    assert (tmp_path / "out/mse_kernel.py").read_text(encoding="utf-8") == source


def test_list(run):
    assert [each["name"] for each in json.loads(run("list", "--json")[1])] == list(sg.catalog)
    assert "Long short-term memory" in run("list")[1]


def test_show_takes_a_formula_that_starts_with_a_minus(run):
    status, out, _ = run(
        "show", "-sum(y * log(p))", "--shape", "y=n", "--shape", "p=n: positive", "--wrt", "p"
    )
    assert status == 0
    assert "∂L/∂p" in out
    assert "∂L/∂y" not in out


def test_verify_several(run):
    status, out, _ = run(
        "verify", "tanh", "mse", "--backend", "numpy", "--dtype", "float32", "--seed", "5", "--json"
    )
    found = [(each["model"], each["status"], each["seed"], each["dtypes"]) for each in json.loads(out)]
    assert (status, found) == (0, [("tanh", "passed", 5, ["float32"]), ("mse", "passed", 5, ["float32"])])


def test_inconclusive_exits_1(run):
    status, out, _ = run("verify", "tanh", "--device", "cuda:99")
    assert (status, out.splitlines()[0]) == (1, "tanh: inconclusive")


@pytest.mark.parametrize("name", ["numpy.py", "week 2-cell.v1.py", "cell"])
def test_a_file_may_have_any_name(run, tmp_path, name):
    (tmp_path / name).write_bytes(CELL.replace("\n", "\r\n").encode("utf-8-sig"))
    status, out, _ = run("verify", f"{name}:layer", "--backend", "numpy", "--size", "B=7", "--json")
    assert (status, json.loads(out)["samples"][-1]["sizes"]["B"]) == (0, 7)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_plain_function_takes_shapes_and_constants(run, tmp_path):
    (tmp_path / "cell.py").write_text(CELL)
    assert run("kernel", "cell.py:plain", "--shape", "x=n", "--set", "power=3", "-o", "k.py")[0] == 0
    assert runpy.run_path("k.py")["forward"](np.array([2.0])) == 8


def test_a_file_can_import_its_neighbour(run, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/neighbour_of_cell.py").write_text(
        "import numpy as np\ndef f(x):\n    return np.sin(x)\n"
    )
    model = "import showgrad as sg, neighbour_of_cell as n\nmodel = sg.model(lambda x: n.f(x), x='n')\n"
    (tmp_path / "sub/cell.py").write_text(model)
    assert run("verify", "sub/cell.py", "--backend", "numpy")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["show", "lsmt"], "did you mean lstm"),
        (["show", "x @ W"], "--shape"),
        (["show", "x @ W", "--shape", "x=a b", "--shape", "W=c d"], "b and c are different sizes"),
        (["show", "x @ W", "--shape", "x"], "--shape takes a name"),
        (["show", "x", "--shape", "x=a", "--shape", "x=b"], "twice"),
        (["show", "missing.py:f"], "cannot read missing.py"),
        (["show", "cell.py:layr"], "did you mean layer"),
        (["show", "cell.py:plain"], "plain function"),
        (["show", "cell.py:np"], "not a function"),
        (["show", "syntax.py:f"], "syntax.py:2: SyntaxError"),
        (["show", "raises.py:f"], "raises.py:2: ZeroDivisionError"),
        (["show", "exits.py:f"], "exits.py:1: SystemExit"),
        (["show", "rnn", "--wrt", "W_hx"], "no input 'W_hx'"),
        (["show", "leaky_relu", "--set", "alfa=1"], "did you mean alpha"),
        (["verify"], "--all"),
        (["verify", "rnn", "--size", "T=many"], "positive integer"),
        (["kernel", "rnn", "--backend", "fortran"], "no back end"),
        (["report", "rnn", "--detail", "all"], "detail must be"),
        (["report", "rnn", "-o", "cell.py"], "not a folder"),
        (["report"], "MODEL"),
    ],
)
def test_bad_input_exits_2_with_the_cause(run, tmp_path, arguments, cause):
    files = {"cell": CELL, "syntax": "\ndef f(:\n", "raises": "\n1 / 0\n", "exits": "raise SystemExit(0)\n"}
    for name, text in files.items():
        (tmp_path / f"{name}.py").write_text(text)
    status, out, err = run(*arguments)
    assert (status, out) == (2, "")
    assert cause in err


def test_the_program_runs_as_a_module():
    done = subprocess.run([sys.executable, "-m", "showgrad", "show", "lsmt"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (
        2,
        "showgrad: the catalog has no model 'lsmt'; did you mean lstm?\n",
    )


def test_a_kernel_does_not_replace_its_model(run, tmp_path):
    (tmp_path / "cell.py").write_text(CELL)
    assert run("kernel", "cell.py", "-o", "cell.py")[0] == 2 and (tmp_path / "cell.py").read_text() == CELL


@pytest.mark.parametrize("command", ["report", "kernel"])
def test_an_unwritable_place_is_refused_before_the_work(run, tmp_path, monkeypatch, command):
    (tmp_path / "taken").touch()
    monkeypatch.setattr(sg, "verify", None)
    status, _, error = run(command, "tanh", "-o", "taken/out")
    assert status == 2 and "taken is not a folder" in error


def test_a_full_disk_on_standard_output(run, monkeypatch):
    def full(text):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(sys.stdout, "write", full)
        status, _, error = run("list")
    assert status == 2 and "No space" in error


def test_options_as_people_type_them(run, tmp_path):
    (tmp_path / "cell.py").write_text(CELL)
    assert run("show", "-x/2", "--shape", "x=n")[0] == 0
    assert run("show", "cell.py:plain", "--shape", "x=n", "--set", "power=−1")[0] == 0
    assert run("show", "tanh", "--wrt", "")[0] == run("show", "~nobody-here/cell.py")[0] == 2
