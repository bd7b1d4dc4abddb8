"""sg.check(claims=...)."""

import json

import pytest

import showgrad as sg
from showgrad import cli

C = sg.catalog
ridge = sg.formula("sum((X @ w - y)**2) + lam / 2 * sum(w**2)", X="n d", w="d", y="n", lam="")
RIGHT = "dw = 2 * X.T @ (X @ w - y) + lam * w"
BPTT = """dW_qh = sum_t(outer(dout[t], h[t]))
dh[T] = W_qh.T @ dout[T]
dh[t] = W_hh.T @ dh[t+1] + W_qh.T @ dout[t]
dW_hh = sum_t(outer(dh[t], h[t-1]))"""


@sg.model(x="T D", h="H", W_hx="H D", W_hh="H H", W_qh="Q H")
def rnn_tanh(x, h, W_hx, W_hh, W_qh):
    os = []
    for x_t in x:
        h = sg.tanh(W_hx @ x_t + W_hh @ h)
        os.append(W_qh @ h)
    return sg.stack(os)


@sg.model(x="B T D", W="D D")
def batch_first(x, W):
    h, hs = sg.zeros((x.shape[0], x.shape[2])), []
    for t in range(x.shape[1]):
        h = sg.tanh(h @ W + x[:, t])
        hs.append(h)
    return sg.stack(hs, 1), h


@sg.model(x="T H", h="H", w="H")
def backwards(x, h, w):
    for x_t in reversed(x):
        h = w * h
        h = h + x_t
    return sg.sum(h**2)


def statuses(model, *lines):
    return [each.status for each in sg.check(model, claims="\n".join(lines)).findings]


def test_lines_are_numbered_as_in_the_file():
    text = f"# ridge\n\n{RIGHT}  # right\ndy = 2 * (X @ w\n   - y)\ndlam = sum(w**2) \\\n / 2\ndX = foo(w)"
    result = sg.check(ridge, claims=text)
    assert [(each.line, each.status) for each in result.findings] == [
        (3, "right"), (4, "wrong"), (6, "right"), (8, "not judged")
    ]  # fmt: skip
    assert (result.ok, result.wrong, result.unchecked) == (False, [4], ["X"])


def test_nothing_judged_is_not_ok():
    for text in ("", "dW = w", "a title", "dw = 2 *", "dw += w", "r = X @ w"):
        assert not sg.check(ridge, claims=text).ok


def test_the_linear_recurrence_fails_for_tanh_with_the_factor_named():
    assert sg.check(C["rnn_linear"], claims=BPTT).ok
    result = sg.check(rnn_tanh, claims=BPTT)
    assert result.wrong == [3, 4]
    assert all("1 - h[t] ** 2" in each.diagnosis.text for each in result.findings[2:])


@pytest.mark.parametrize(
    ("model", "left"),
    [
        *((C["gru"], each) for each in ("dh[t]", "dh[T]", "dh[0]", "dx[t]", "dx", "dW_hh", "db_r", "h[t]")),
        *((C[name], "dx") for name in ("layer_norm", "batch_norm", "gelu", "dropout", "elu")),
        *((C["attention"], each) for each in ("dQ", "dK", "dS")),
        *((C["rnn_language_model"], each) for each in ("dW_xh", "do[t]")),
        (batch_first, "dx[t]"),
        (batch_first, "dh[t]"),
    ],
)
def test_the_correction_of_a_wrong_line_is_right(model, left):
    correction = sg.check(model, claims=f"{left} = 0").findings[0].correction
    assert set(statuses(model, *correction.split(", and "))) == {"right"}


def test_intermediates_have_the_gradients_of_the_model_as_written():
    assert statuses(C["softmax_cross_entropy"], "dp = -y / p / N", "dp = 0", "p = softmax(z)", "L = 0") == [
        "right", "wrong", "right", "wrong"
    ]  # fmt: skip


def test_shapes_must_match_without_broadcasting():
    assert statuses(sg.formula("sum(x)", x="n"), "dx = 1", "dx = ones(n)", "dx = ones((1, n))") == [
        "wrong", "right", "wrong"
    ]  # fmt: skip


def test_the_last_step_is_judged_unless_it_has_a_line():
    general = "dh[t] = dout1[t] + (dh[t+1] * (1 - h[t+1]**2)) @ W.T"
    assert statuses(batch_first, general) == ["wrong"]
    assert statuses(batch_first, general, "dh[T] = dout1[T] + dout2") == ["right", "right"]
    assert statuses(batch_first, general + " for t < T", "dh[0] = dx[:, 0] @ W.T") == ["right", "right"]


