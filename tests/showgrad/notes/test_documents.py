"""Whole files: where the mathematics is, what the notes define, and the marked-up copy."""

import json
import random
from itertools import pairwise

import pytest

import showgrad as sg
from showgrad import cli

C = sg.catalog
MARKDOWN = r"""# 循环网络 notes
\newcommand{\pd}[2]{\frac{\partial #1}{\partial #2}}
$\newcommand{\T}{^\top}$

Not `$h_t = 7$`. Für alle $t = 1, \ldots, T$ gilt $ o_t = W_{qh} h_t $ und

    $$h_t = W_{hx} x_t + W_{hh} h_{t-1}$$

\begin{align}
\pd{L}{h_T} &= W_{qh}\T \pd{L}{o_T} \label{end} \\[2pt]
\pd{L}{h_t} &= W_{qh}\T \pd{L}{o_t} \nonumber \\
  &\quad + W_{hh}\T \pd{L}{h_{t+1}}
\end{align}

- so \(\pd{L}{W_{hh}} = \sum_t \pd{L}{h_t} h_t\T\) <script>alert(1)</script> [x](javascript:alert(2))
<!-- $h_t = 8$ -->

\[ \begin{array}{l} \pd{L}{x_t} = W_{hx}\T \pd{L}{h_t}, \\ \pd{L}{h_0} = V \end{array} \]

$$
o_t = W_{qh} h_t

$$
"""
LATEX = r"""\documentclass{article}
\newcommand{\g}[1]{\nabla_{#1} L}
\begin{document}
% $h_t = 9$
\begin{equation}
  \g{W_{qh}} = \sum_{t=1}^T \g{o_t}\, h_t^T % outer products
\end{equation}
\begin{align*}
  \g{h_t} &= \mathrm{prod}\left(\g{o_t}, \frac{\partial o_t}{\partial h_t}\right) + W_{hh}^T\g{h_{t+1}}\\
          &= W_{qh}^T \g{o_t} + W_{hh} \g{h_{t+1}}
\end{align*}
\input{secret}
\end{document}
"""
COLUMNS = r"""
$z^{(t)} = \sigma(W_{xz} x^{(t)} + W_{hz} h^{(t-1)} + b_z)$,
$\tilde h^{(t)} = \tanh(W_{xh} x^{(t)} + W_{hh} (r^{(t)} \odot h^{(t-1)}) + b_h)$,
$r^{(t)} = \sigma(W_{xr} x^{(t)} + W_{hr} h^{(t)} + b_r)$,
$\nabla_{W_{hz}} L = \sum_t \delta^z_t h^{(t-1)\top}$
"""


@sg.model(x="T D", h="H", W_hx="H D", W_hh="H H", W_qh="Q H")
def rnn_tanh(x, h, W_hx, W_hh, W_qh):
    os = []
    for x_t in x:
        h = sg.tanh(W_hx @ x_t + W_hh @ h)
        o = W_qh @ h
        os.append(o)
    return sg.stack(os)


def verdicts(result):
    return [(each.line, each.status) for each in result.findings]


