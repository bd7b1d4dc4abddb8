"""One equation at a time: how notation is read."""

import pytest

import showgrad as sg

C = sg.catalog
ridge = sg.formula("sum((X @ w - y)**2) + lambda_ / 2 * sum(w**2)", X="n d", w="d", y="n", lambda_="")
traced = sg.formula("trace(A @ X @ B) + log(det(S))", A="m n", X="n k", B="k m", S="n n: spd")
squares = sg.formula("sum(A * (B @ X))", A="n n", B="n n", X="n n")
single = sg.formula("softmax(z)", z="C")
PARTIAL = r"\frac{\partial L}{\partial %s}"


def grad(symbol):
    return PARTIAL % symbol


def found(model, tex, **options):
    return sg.check(C[model] if isinstance(model, str) else model, notes=f"$${tex}$$", **options).findings


# Each equation is right, and is wrong once the first text of the pair is replaced by the second.
# fmt: off
EQUATIONS = [
    ("gru", r"{\mathbf{R}}_t=\sigma \left({\mathbf{X}}_t{\mathbf{W}}_{xr}+\bm H_{t-1}W_{hr}+b_r\right).",
     "t-1", "t"),
    ("gru", r"\widetilde{{H}_t} = \tanh\bigl(X_t W_{xh} + (R_t \bullet H_{t-1})\,W_{hh} + b_h\bigr)",
     "R_t", "Z_t"),
    ("gru", r"h^{(t)} = z^{(t)} \circ h^{(t-1)} + (1 - z^{(t)}) \ast \tilde h^{(t)}", "1 - z", "1 + z"),
    ("gru", "h_t = z_t ⊙ h_{t−1} + (1 − z_t) ⊙ h̃_t", "h̃_t", "r_t"),
    ("gru", grad("z_t") + " = " + grad("h_t") + r"\odot(h_{t-1} - \tilde{h}_t)", "t-1", "t"),
    ("lstm", r"\nabla_{o_t} J = \nabla_{h_t} J \odot \tanh(c_t)", r"\tanh", r"\sigma"),
    ("lstm", r"\partial\mathcal L/\partial f_t = \frac{d\mathcal L}{dc_t} \odot c_{t-1}", "t-1", "t+1"),
    ("rnn", grad("W_{hh}") + r"= \sum_{k=1}^{T} h_{k-1}^{\mathsf T} \delta_k", "k=1", "k=2"),
    ("rnn", r"\bar W_{xh} = \sum_t x_t' [\bar h_t \odot (1 - h_t^2)]", "^2", ""),
    ("rnn", r"\frac{\partial h_t}{\partial h_{t-1}} = \operatorname{diag}(1 - h_t^2) W_{hh}^\intercal",
     "1 -", "1 +"),
    ("rnn_linear", grad("h_t") + r"= \sum_{k=t}^T (W_{hh}^T)^{k-t} W_{qh}^T " + grad("o_k"), "k-t", "k"),
    ("rnn_linear", grad("W_{hx}") + r"=\sum_t " + grad("h_t") + r"\frac{\partial h_t}{\partial W_{hx}}",
     r"\sum", r"2\sum"),
    ("mlp", r"dW_{hq} = h^\top dO", "h^", "2 h^"),
    ("mlp", grad("b_q") + r"= \mathbf{1}^\top" + grad("o"), "= ", "= -"),
    ("sigmoid", r"f^{{}^{\prime}}(x) = f(x) \ast (1 - (f(x){)}^1)", "1 -", "1 +"),
    ("sigmoid", r"\frac{dy}{dx} = \frac{e^{-x}}{(1 + e^{-x})^2} = y(1-y)", "1-y", "1+y"),
    ("tanh", r"\tanh' (u) = 1 - \tanh^2 u", "^2", ""),
    ("relu", r"g'(x) = \left\{\begin{array}{ll} 1 & \text{x>0} \\ 0 & \text{x<0} \end{array}\right.",
     "1 &", "x &"),
    ("relu", r"\mathrm{ReLU}(x) = \begin{cases} x, & \text{if } x \ge 0 \\ 0, & \text{otherwise}\end{cases}",
     "ge", "le"),
    ("softmax", r"p_i = \frac{e^{z_i}}{\sum_{j=1}^{C} e^{z_j}},\ i = 1, \dots, C", "j=1", "j=2"),
    ("softmax", r"\frac{\partial p_i}{\partial z_j} = p_i(\delta_{ij} - p_j)", "- p_j", "- p_i"),
    ("softmax", r"\frac{\partial p_i}{\partial z_j} = -p_i p_j \quad (i \ne j)", "-p_i", "p_i"),
    (single, r"\frac{\partial y}{\partial z} = \operatorname{diag}(y) - y y^\top", "- y", "+ y"),
    (ridge, r"J(w) = \|Xw - y\|_2^2 + \tfrac\lambda2 \lVert w \rVert^2", "\\lambda2", "\\lambda1"),
    (ridge, r"\nabla_w L(w) = 2X^T(Xw - y) + \lambda w", "2X", "X"),
    (ridge, grad("w_j") + r"= 2\sum_{i=1}^n X_{ij}\Big(\sum_k X_{ik} w_k - y_i\Big) + \lambda w_j",
     "- y", "+ y"),
    (ridge, r"\nabla L(w) = (2 X^\top X + \lambda I) w - 2 X^\top y", "+ \\l", "- \\l"),
    (ridge, grad("X") + r"= 2 (Xw - y) w^{T}", "= 2", "= 4"),
    (traced, r"L = \operatorname{tr}(AXB) + \log\det S", "+", "-"),
    (traced, r"\frac{\partial}{\partial X}\left(\mathrm{tr}(AXB) + \ln\det(S)\right) = A^T B^T",
     "A^T B^T", "2 A^T B^T"),
    (ridge, r"\nabla_y L = 2 (y - Xw) \ \ \ (3)", "2", "4"),
    (ridge, r"\nabla_y L = 2 (y - Xw) \in \mathbb{R}^{n}.", "2", "4"),
    (ridge, r"\pdv{L}{y} \overset{(1)}{=} 2 (y - Xw)", "2", "4"),
    (ridge, r"\frac{\delta L}{\delta y} = 2 y \quad \text{(from the label)} - 2 X w", "2 X", "X"),
    (ridge, grad("w_j") + r"= 2\sum_i (w^T X^{(i)} - y^{(i)}) X^{(i)}_j + \lambda w_j", "- y", "+ y"),
    (traced, grad("S") + r" = S^{-\top}", "-", ""),
]
# fmt: on


