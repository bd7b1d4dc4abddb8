"""Forward mode, Hessian-vector products, Jacobians and Hessians, against torch.func."""

import numpy as np
import pytest
import sympy
import torch

import showgrad as sg
from showgrad import reports
from showgrad.derive.derived import Derived
from showgrad.derive.nodes import Var
from showgrad.derive.program import Equation, Program
from showgrad.numeric.kernel import BACKENDS, Kernel
from showgrad.numeric.oracle import torch_function_of
from showgrad.numeric.verification.sampling import sample_inputs
from showgrad.numeric.verification.sizing import fitted

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

RIDGE = sg.formula("sum((X @ w - y)**2) + lam / 2 * sum(w**2)", X="n d", w="d", y="n", lam="")
LOGISTIC = sg.formula(
    "-sum(y * log(sigmoid(X @ w)) + (1 - y) * log(1 - sigmoid(X @ w)))", X="n d", w="d", y="n"
)
CROSS_ENTROPY = sg.formula("-sum(y * log(softmax(z)))", z="C", y="C: simplex")


def point(model):
    rng = np.random.default_rng(0)
    wanted = dict(zip(model.signature.size_names, [3, 4, 2, 5, 3, 4, 2, 3], strict=False))
    return sample_inputs(model, fitted(model, wanted, {}), rng), rng


def function_of(model, inputs, names):
    function, tensors = torch_function_of(model), {name: torch.tensor(x) for name, x in inputs.items()}
    function(**tensors)
    return lambda *moved: function(**tensors | dict(zip(names, moved, strict=True))), [
        tensors[n] for n in names
    ]


def assert_close(actual, expected):
    expected = expected.detach().numpy()
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-11 * max(1, np.abs(expected).max()))


def check_directions(model, backend):
    inputs, rng = point(model)
    kernel = sg.kernel(model, backend=backend)
    names = kernel.derivation.wrt
    tangents = {name: rng.normal(size=inputs[name].shape) for name in names}
    function, at = function_of(model, inputs, names)
    moves = tuple(torch.tensor(each) for each in tangents.values())
    y, expected = torch.func.jvp(function, tuple(at), moves)
    assert_close(kernel.jvp(tangents, **inputs), expected)

    dy = rng.normal(size=y.shape) if y.ndim else np.array(1.0)
    gradient = torch.func.grad(lambda *x: (function(*x) * torch.tensor(dy)).sum(), tuple(range(len(names))))
    products = kernel.hvp(tangents, *[dy][: y.ndim], **inputs)
    for name, expected in zip(names, torch.func.vjp(gradient, *at)[1](moves), strict=True):
        assert_close(products[name], expected)


@pytest.mark.parametrize("name", sg.catalog)
def test_jvp_and_hvp_of_the_catalog(name):
    check_directions(sg.catalog[name], "numpy")


@pytest.mark.parametrize("backend", BACKENDS[1:])
def test_jvp_and_hvp_of_a_recurrence_on_other_back_ends(backend):
    check_directions(sg.catalog["gru"], backend)


def test_a_gradient_of_zero_still_has_a_derivative():
    kernel = sg.kernel(
        sg.formula("sum(where(x > 0, sqrt(x) - 2, 0)**2 + y * log(x * x))", x="n", y="n"), "numpy"
    )
    products = kernel.hvp({"x": [1.0], "y": [1.0]}, x=[4.0], y=[0.0])
    np.testing.assert_allclose([products["x"], products["y"]], [[1 / 8 + 1 / 2], [1 / 2]])


def evaluated(model, form, inputs):
    result = Var(form.value.shape, None, (), "closed")
    program = Program(model.program.inputs, (Equation(result, form.value),), (result,))
    return Kernel(Derived(model, "form", program), "numpy")(**inputs)[0]


SCALARS = [
    (RIDGE, "w", "w"),
    (RIDGE, "X", "w"),
    (RIDGE, "lam", "w"),
    (RIDGE, "X", "X"),
    (LOGISTIC, "w", "w"),
    (CROSS_ENTROPY, "z", "z"),
    (sg.catalog["softmax_cross_entropy"], "z", "z"),
    (sg.formula("x.T @ A @ x", x="n 1", A="n n"), "x", "x"),
    (sg.formula("logdet(X) + tr(X @ X)", X="n n: spd"), "X", "X"),
    (sg.formula("b @ solve(A + diag(x**2), b)", A="n n: spd", x="n", b="n"), "x", "b"),
    (sg.formula("norm(x) + var(x) + max(x)**2 + sum(x)**2", x="n"), "x", "x"),
    (sg.formula("sum(cumsum(x[1:])**3 * x[::-1][:-1]) + x[0]**3", x="n"), "x", "x"),
    (sg.formula("sum(tanh(concatenate([x, W[i, 0]]) * x[0]))", x="n", W="V 2", i="m: index V"), "W", "x"),
    (sg.formula("sum(tanh(reshape(X, (-1,)) * sum(X)))", X="n m"), "X", "X"),
    (sg.formula("sum(tanh(max_pool1d(conv1d(x, w), 2, 1)))", x="1 2 5", w="2 2 2"), "w", "x"),
    (sg.formula("cross_entropy(tanh(X @ W) @ V, y)", X="N D", W="D H", V="H C", y="N: index C"), "W", "W"),
]


