import math

import pytest

import showgrad as sg
from showgrad import reports, stack, tanh


def forward(model):
    derivation = sg.differentiate(model)
    return [
        reports.equation(derivation, each.target, each.value).text for each in derivation.forward.equations
    ]


def backward(model, **style):
    derivation = sg.differentiate(model)
    return [reports.equation(derivation, each.target, each.value, **style).text for each in derivation.steps]


@pytest.mark.parametrize(
    ("text", "shapes", "printed"),
    [
        ("x @ A @ x", {"x": "n", "A": "n n"}, "L = xᵀ A x"),
        ("x @ W + b", {"x": "D", "W": "D H", "b": "H"}, "y = x W + b"),
        ("(r * h) @ W", {"r": "B H", "h": "B H", "W": "H H"}, "y = (r ⊙ h) W"),
        ("u[:, None] @ v[None, :]", {"u": "n", "v": "m"}, "y = u vᵀ"),
        ("sum((X @ w - b)**2)", {"X": "n d", "w": "d", "b": "n"}, "L = ‖X w − b‖²"),
        ("sum(X, axis=0)", {"X": "n d"}, "y = Σ_i [X]_{i,:}"),
        ("X * s[:, None]", {"X": "n d", "s": "n"}, "y = X ⊙ s"),
        ("X[:, 1:3]", {"X": "n 5"}, "y = [X]_{:,1:3}"),
        ("softmax(X, axis=0)", {"X": "n d"}, "y = softmax_0(X)"),
        ("E[w]", {"E": "V D", "w": "B: index V"}, "y = [E]_{w,:}"),
        ("(2 * A).T @ (x / 3)", {"A": "n m", "x": "n"}, "y = (2/3) Aᵀ x"),
        ("inv(x.T @ x) @ x.T @ z", {"x": "n 1", "z": "n 1"}, "L = xᵀ z/(xᵀ x)"),
        ("norm(X, axis=1)", {"X": "n d"}, "y_i = ‖[X]_{i,:}‖"),
        ("clip(x, None, 1)", {"x": "n"}, "y = min(x, 1)"),
        # These need their brackets.
        ("W @ (a * sum(X, axis=0))", {"W": "k d", "a": "d", "X": "n d"}, "y = W (a ⊙ Σ_i [X]_{i,:})"),
        ("logdet(A) * B", {"A": "n n", "B": "n n"}, "y = (log det(A)) B"),
        # The report's own letters give way.
        ("exp(e)", {"e": ""}, "L = exp(e)"),
        ("sum(b * b_i)", {"b": "n", "b_i": ""}, "L = Σ_j b_j b_i"),
        # Matrix notation would be misread in each of these.
        ("X * s[:, None]", {"X": "n n", "s": "n"}, "y_{i,j} = X_{i,j} s_i"),
        ("x[:, None] - x[None, :]", {"x": "n"}, "y_{i,j} = x_i − x_j"),
        ("X - sum(X, axis=1)", {"X": "n n"}, "y_{i,j} = X_{i,j} − Σ_k X_{j,k}"),
        ("X / sum(X, axis=1, keepdims=True)", {"X": "n n"}, "y_{i,j} = X_{i,j}/(Σ_k X_{i,k})"),
        ("X**2", {"X": "n n"}, "y = X^{⊙2}"),
    ],
)
def test_formula(text, shapes, printed):
    assert forward(sg.formula(text, **shapes))[-1] == printed


def test_the_number_pi_gives_way_to_a_variable():
    def policy(pi):
        return pi * math.pi

    assert forward(sg.model(policy, pi="")) == ["L = 3.14159265… π"]


def test_a_one_by_one_matrix_is_a_number():
    model = sg.formula("logdet(x.T @ A @ x)", x="n 1", A="n n")
    assert backward(model) == ["∂L/∂x = A x/(xᵀ A x) + Aᵀ x/(xᵀ A x)", "∂L/∂A = x xᵀ/(xᵀ A x)"]


