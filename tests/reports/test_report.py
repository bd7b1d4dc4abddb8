import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import sympy

import showgrad as sg
from showgrad import reports
from showgrad.numeric.verification.verdict import Check, Mismatch, Verdict
from showgrad.reports import formats, report
from showgrad.reports.document import Document, Ref, Section, equation, paragraph
from showgrad.reports.expressions import expression

GOLDEN = Path(__file__).parent / "golden"
AGREED = Check("pytorch", "numpy float64", "passed", "agrees", "numpy", "float64", {"out": 0.0, "dx": 3e-16})
PASSED = Verdict("sigmoid", ("x",), ("numpy",), ("float64",), "cpu", 0, {"torch": "2.13"}, (), (AGREED,))


@pytest.mark.parametrize(
    ("name", "detail"), [("gru", "brief"), ("softmax_cross_entropy", "full"), ("mlp", "full")]
)
def test_latex_looks_as_it_did(name, detail, derivation_of):
    """Run with UPDATE_GOLDEN=1 to accept a change."""
    pytest.importorskip("latexify", reason="SymPy sets the definitions a little differently")
    source, path = reports.latex(derivation_of(name), detail=detail, figures=False), GOLDEN / f"{name}.tex"
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(source, encoding="utf-8")
    assert source == path.read_text(encoding="utf-8")