def test_a_term_beyond_the_last_step_is_zero_even_if_it_divides():
    line = "dc[t] = dh[t] * o[t] / cosh(c[t])**2 + dc[t+1] * f[t+1]**2 / f[t+1]"
    assert statuses(C["lstm"], line, "dh[t-1] = dh[t]") == ["right", "wrong"]


def test_steps_count_from_one():
    assert "count from 1" in sg.check(C["rnn"], claims="dx[0] = dh[0] @ W_xh.T").findings[0].reason


def test_versions_of_a_name_and_a_loop_that_runs_backwards():
    with pytest.raises(sg.Error, match="dh_v1 or dh_v2"):
        sg.check(backwards, claims="dh[t] = dx[t]")
    lines = ("dh_v2[t] = w * dh_v1[t-1]", "dh_v2[1] = 2 * h_v2[1]", "dw = sum_t(dh_v1[t] * h_v2[t+1])")
    assert statuses(backwards, *lines) == ["right"] * 3


def test_a_defined_value_that_the_model_has_gets_its_gradient():
    lines = ("a = x @ W_xh + b_h", "da = dh * (a > 0)", "dW_xh = x.T @ da", "dx = da @ W_xh.T * 2")
    assert statuses(C["mlp"], *lines) == ["not judged", "right", "right", "wrong"]


def test_entries_sums_identities_and_library_names():
    lines = (
        "dX[i, j] = 2 * (sum_k(X[i, k] * w[k]) - y[i]) * w[j]",
        "dw = (2 * Xᵀ @ X + lam * I) @ w − 2 * np.dot(y, X)",
        "dlam = w @ w / 2 = 0.5 * torch.sum(w², dim=0)",
        "dlam = w @ w / 2 = w @ w",
    )
    assert statuses(ridge, *lines) == ["right", "right", "right", "wrong"]


def test_rounding_cannot_make_a_claim_right():
    assert statuses(ridge, "dw = tanh(1e18 + w) * (1e18 + w) - 1e18") != ["right"]


def test_a_gradient_that_cancels_to_zero():
    model = sg.formula("softmax(z + c)", z="n", c="")
    assert statuses(model, "dc = 0", "dc = sum(dz)", "dc = 1e-6 * dout[0]") == ["right", "right", "wrong"]


@pytest.mark.parametrize(
    "text",
    [
        "dw = dw",
        "dw = 2 * dw - dw",
        "g = dw\ndw = g",
        "g = w\ng = 2 * w\ndw = g",
        "dw = __import__('os').getcwd()",
        "dw = w.__class__",
        "dw = [each for each in w]",
        "dw = 9**9**9**9 * w",
        "dw = w * sum(ones(10**9))",
        "dw = sum_i(sum_j(w * i * j, 1, 10**3), 1, 10**3)",
        "dw = " + "-(" * 190 + "w" + ")" * 190,
        "dw = w" + " + w" * 9000,
        "dw = w\n" * 3000,
        "dw = w;" * 6000,
        "dw = " + "(" * 400_000,
    ],
    ids=lambda text: text[:30],
)
def test_refusals(text):
    with pytest.raises(sg.Error):
        sg.check(ridge, claims=text)


def test_claims_reach_no_file_or_module(tmp_path):
    path = tmp_path / "made"
    lines = (
        f"dw = open({str(path)!r}, 'w')",
        f"dw = np.save({str(path)!r}, w)",
        f"dw = w.tofile({str(path)!r})",
    )
    assert statuses(ridge, *lines) == ["not judged"] * 3 and not list(tmp_path.iterdir())


def test_a_clash_with_the_models_own_names_is_refused():
    with pytest.raises(sg.Error, match="model's own names"):
        sg.check(sg.formula("sum(x * dx)", x="n", dx="n"), claims="dx = x")


def test_display_escapes_the_users_text():
    shown = sg.check(ridge, claims="dw = <b>w</b>\ndw = w")._repr_html_()
    assert "<table>" in shown and "<b>" not in shown and "1 wrong" in shown


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        cli.main(["check", *map(str, arguments)])
    return stop.value.code, *capsys.readouterr()


