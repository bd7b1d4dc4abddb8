"""Matrix formulas from end to end: their verdicts, their notation, and Jacobians and Hessians."""

import json
from dataclasses import replace

import numpy as np
import pytest

import showgrad as sg
from showgrad import cli, reports
from showgrad.derive import build, matrices
from showgrad.derive.steps import ClosedForm
from showgrad.numeric.derivatives import Derivative
from showgrad.numeric.verification.derivatives import with_derivatives

LOG_DET = sg.formula("log(det(X.T @ A @ X))", X="m n", A="m m")
RIDGE = sg.formula("sum((X @ w + b - y)**2) + lam / 2 * sum(w**2)", X="n d", w="d", b="", y="n", lam="")
LAYER = sg.formula("tanh(W @ x)", W="m n", x="n")
QUICK = {"backend": "numpy", "dtype": "float64"}


@sg.model(y="T m", F="n n", H="m n", R="m m: spd", x="n", P="n n: spd")
def kalman(y, F, H, R, x, P):
    loss = 0.0
    for y_t in y:
        r = y_t - H @ x
        S = H @ P @ H.T + R
        K = np.linalg.solve(S, H @ P).T
        x = F @ (x + K @ r)
        P = F @ (P - K @ H @ P) @ F.T
        loss = loss + np.linalg.slogdet(S)[1] + r @ np.linalg.inv(S) @ r
    return loss


def test_the_verifier_finds_tall_matrices_and_positive_determinants():
    verdict = sg.verify(LOG_DET, backend="numpy")
    assert {each.status for each in verdict.checks} == {"passed"}, verdict
    assert all(each.sizes["m"] >= each.sizes["n"] for each in verdict.samples)
    assert any(each.sizes["m"] > each.sizes["n"] for each in verdict.samples)


def test_a_kalman_filter_passes():
    verdict = sg.verify(kalman, sizes={"n": 3, "m": 2}, **QUICK)
    assert verdict.ok, verdict


def test_a_matrix_that_is_always_singular_is_inconclusive():
    verdict = sg.verify(sg.formula("inv(outer(a, a))", a="3"), **QUICK)
    assert verdict.status == "inconclusive"
    assert "singular" in str(verdict)


def test_a_wrong_closed_form_fails():
    derivation = sg.differentiate(sg.formula("a.T @ inv(X) @ b", a="n 1", X="n n", b="n 1"), ["X"])
    assert sg.verify(derivation, sizes={"n": 3}, **QUICK).ok
    derivation.closed_forms["X"] = ClosedForm(matrices.transposed(derivation.closed_forms["X"].value))
    verdict = sg.verify(derivation, sizes={"n": 3}, **QUICK)
    assert verdict.status == "failed"
    assert "in its closed form" in str(verdict)


def test_claims_may_invert():
    model = sg.formula("logdet(X) + b @ solve(X, b)", X="n n", b="n")
    claims = "db = solve(X, b) + solve(X.T, b)\ndX = inv(X) - outer(solve(X.T, b), solve(X, b))"
    assert list(sg.check(model, claims=claims).wrong) == [2]
    assert sg.check(model, claims=claims.replace("inv(X)", "inv(X).T")).ok


@pytest.mark.parametrize(
    ("formula", "printed"),
    [
        ("inv(A).T @ B", "A⁻ᵀ B"),
        ("inv(A.T).T", "A⁻¹"),
        ("x @ inv(A) @ x", "xᵀ A⁻¹ x"),
        ("solve(A + B, x)", "(A + B)⁻¹ x"),
        ("solve(A.T, B).T @ A", "Bᵀ A⁻¹ A"),
        ("det(A) * tr(A @ B)", "det(A) tr(A B)"),
        ("einsum('ij,ij', A, B)", "tr(Aᵀ B)"),
        ("logdet(A) + slogdet(B)[1]", "log det(A) + log|det(B)|"),
        ("diag(x) + 2 * eye(A.shape[0])", "diag(x) + 2 I"),
        ("(c.T @ A @ c) * B", "(cᵀ A c) B"),
    ],
)
def test_notation(formula, printed):
    shapes = {"A": "n n", "B": "n n", "x": "n", "c": "n 1"}
    model = sg.formula(formula, **{name: shape for name, shape in shapes.items() if name in formula})
    value = model.program.definitions[model.program.outputs[0]]
    assert reports.printer_for(sg.differentiate(model)).node(value).text == printed