def test_every_process_writes_the_same_latex_and_loads_no_heavy_library():
    program = (
        "import sys, showgrad as sg; "
        "print(sg.differentiate(sg.catalog['gru']).latex()); "
        "print({'torch', 'numba', 'typst', 'pypandoc'} & {*sys.modules})"
    )
    first, second = (
        subprocess.check_output([sys.executable, "-c", program], env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second
    assert first.strip().endswith(b"set()")


def test_equations_carry_the_derivation_s_numbers_in_order(derivation):
    numbers = re.findall(r"\\label\{[^}]*:(\d+)\}", reports.latex(derivation, figures=False))
    assert [int(each) for each in numbers] == sorted(derivation.numbers.values())


def test_a_step_gives_the_local_derivative_the_chain_rule_and_the_result(derivation_of):
    text = " ".join(reports.text(derivation_of("rnn")).split())
    assert "Through (2), chain rule: ∂h_t/∂a^h_t = diag(1 − h_t²), using tanh′(x) = 1 − tanh²(x)." in text
    assert "δ^h_t = ∂L/∂h_t ∂h_t/∂a^h_t = ∂L/∂h_t ⊙ (1 − h_t²) (5)" in text
    assert "= ∂L/∂y_t + δ^h_{t+1} W_hhᵀ, t < T (4)" in text
    assert "∂L/∂h_T = ∂L/∂y_T" in text


def prose(model):
    return " ".join(reports.text(sg.differentiate(model)).split())


@sg.model(x="T D", h="D", k="", W="D C")
def decaying(x, h, k, W):
    """A state that fades.

    Args:
        x: the inputs, one
            for each step
        h (D): the first state

    The step is x_t
    - h.
    """
    for x_t in x:
        h = sg.tanh(h * sg.exp(k) + x_t)
    o = h @ W
    return o * k


def test_a_local_derivative_holds_no_sum_over_steps():
    assert "∂a^h_t/∂k takes G to e^k Σ_i [G]_i [h_{t−1}]_i" in prose(decaying)


def test_each_use_of_a_value_is_said_with_its_own_steps():
    assert "Gradient of k. It is used in (4), and in (1) at every step" in prose(decaying)


def test_a_recurrence_leaves_what_only_the_last_step_gets_to_its_terminal_case():
    assert "∂L/∂h_t = δ^h_{t+1} ∂a^h_{t+1}/∂h_t = " in prose(decaying)


def test_a_docstring_keeps_its_lists_and_its_minus_signs():
    assert "Args: • x: the inputs, one for each step • h (D): the first state The step is x_t - h." in prose(
        decaying
    )


def test_shapes_are_given_in_words():
    assert "a^h_t and h_t have shape D; o has shape C." in prose(decaying)


def test_stable_forms_are_explained_once_and_only_where_they_look_different():
    def logistic(z, y):
        p = 1 / (1 + sg.exp(-z))
        return sg.sum(y * sg.log(p))

    text = prose(sg.model(logistic, z="n", y="n"))
    assert "Equations (1) and (2) were written as" in text
    assert text.count("keeps its accuracy") == 1
    assert "written as" not in prose(sg.formula("1 - exp(x)", x="n"))


def test_functions_are_given_in_a_textbook_s_terms():
    assert "expm1" not in reports.latex(sg.differentiate(sg.catalog["elu"]))
    assert "∂/∂x |x| = sign(x)" in prose(sg.catalog["l1_penalty"])
    assert "clamp" not in prose(sg.formula("clip(x, 0.5, None)", x="n"))
    assert "⌊(W − V)/2⌋" in prose(sg.catalog["conv2d"].bind(stride=2))
    assert "SiLU(x) = x sigmoid(x)" in prose(sg.formula("silu(sigma)", sigma="n"))


def test_no_equation_follows_a_range_of_steps_on_its_line(derivation_of):
    assert "…, T," not in reports.render(derivation_of("rnn"), ".txt").decode()


def test_a_short_form_comes_with_its_assumption(derivation_of):
    text = reports.text(derivation_of("softmax_cross_entropy"))
    assert re.search(r"each row of y sums to 1, \(3\) becomes\s+∂L/∂z = \(1/N\) \(p − y\)", text)
    assert "was written as" in text


def test_each_loop_of_the_algorithm_runs_against_its_forward_direction(derivation_of):
    text = reports.render(derivation_of("bidirectional"), ".txt").decode()
    assert re.findall(r"for (t = .*) do\n.*?then ∂L/∂(\w)", text) == [
        ("t = 1, …, T", "g"),
        ("t = T, …, 1", "f"),
    ]


@pytest.mark.parametrize(
    ("name", "working"),
    [
        ("sigmoid", "By the quotient rule"),
        ("softmax", "= −p_i p_j, j ≠ i"),
        ("softmax", "= p_i (1 − p_i)"),
        ("mlp", "∂L/∂x_{i,j} = Σ_k δ^h_{i,k} [W_xh]_{j,k}"),
    ],
)
def test_full_detail_adds_the_working(name, working, derivation_of):
    brief, full = (reports.text(derivation_of(name), detail=each).split() for each in ("brief", "full"))
    assert working in " ".join(full)
    assert working not in " ".join(brief)


def test_the_report_never_claims_more_than_its_verdict(derivation_of):
    def written(verdict):
        return reports.render(derivation_of("sigmoid"), ".tex", verdict).decode()

    wrong = replace(AGREED, status="failed", mismatches=(Mismatch("dx", (2,), 1.0, 2.0, 0.5),))
    assert "not verified" in written(None)
    assert "passed" not in written(None)
    assert r"Verdict: \textbf{passed}" in written(PASSED)
    assert "relative error" in written(PASSED)
    failed = written(replace(PASSED, checks=(wrong,)))
    assert failed.index("Verification: failed") < failed.index(r"\section")
    assert "should be 2.0" in failed
    with pytest.raises(sg.Error, match="about tanh"):
        written(replace(PASSED, model="tanh"))


def test_a_notebook_gets_markdown_and_text(derivation_of):
    bundle = reports.notebook(derivation_of("rnn"))
    assert r"\frac{\partial L}{\partial\mathbf{W}_{hh}}" in bundle["text/markdown"]
    assert bundle["text/plain"] == reports.text(derivation_of("rnn"))


@pytest.mark.parametrize("suffix", formats.SUFFIXES)
def test_models_with_little_to_derive(suffix):
    for model, wrt in [
        (sg.formula("x", x="n"), None),
        (sg.formula("2 * x", x="", y="n"), None),
        (sg.catalog["mse"], []),
    ]:
        assert reports.render(sg.differentiate(model, wrt=wrt), suffix)


@pytest.mark.parametrize(
    ("suffix", "style", "message"),
    [
        (".docx", {}, "must end in .tex"),
        (".tex", {"detail": "long"}, "'brief' or 'full'"),
        (".tex", {"notations": "bar"}, "did you mean notation"),
        (".tex", {"names": {"W_hhh": "U"}}, "did you mean W_hh"),
        (".tex", {"names": {"h": r"\input{secret}"}}, "neither a name"),
        (".tex", {"names": {"h": "{a"}}, "neither a name"),
        (".tex", {"names": "h=s"}, "must map names"),
    ],
)
def test_bad_options_are_refused(suffix, style, message, derivation_of):
    with pytest.raises(sg.Error, match=message):
        reports.render(derivation_of("rnn"), suffix, **style)


def book(derivation_of):
    first, second = derivation_of("sigmoid"), derivation_of("tanh")
    x = sympy.Symbol("x")
    cited = [Ref(second.gradients["x"]), Ref(first.gradients["x"], chapter="sigmoid"), Ref("square")]
    extra = Section(
        "More", [equation(expression(x * x), expression(x**2), key="square"), paragraph("See ", *cited)]
    )
    return Document("Book", [report.chapter(first), report.chapter(second, extra=[extra])], contents=True)


def test_chapters_number_their_own_equations_and_cite_each_other(derivation_of):
    assert "See (2.2)(1.2)(2.3)" in formats.write(book(derivation_of), ".txt").decode()


def test_a_book_is_written_in_every_format(derivation_of, pdflatex, pdftotext):
    document = book(derivation_of)
    for pdf in (formats.write(document, ".pdf"), pdflatex(formats.write(document, ".tex").decode())):
        assert re.search(r"Contents.*\(2\.2\)\(1\.2\)\(2\.3\)", pdftotext(pdf), re.DOTALL)
    assert re.search(r'<a href="#s(2\.\d)">\1&ensp;More', formats.write(document, ".html").decode())
    assert re.search(r"  - 2\.\d More", formats.write(document, ".md").decode())


def test_a_reference_to_nothing_is_refused():
    with pytest.raises(sg.Error, match="not there"):
        formats.write(Document("Book", [paragraph(Ref("missing"))]), ".md")


@sg.model(x="T H", h="H", W="H H", tau="H")
def shared_leak(x, h, W, tau):
    for x_t in x:
        u = sg.tanh(x_t + h @ W)
        alpha = sg.sigmoid(tau)
        h = alpha * h + (1 - alpha) * u
    return h


def test_a_sum_over_steps_comes_after_its_loop_in_the_algorithm():
    lines = reports.render(sg.differentiate(shared_leak), ".txt").decode().splitlines()
    loop, alpha, tau = (
        next(number for number, line in enumerate(lines) if words in line)
        for words in ("for t = T, …, 1 do", "∂L/∂α ←", "∂L/∂τ ←")
    )
    assert loop < alpha < tau