def test_a_product_with_the_identity_is_left_out():
    assert backward(sg.formula("trace(A @ B)", A="n n", B="n n")) == ["∂L/∂A = Bᵀ", "∂L/∂B = Aᵀ"]


@pytest.mark.parametrize(("shape", "said"), [("n n", True), ("m n", False)])
def test_a_report_says_which_axes_meet_where_sizes_cannot(shape, said):
    assert ("the last ones meet" in str(sg.differentiate(sg.formula("X + b", X=shape, b="n")))) == said


def test_the_gru_reads_like_the_textbook():
    assert "h_t = z_t ⊙ h_{t−1} + (1 − z_t) ⊙ h̃_t" in forward(sg.catalog["gru"])
    steps = backward(sg.catalog["gru"])
    assert "δ^z_t = ∂L/∂z_t ⊙ z_t ⊙ (1 − z_t)" in steps
    assert "∂L/∂W_hh = Σ_t (r_t ⊙ h_{t−1})ᵀ δ^h̃_t" in steps


def test_column_vectors_give_outer_products():
    assert "∂L/∂W_hh = Σ_t ∂L/∂h_t h_{t−1}ᵀ" in backward(sg.catalog["rnn_linear"])


def test_other_notations_and_names():
    model = sg.catalog["rnn_linear"]
    steps = backward(model, notation="bar", time="superscript", names={"W_hh": "U", "h": "s"})
    assert "U\u0304 = Σ_t s\u0304^(t) (s^(t−1))ᵀ" in steps
    assert r"\mathsf{s}_{{\alpha},t - 1}" in reports.latex(
        sg.differentiate(model), names={"h": r"\mathsf{s}_{\alpha}"}
    )


def test_names_that_would_look_alike_are_told_apart():
    assert forward(sg.formula("W1 * W_1 - lam * lambda_", W1="n", W_1="n", lam="n", lambda_="n")) == [
        "y = W_1 ⊙ W_1′ − λ ⊙ λ′"
    ]


def test_letters_that_the_model_uses_are_not_used_again():
    @sg.model(t="L", sigma="", a="")
    def clashing(t, sigma, a):
        outputs = []
        for value in t:
            a = sg.sigmoid(sigma * value + a)
            outputs.append(a)
        return stack(outputs)

    assert forward(clashing)[:2] == ["u^a_τ = σ t_τ + a_{τ−1}", "a_τ = sigmoid(u^a_τ)"]
    assert all("∂ℒ" in each for each in backward(clashing))


def test_a_state_with_two_starts_shows_the_second_by_cases():
    @sg.model(x="T D", h="D", other="D")
    def two_starts(x, h, other):
        previous = other
        for x_t in x:
            h = tanh(h * x_t) + previous
            previous = h
        return h

    assert any("{other if t = 1; h_{t−1} otherwise}" in each for each in forward(two_starts))


def test_steps_along_the_second_axis_are_still_steps():
    @sg.model(x="B T D", h="D", W="D D")
    def batch_first(x, h, W):
        hs = []
        for t in range(x.shape[1]):
            h = tanh(x[:, t] @ W + h)
            hs.append(h)
        return stack(hs, axis=1)

    assert forward(batch_first) == ["a^h_t = x_t W + h_{t−1}", "h_t = tanh(a^h_t)", "y_t = h_t"]
    assert "∂L/∂x_t = δ^h_t Wᵀ" in backward(batch_first)
    assert "input, steps along axis 1" in reports.text(sg.differentiate(batch_first))


def test_what_holds_only_for_a_single_step_says_so():
    @sg.model(x="T D", h="D")
    def last_but_one(x, h):
        for x_t in x:
            before = h
            h = tanh(h * x_t)
        return before

    assert any(each.startswith("∂L/∂h_0") and "∂L/∂y if T = 1" in each for each in backward(last_but_one))


def test_a_condition_is_not_buried_by_the_reshape_that_broadcasts_it():
    model = sg.formula("where((s > 0)[:, None], X, 0)", X="n d", s="n")
    assert forward(model) == ["y = X ⊙ 𝕀[s > 0]"]