@pytest.mark.parametrize(("model", "tex", "old", "new"), EQUATIONS, ids=lambda each: str(each)[:24])
def test_right_as_written_and_wrong_with_a_slip(model, tex, old, new):
    assert [each.status for each in found(model, tex)] == ["right"], found(model, tex)
    head, sign, tail = tex.partition("=")
    assert [each.status for each in found(model, head + (sign + tail).replace(old, new, 1))] == ["wrong"]


@pytest.mark.parametrize(
    ("model", "tex", "words"),
    [
        ("gru", r"z_t = \sigma(x_t U + h_{t-1} W_{hz} + b_z)", "no symbol U"),
        ("gru", r"z_t = \sigma(x_t W_{xz} + (h_{t-1} W_{hz} + b_z)", "brackets"),
        ("gru", r"z = \sigma(x W_{xz})", "no step"),
        ("gru", r"q = u + v", "no symbol q"),
        ("gru", r"z_t = 0", "setting a value"),
        ("gru", r"h_t = h_{t-1} \quad \text{when } z_t = 1", "condition"),
        ("gru", r"h_t = h_t", "both sides"),
        (ridge, r"w = (X^T X + \lambda I)^{-1} X^T y", "setting the input"),
        (ridge, r"\frac{\partial^2 L}{\partial w^2} = 2 X^T X", "second derivative"),
        (ridge, r"\frac{\partial (w^T w)}{\partial w} = 2 w", "not the model's result"),
        ("rnn_linear", r"\nabla_{h_\tau} L = W_{qh}^T \nabla_{o_\tau} L", "last step"),
        (ridge, r"L = (Xw)_{}", "empty"),
        (ridge, r"\mathrm{diag}(X) = w", "left side"),
        (ridge, r"L = \int w", "cannot read"),
        (squares, grad("A") + r" = B \cdot X", "ambiguous"),
        (ridge, r"\nabla_\lambda L = 1/2 \|w\|^2", "ambiguous"),
    ],
    ids=lambda each: str(each)[:24],
)
def test_what_is_not_judged_says_why(model, tex, words):
    (finding,) = found(model, tex)
    assert finding.status == "not judged" and words in finding.reason


def test_a_missing_product_sign_and_a_stray_index_are_pointed_out():
    (product,) = found("lstm", r"H_t = O_t \tanh(C_t)")
    assert product.status == "wrong" and "⊙ is missing" in product.diagnosis.text
    assert product.correction == "h[t] = o[t] * tanh(c[t])"
    (index,) = found("gru", r"Z_t = \sigma(X_k W_{xz} + H_{t-1} W_{hz} + b_z)")
    assert index.status == "wrong" and "X_k" in index.diagnosis.text


def test_a_chain_is_judged_as_far_as_it_can_be_read():
    assert [each.status for each in found(ridge, r"\nabla_\lambda L = Q^2 = \frac12 w^T w")] == [
        "right",
        "not judged",
    ]


def test_names_map_symbols_either_way_round():
    tex = r"s_t = \varphi(x_t U + s_{t-1} W^{rec} + b_h)"
    names = {"s": "h", "W_xh": "U", "W^{rec}": "W_hh"}
    assert found("rnn", tex, names={**names, r"\varphi": "tanh"})[0].status == "right"
    assert found("rnn", tex, names={**names, "phi": "sigmoid"})[0].status == "wrong"
    with pytest.raises(sg.Error, match="did you mean W_hh"):
        found("rnn", tex, names={"V": "W_hhh"})


def test_letter_case_may_differ_only_where_one_name_fits():
    model = sg.formula("sum(W_a * w_a * x)", W_a="n", w_a="n", x="n")
    assert found(model, grad("X") + r"= W_a \odot w_a")[0].status == "right"
    assert "could be" in found(model, grad("x") + r"= W_A \odot w_a")[0].reason


@pytest.mark.parametrize(("by", "status"), [("h_{t-1}", "wrong"), ("h_{t-2}", "wrong"), ("h_{t+1}", "right")])
def test_a_derivative_is_zero_only_if_no_path_leads_to_it(by, status):
    assert found("rnn", rf"\frac{{\partial h_t}}{{\partial {by}}} = 0")[0].status == status