def test_a_matrix_that_needs_indices_can_be_inverted():
    model = sg.formula(
        "logdet(exp(-((x[:, None] - x[None]) ** 2))) * sum(solve(A, B))", x="n", A="n n", B="N n k"
    )
    text = reports.text(sg.differentiate(model), detail="full")
    assert "log det((" in text
    assert "A⁻¹ B" in text


def test_derivatives_print_themselves():
    entropy = sg.differentiate(sg.formula("-sum(y * log(softmax(z)))", z="C", y="C: simplex"))
    quadratic = sg.differentiate(sg.formula("x.T @ A @ x", x="n 1", A="n n"))
    assert str(entropy.hessian("z")).endswith("diag(softmax(z)) − softmax(z) softmax(z)ᵀ,   if y sums to 1")
    assert str(quadratic.hessian("x")) == "∂²L/(∂x ∂xᵀ) = A + Aᵀ"
    assert quadratic.hessian("x").latex().endswith(r"\mathbf{A} + \mathbf{A}^{\top}")
    assert str(sg.differentiate(LAYER).jacobian("x")) == "∂y/∂x = diag(1 − tanh²(W x)) W"
    assert str(sg.differentiate(LAYER).jacobian("W")).startswith("∂y_i/∂W_{j,k} = ")


def test_a_report_verifies_the_derivatives_that_it_shows(tmp_path):
    verdict = sg.verify(RIDGE, sizes={"n": 4, "d": 3}, **QUICK)
    asked = {"hessian": ["w", "w,b", "X"], "jacobian": "w"}
    text = sg.report(RIDGE, tmp_path / "ridge.txt", verdict=verdict, **asked).read_text("utf-8")
    assert "∂²L/(∂w ∂wᵀ) = 2 Xᵀ X + λ I" in text
    assert "Closed forms" in text
    assert "Verdict: passed" in text
    assert text.count("torch.func") == 4
    assert sg.report(RIDGE, tmp_path / "ridge.pdf", verdict=False, **asked).read_bytes().startswith(b"%PDF")

    right = sg.differentiate(RIDGE).hessian("w")
    wrong = Derivative(("w", "w"), replace(right, value=build.multiply(1 + 1e-8, right.value)))
    assert with_derivatives(verdict, sg.differentiate(RIDGE), [wrong]).status == "failed"


def run(*arguments):
    with pytest.raises(SystemExit) as exit_:
        cli.main(arguments)
    return exit_.value.code


def test_the_command_line_takes_derivatives(capsys, tmp_path):
    model = ["logdet(X)", "--shape", "X=n n"]
    assert run("show", *model, "--hessian", "X") == 0
    shown = capsys.readouterr().out
    assert "∂L/∂X = X⁻ᵀ" in shown
    assert "∂²L/(∂X_{i,j} ∂X_{k,l}) = −" in shown
    assert run("report", *model, "--hessian", "X", "--backend", "numpy", "--json", "-o", str(tmp_path)) == 0
    assert json.loads(capsys.readouterr().out)["checks"][-1]["subject"] == "Hessian in X"
    assert run("show", *model, "--jacobian", "Y") == 2
    assert "no input 'Y'" in capsys.readouterr().err
    assert run("show", "tanh", "--hessian", "x") == 2
    assert "needs a scalar result" in capsys.readouterr().err


def test_a_closed_form_with_a_one_by_one_factor():
    text = "(c @ inv(r) @ c.T @ A) @ (A.T @ u - 3 * v)"
    model = sg.formula(text, r="1 1", c="n 1", A="n m", u="n", v="m")
    assert "u" in sg.differentiate(model).closed_forms
    assert sg.verify(model, backend="numpy", dtype="float64").ok