def test_the_command(tmp_path, capsys):
    claims, code = tmp_path / "bptt.txt", tmp_path / "mine.py"
    claims.write_bytes(BPTT.replace("\n", "\r\n").encode("utf-8-sig"))
    assert run(capsys, "rnn_linear", claims)[0] == 0
    claims.write_text(BPTT.replace("h[t-1]", "h[t]"))
    status, out, _ = run(capsys, "rnn_linear", claims, "--json")
    assert (status, json.loads(out)["wrong"], json.loads(out)["version"]) == (1, [4], 1)
    claims.write_bytes(BPTT.encode("utf-16"))
    assert run(capsys, "rnn_linear", claims)[::2] == (
        2,
        f"showgrad: {claims} is not UTF-8 text; save it with that encoding\n",
    )
    code.write_text("def backward(dy, x):\n    print(x)\n    return {'x': dy * (x > 0)}")
    assert json.loads(run(capsys, "relu", code, "--json")[1])["ok"]
    assert [run(capsys, *each)[0] for each in (("tanh", f"{code}:backward"), ("relu", f"{code}:back"))] == [
        1,
        2,
    ]
    assert run(capsys, "relu", tmp_path / "absent.txt")[0] == 2


@pytest.mark.parametrize(
    "typed",
    [
        "- dw = {}",
        "2) dw = {}",
        "dw = {}    (3)",
        "dw = {}\n-----",
        "dL/dw = {}",
        "∂L/∂w := {}",
        "grad_w = {}",
        "dL_dw = {}",
        "dlam = w @ w / 2; dw = {}",
        "dw = {}, dlam = w @ w / 2",
        "dw = lam * w\ndw += {} - lam * w",
        "dw = 2 * ({})\ndw /= 2",
        "dw = {} + 1.0 * (w > 0)\ndw[w > 0] -= 1",
        "dw = ({}) * (w <= w).astype(float)",
    ],
)
def test_lines_as_people_type_them(typed):
    right = "2 * X^T @ (X @ w − y) + lam * w"
    assert statuses(ridge, typed.format(right)) == ["right"]
    assert statuses(ridge, typed.format(right.replace("2", "3"))) == ["wrong"]


@pytest.mark.parametrize(
    ("steps", "status"),
    [("T-1, ..., 1", "right"), ("1, 2, …, T - 1", "right"), ("T, ..., 1", "wrong"), ("T", "wrong")],
)
def test_a_range_of_steps(steps, status):
    line = f"dh[t] = dout1[t] + (dh[t+1] * (1 - h[t+1]**2)) @ W.T for t = {steps}"
    assert statuses(batch_first, line) == [status]


@pytest.mark.parametrize("text", ["dy/dw = -X", "dw = dL/dy * dy/dw", "dw = w\ndw[0] -= 1"])
def test_what_is_no_claim_is_not_called_wrong(text):
    result = sg.check(ridge, claims=text)
    assert (result.wrong, result.unjudged) == ([], [1])


def test_lines_that_were_not_judged_are_listed_apart_from_titles_and_definitions():
    result = sg.check(ridge, claims="Ridge\nr = X @ w - y\ndy = -2 * r\ndw = X.T @ rr")
    assert result.unjudged == [4] and "perhaps wrong: line 4" in str(result)


def test_a_misspelt_path_and_huge_sizes_are_refused():
    with pytest.raises(sg.Error, match="cannot read absent"):
        sg.check(ridge, claims="absent.txt")
    with pytest.raises(sg.Error, match="limited to"):
        sg.check(ridge, claims=RIGHT, sizes={"n": 2 * 10**7})


def test_a_wrong_claim_that_the_smallest_sizes_cannot_hold():
    assert statuses(C["softmax_cross_entropy"], "p[1] = prod_t(dz[t])") == ["wrong"]


def test_a_definition_that_cannot_be_evaluated():
    assert statuses(C["rnn"], "g[t] = h[t] + b_h[T + 9]", "dx[t] = 0") == ["not judged", "wrong"]


def test_an_update_does_not_reach_back_past_a_use():
    result = sg.check(ridge, claims="r = X @ w - y\ndy = -2 * r\nr *= 2")
    assert (result.wrong, result.unjudged) == ([], [3])


@sg.model(x="T H", h="H", W="H H")
def leaky(x, h, W):
    hs = []
    for x_t in x:
        z = sg.sigmoid(x_t + h @ W)
        h = z * h
        hs.append(h)
    return sg.stack(hs)


@pytest.mark.parametrize(
    ("carry", "words"),
    [
        ("da_z[t+1] @ W.T", "the term dh[t + 1] * z[t + 1] is missing"),
        ("da_z[t+1] @ W.T + dh[t+1]", "the factor z[t + 1] is missing"),
        ("da_z[t+1] @ W.T + dh[t+1] * z[t]", "z[t] is used where z[t + 1] belongs"),
        ("da_z[t+1] @ W + dh[t+1] * z[t+1]", "in da_z[t + 1] @ W"),
    ],
)
def test_a_slip_in_a_carry_is_named_at_the_next_step(carry, words):
    (finding,) = sg.check(leaky, claims=f"dh[t] = dout[t] + {carry}").findings
    assert words in finding.diagnosis.text