@pytest.mark.parametrize(("ending", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_markdown(tmp_path, ending, encoding):
    path = tmp_path / "notes.md"
    path.write_bytes(MARKDOWN.replace("\n", ending).encode(encoding))
    assert verdicts(sg.check(C["rnn_linear"], notes=path)) == [
        *((line, "right") for line in (5, 7, 10, 11)),
        *((15, "wrong"), (18, "right"), (18, "not judged"), (21, "not judged")),
    ]


def test_latex_marks_the_wrong_side_of_a_chain_and_opens_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "secret.tex").write_text("$h_t = x_t$")
    (tmp_path / "notes.tex").write_text(LATEX)
    result = sg.check(C["rnn_linear"], notes="notes.tex")
    assert verdicts(result) == [(6, "right"), (10, "wrong")] and "not read" in result.remarks[0]
    assert result.findings[1].diagnosis.kind == "transpose"


def test_linear_bptt_fails_for_tanh():
    findings = {each.line: each for each in sg.check(rnn_tanh, notes=MARKDOWN).findings}
    assert findings[10].status == "right" and "1 - h[t] ** 2" in findings[11].diagnosis.text


def test_the_transposed_convention_is_said_once():
    result = sg.check(C["gru"], notes=COLUMNS)
    assert result.wrong == [4] and result.count("right") == 3 and "transposed convention" in result.remarks[0]


def test_one_missing_transpose_is_no_convention():
    assert sg.check(C["rnn"], notes=r"$\nabla_{x_t} L = \delta_t W_{xh}$").wrong == [1]


def test_symbols_that_the_notes_define():
    notes = r"""
    $u_t = W_{hx} x_t + W_{hh} h_{t-1}$ and $e_t = \frac{\partial L}{\partial u_t}$, with $s_t = 1 - h_t^2$.
    $e_t = s_t \odot \nabla_{h_t} L$
    $\nabla_{W_{hh}} L = \sum_k e_k h_{k-1}^T$
    $\nabla_{x_t} L = W_{hx}^T e_{t+1}$
    """
    assert verdicts(sg.check(rnn_tanh, notes=notes))[3:] == [(3, "right"), (4, "right"), (5, "wrong")]


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        cli.main(["check", *map(str, arguments)])
    return stop.value.code, *capsys.readouterr()


def test_the_command_and_the_marked_up_copy(tmp_path, capsys):
    notes, copy = tmp_path / "notes.md", tmp_path / "notes.html"
    notes.write_text(MARKDOWN, encoding="utf-8")
    status, out, _ = run(capsys, "rnn_linear", notes, "--html", copy)
    assert status == 1 and out.endswith("5 right, 1 wrong, 2 not judged\n")
    page = copy.read_text(encoding="utf-8")
    assert "循环网络" in page and page.count('class="verdict right"') == 5
    assert r"\mathbf" not in page and r"h_{t - 1}^{\top}" in page.partition('class="verdict wrong"')[2]
    assert "<script" not in page and "javascript:" not in page and max(page) < "\U000f0000"
    assert run(capsys, "rnn_linear", notes, "--html", notes)[0] == 2 and notes.read_text("utf-8") == MARKDOWN
    notes.write_text("$o_t = V h_t$")
    assert run(capsys, "rnn_linear", notes)[0] == 1
    status, out, _ = run(capsys, "rnn_linear", notes, "--name", "V=W_qh", "--json")
    assert (status, json.loads(out)["findings"][0]["reading"]) == (0, "o[t] = W_qh @ h[t]")


@pytest.mark.parametrize(
    "tex",
    [
        "{" * 500 + "x" + "}" * 500,
        "(" * 500 + "x" + ")" * 500,
        "x" + "+x" * 20000,
        "9^{9^{9^{9}}} x",
        r"\sigma" * 900 + " x",
    ],
    ids=lambda tex: tex[:8],
)
def test_formulas_beyond_the_limits_are_not_judged(tex):
    assert verdicts(sg.check(C["tanh"], notes=f"$$y = {tex}$$")) == [(1, "not judged")]


def test_a_macro_that_never_ends_is_refused():
    with pytest.raises(sg.Error, match="cannot read the notes"):
        sg.check(C["tanh"], notes="\\begin{document}\\newcommand{\\a}{\\a\\a} $y = \\a$ \\end{document}")


def test_macros_that_multiply_are_refused():
    macros = "".join(rf"\newcommand{{\m{a}}}{{" + rf"\m{b} " * 10 + "}\n" for a, b in pairwise("abcdefghij"))
    with pytest.raises(sg.Error, match="expands too far"):
        sg.check(C["tanh"], notes=macros + r"$y = \ma$")


def test_scrambled_formulas_never_crash():
    rng = random.Random(0)
    parts = [
        *"_^{}()[]|'T1-,&:=",
        "h_t",
        "x_t",
        "W_{hh}",
        r"\partial L",
        r"\frac",
        r"\sum",
        r"\odot",
        r"\top",
    ]
    formulas = (f"$$h_t = {' '.join(rng.choices(parts, k=rng.randint(1, 6)))} $$" for _ in range(150))
    assert sg.check(C["rnn_linear"], notes="\n\n".join(formulas)).count("not judged") > 50


@pytest.mark.parametrize(
    ("name", "suffix", "style"),
    [
        *(
            (name, ".md", {"detail": "full"})
            for name in ("gelu", "softmax_cross_entropy", "layer_norm", "conv2d")
        ),
        *((name, ".tex", {"detail": "full"}) for name in ("rnn", "attention", "max_pool2d")),
        ("gru", ".tex", {"notation": "bar", "time": "superscript"}),
        ("rnn_language_model", ".md", {}),
    ],
)
def test_reports_read_back(tmp_path, name, suffix, style):
    path = sg.report(C[name], tmp_path / f"report{suffix}", verdict=False, figures=False, **style)
    result = sg.check(C[name], notes=path)
    assert result.ok and not result.unchecked, result


def test_a_slip_in_a_report_is_found(tmp_path):
    text = sg.report(C["rnn"], tmp_path / "rnn.md", verdict=False, figures=False).read_text(encoding="utf-8")
    changed = text.replace(r"\mathbf{h}_{t - 1}^{\top}", r"\mathbf{h}_{t}^{\top}")
    result = sg.check(C["rnn"], notes=changed)
    assert {str(each.diagnosis.kind) for each in result.findings if each.status == "wrong"} == {"off by one"}


def test_a_special_case_holds_only_in_its_own_passage():
    notes = "With $z_t = 1$,\n\n$$h_t = h_{t-1}$$\n\n$$h_t = \\tilde h_t$$\n\nIn general $h_t = h_{t-1}$."
    assert verdicts(sg.check(C["gru"], notes=notes))[1:] == [(3, "right"), (5, "wrong"), (7, "wrong")]


def test_a_formula_for_one_example_is_judged_at_a_batch_of_one():
    (finding,) = sg.check(
        C["softmax_cross_entropy"], notes=r"$\partial L / \partial z_j = p_j - y_j$"
    ).findings
    assert finding.status == "right" and "one example" in finding.reason


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (r"\only<2>{$y = x$}", "wrong"),
        (r"\resizebox{5cm}{!}{$y = x$}", "wrong"),
        (r"\begin{align} \intertext{and so} y &= x \end{align}", "wrong"),
        (r"\[ y = \tanh x \] \[ + x \]", "wrong"),
        (r"\[ y = \tanh x - x \] \[ \quad + x \]", "right"),
        (r"$y = \tanh x$ \unknown{$y = x$}", "not judged"),
        (r"\begin{IEEEeqnarray}{rCl} y &=& x \end{IEEEeqnarray}", "not judged"),
    ],
)
def test_no_equation_in_latex_is_passed_over_in_silence(text, status):
    assert verdicts(sg.check(C["tanh"], notes=rf"\begin{{document}} {text} \end{{document}}"))[-1] == (
        1,
        status,
    )