def second_derivative(model, inputs, name, other):
    names = list(dict.fromkeys([name, other]))
    function, at = function_of(model, inputs, names)
    return torch.func.hessian(lambda *x: function(*x).sum(), tuple(range(len(at))))(*at)[0][-1]


@pytest.mark.parametrize(("model", "name", "other"), SCALARS)
def test_hessians(model, name, other):
    inputs, _ = point(model)
    expected = second_derivative(model, inputs, name, other)
    assert_close(sg.kernel(model, backend="numpy").hessian(name, other, **inputs), expected)
    assert_close(evaluated(model, sg.differentiate(model).hessian(name, other), inputs), expected)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "model", [LOGISTIC, sg.formula("sum(w**3)**2", w="... d")], ids=["structured", "columns"]
)
def test_a_hessian_by_name_on_every_back_end(model, backend):
    inputs, _ = point(model)
    blocks = sg.kernel(model, backend=backend, wrt=["w"]).hessian(**inputs)
    assert_close(blocks["w"], second_derivative(model, inputs, "w", "w"))


def test_a_recurrence_has_a_hessian_but_no_closed_form():
    model = sg.catalog["rnn_language_model"]
    inputs, _ = point(model)
    block = sg.kernel(model, backend="numpy").hessian("W_hh", **inputs)
    assert_close(block, second_derivative(model, inputs, "W_hh", "W_hh"))
    with pytest.raises(sg.Error, match="loop"):
        sg.differentiate(model).hessian("W_hh")


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("softmax(x)", "x"),
        ("tanh(W @ x)", "x"),
        ("tanh(W @ x)", "W"),
        ("normalize(W * x)", "W"),
        ("x * sum(W)", "W"),
    ],
)
def test_jacobians(text, name):
    model = sg.formula(text, x="n", W="m n")
    inputs, _ = point(model)
    function, at = function_of(model, inputs, [name])
    assert_close(
        evaluated(model, sg.differentiate(model).jacobian(name), inputs), torch.func.jacrev(function)(*at)
    )


@pytest.mark.parametrize(
    ("model", "name", "expected"),
    [
        (RIDGE, "w", "2 Xᵀ X + λ I"),
        (CROSS_ENTROPY, "z", "diag(softmax(z)) − softmax(z) softmax(z)ᵀ"),
        (LOGISTIC, "w", "Xᵀ diag(σ(X w) ⊙ (1 − σ(X w))) X"),
        (sg.formula("x @ A @ x", x="n", A="n n: symmetric"), "x", "2 A"),
    ],
)
def test_hessians_read_as_in_textbooks(model, name, expected):
    derivation = sg.differentiate(model)
    assert reports.printer_for(derivation).node(derivation.hessian(name).value).text == expected


def test_a_kernel_assumes_no_declared_property():
    A = np.array([[1.0, 2], [3, 4]])
    kernel = sg.kernel(sg.formula("x @ A @ x", x="n", A="n n: symmetric"), backend="numpy")
    np.testing.assert_allclose(kernel.hessian("x", x=[1.0, 1], A=A), A + A.T)


def test_misuse_is_named():
    kernel, x = sg.kernel(sg.catalog["tanh"], backend="numpy"), np.ones(3)
    for call, cause in [
        (lambda: kernel.jvp(x, x=x), "dictionary"),
        (lambda: kernel.jvp({"z": x}, x=x), "no input 'z'"),
        (lambda: kernel.jvp({"x": x[:2]}, x=x), "tangent_of_x has shape"),
        (lambda: kernel.hvp({"x": x}, x=x), "not a scalar"),
        (lambda: kernel.hessian(x=x), "scalar result"),
    ]:
        with pytest.raises(sg.Error, match=cause):
            call()


def test_a_sympy_expression_is_a_formula():
    x, rate = sympy.symbols("x lambda", real=True)
    pieces = sympy.Piecewise((sympy.atan(x), (x > 1) & (rate < 3)), (abs(x) ** 3, True))
    expr = (
        sympy.E * sympy.exp(-rate * x**2) / sympy.sqrt(2 * sympy.pi) + sympy.Max(x, rate / 3) + 0.1 * pieces
    )
    kernel = sg.kernel(sg.formula(expr), backend="numpy")
    for at in (-0.5, 1.5):
        value, gradients = kernel.value_and_grad(x=at, lambda_=2.0)
        expected = [each.subs({x: at, rate: 2}).evalf() for each in (expr, expr.diff(x), expr.diff(rate))]
        np.testing.assert_allclose([value, gradients["x"], gradients["lambda_"]], np.array(expected, float))
    assert sg.kernel(sg.formula(x**2, x="n"), backend="numpy")([1.0, 2]).tolist() == [1, 4]