def test_spaced_mathematics_beside_a_display():
    assert verdicts(sg.check(C["tanh"], notes=r"$ y = x $ or $$y = \tanh x$$")) == [
        (1, "wrong"),
        (1, "right"),
    ]


@pytest.mark.parametrize("options", [{"html": 3}, {"names": ["a"]}, {"names": {"a": 1}}])
def test_options_of_the_wrong_type(options):
    with pytest.raises(sg.Error):
        sg.check(C["tanh"], notes="$y = x$", **options)


def test_a_verdict_does_not_break_its_sentence(tmp_path):
    sg.check(C["tanh"], notes="So $y = x$, as claimed.", html=tmp_path / "copy.html")
    page = (tmp_path / "copy.html").read_text(encoding="utf-8")
    assert page.index('class="faulty"') < page.index("as claimed.") < page.index('class="verdict wrong"')


@pytest.mark.parametrize("text", ["$y = x$\n\n" * 10_001, ">" * 400 + " $y = x$"], ids=["long", "deep"])
def test_documents_beyond_the_limits_are_refused(tmp_path, text):
    with pytest.raises(sg.Error, match=r"limited|too deeply"):
        sg.check(C["tanh"], notes=text, html=tmp_path / "copy.html")


@pytest.mark.parametrize("opening", [">" * 95, "- " * 60], ids=["quotations", "lists"])
def test_documents_at_the_limit_of_depth_are_marked_up(tmp_path, opening):
    result = sg.check(C["tanh"], notes=f"{opening} $y = x$", html=tmp_path / "copy.html")
    assert verdicts(result) == [(1, "wrong")]
    assert 'class="verdict wrong"' in (tmp_path / "copy.html").read_text(encoding="utf-8")
