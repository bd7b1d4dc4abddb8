"""sg.check(backward=...)."""

import json

import numpy as np
import pytest
import torch

import showgrad as sg

layer = sg.formula("tanh(x @ W + b)", x="B D", W="D H", b="H")


def right(dy, x, W, b):
    da = dy * (1 - np.tanh(x @ W + b) ** 2)
    return {"x": da @ W.T, "W": x.T @ da, "b": da.sum(0)}


def changed(name, change, base=right):
    def backward(dy, **inputs):
        grads = base(dy, **inputs)
        return {**grads, name: change(grads[name])}

    return backward


def in_float32(dy, x, W, b):
    return right(*(each.astype(np.float32) for each in (dy, x, W, b)))


@sg.model(x="T H", h="H", w="H")
def decay(x, h, w):
    for x_t in x:
        h = 0.01 * sg.tanh(w) * h + x_t
    return h


def through_time(dy, x, h, w, reach=1000):
    k, states = 0.01 * np.tanh(w), [h]
    for x_t in x:
        states.append(k * states[-1] + x_t)
    dx = np.stack([dy * k**n * (n < reach) for n in range(len(x))][::-1])
    return {"x": dx, "h": dx[0] * k, "w": (dx * states[:-1]).sum(0) * 0.01 / np.cosh(w) ** 2}


@pytest.mark.parametrize("seed", range(3))
def test_one_part_in_a_million_is_caught(seed):
    assert sg.check(layer, backward=right, seed=seed).ok
    assert sg.check(layer, backward=changed("W", lambda g: g * (1 + 1e-6)), seed=seed).wrong == ["W"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda g: None, "missing"),
        (lambda g: g[None], "shape"),
        (lambda g: g * np.nan, "not finite"),
        (lambda g: g + 0j, "real numbers"),
        (lambda g: "g", "real numbers"),
    ],
)
def test_unusable_gradients_are_named(change, words):
    result = sg.check(layer, backward=changed("b", change))
    assert result.wrong == ["b"] and words in result.findings[2].reason
    assert json.loads(result.to_json())["wrong"] == ["b"]


def test_wrt_limits_what_must_be_there():
    assert sg.check(layer, backward=changed("x", lambda g: None), wrt=["W", "b"]).ok


def test_float32_code_is_judged_by_its_own_rounding():
    def strict(dy, x, W, b):
        assert x.dtype == np.float32
        return right(dy, x, W, b)

    def widened(dy, **inputs):
        return {name: each.astype(np.float64) for name, each in in_float32(dy, **inputs).items()}

    for backward in (in_float32, strict, widened):
        result = sg.check(layer, backward=backward)
        assert result.ok and result.dtype == "float32"
        assert sg.check(layer, backward=changed("W", lambda g: g * np.float32(1.001), backward)).wrong == [
            "W"
        ]


def test_one_float32_gradient_does_not_loosen_the_others():
    narrow = changed("b", lambda g: g.astype(np.float32))
    assert sg.check(layer, backward=changed("W", lambda g: g * (1 + 1e-6), narrow)).wrong == ["W"]


def test_an_exception_is_reported_with_the_shapes():
    result = sg.check(layer, backward=lambda dy, x, W, b: {"x": 1 / 0}, sizes={"B": 2, "D": 3, "H": 5})
    assert result.wrong == ["x", "W", "b"]
    assert "ZeroDivisionError at test_code.py" in str(result) and "x (2, 3), W (3, 5), b (5,)" in str(result)


def test_a_transpose_that_raises_is_still_located():
    def backward(dy, x, W, b):
        da = dy * (1 - np.tanh(x @ W + b) ** 2)
        return {"x": da @ W, "W": x.T @ da, "b": da.sum(0)}

    result = sg.check(layer, backward=backward)
    assert result.wrong == ["x"] and result.findings[0].diagnosis.kind == "transpose"


def test_code_may_write_to_its_arguments():
    def backward(dy, x, W, b):
        grads = right(dy, x, W, b)
        x[:], dy[:] = 0, 0
        return grads

    assert sg.check(layer, backward=backward).ok


def test_tiny_gradients_count_and_the_shortest_length_is_exact():
    assert sg.check(decay, backward=through_time).ok
    result = sg.check(decay, backward=lambda dy, **inputs: through_time(dy, **inputs, reach=12))
    assert [(each.subject, each.shortest_T) for each in result.findings[:2]] == [("x", 13), ("h", 13)]


def test_a_rare_branch_is_visited():
    model = sg.formula("where(x > 50, 2 * x, x)", x="n")
    assert sg.check(model, backward=lambda dy, x: {"x": dy}).wrong == ["x"]
    assert sg.check(model, backward=lambda dy, x: {"x": dy * (1 + (x > 50))}).ok


def test_a_branch_that_is_never_visited_is_no_pass():
    result = sg.check(
        sg.formula("where(abs(x - 3.14159) < 1e-9, 2 * x, x)", x="n"), backward=lambda dy, x: {"x": dy}
    )
    assert not result.ok and not result.wrong and "never" in result.findings[0].reason


def test_tuples_masks_indices_and_constants():
    @sg.model(E="V H", tokens="N: index V", mask="N H: mask")
    def lookup(E, tokens, mask, scale=3.0):
        return scale * E[tokens] * mask, sg.sum(E)

    def backward(dy, E, tokens, mask, scale, add=np.add.at):
        dE, rows = np.full_like(E, dy[1]), scale * dy[0]
        rows[~mask] = 0
        add(dE, tokens, rows)
        return {"E": dE}

    def overwriting(dy, E, tokens, mask):
        return backward(dy, E, tokens, mask, 3.0, lambda a, i, rows: a.__setitem__(i, a[i] + rows))

    assert sg.check(lookup, backward=backward).ok
    assert sg.check(lookup, backward=overwriting).wrong == ["E"]


def autograd_function(finish=lambda *grads: grads, activation=torch.tanh):
    class Layer(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, W, b):
            ctx.save_for_backward(x, W, torch.tanh(x @ W + b))
            return activation(x @ W + b)

        @staticmethod
        def backward(ctx, dy):
            x, W, y = ctx.saved_tensors
            da = dy * (1 - y**2)
            return finish(da @ W.T, x.T @ da, da)

    return Layer


def test_autograd_functions():
    assert sg.check(layer, backward=autograd_function()).ok
    assert sg.check(layer, backward=autograd_function().apply, dtype=torch.float32).ok
    assert sg.check(layer, backward=autograd_function(lambda x, W, b: (None, W.T, b))).wrong == ["x", "W"]
    assert sg.check(layer, backward=autograd_function(activation=torch.sin)).wrong == ["forward result y"]


def test_the_counterexample_can_be_repeated():
    wrong = changed("W", lambda g: 2 * g)
    example = sg.check(layer, backward=wrong).findings[1].counterexample
    arrays = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in example.inputs.values()]
    torch.tanh(arrays[0] @ arrays[1] + arrays[2]).backward(torch.tensor(example.incoming["dout"]).double())
    assert example.element == "dW[0, 0]" and set(example.sizes.values()) == {1}
    assert (example.expected, example.got / 2) == pytest.approx([arrays[1].grad.item()] * 2, rel=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"backward": 3},
        {"backward": right, "claims": "db = 0"},
        {"backward": right, "dtype": "int8"},
        {"backward": right, "seed": -1},
        {"claims": 3},
        {"backward": right, "sizes": {"Z": 1}},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(sg.Error):
        sg.check(layer, **options)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("low", "high"), [(0, 6), (-10, 10), (-0.01, 0.01)])
def test_a_misplaced_threshold_is_found_and_not_explained_away(low, high, seed):
    def passing(end):
        return lambda dy, x: {"x": dy * ((x > low) & (x < end))}

    clip = sg.formula(f"clip(x, {low}, {high})", x="n")
    assert sg.check(clip, backward=passing(high), seed=seed).ok
    for end in (0.7 * high, 1.3 * high):
        (finding,) = sg.check(clip, backward=passing(end), seed=seed).findings
        assert finding.status == "wrong" and finding.diagnosis is None


def test_a_small_factor_in_float32_is_named():
    result = sg.check(layer, backward=changed("x", lambda dx: dx * np.float32(1.0001), in_float32))
    assert result.findings[0].diagnosis.kind == "factor"


def test_other_parameters_are_bad_input_and_not_a_wrong_gradient():
    with pytest.raises(sg.Error, match=r"\(dy, x, W, b\)"):
        sg.check(layer, backward=lambda dout, cache: {})


def test_code_that_exits_has_not_passed():
    def backward(dy, x, W, b):
        raise SystemExit(0)

    assert sg.check(layer, backward=backward).wrong == ["x", "W", "b"]


def test_a_surplus_gradient_fails_as_it_does_under_autograd():
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 2 * x

        @staticmethod
        def backward(ctx, dy):
            return 2 * dy, dy

    assert "2 gradients for 1" in str(sg.check(sg.formula("2 * x", x="n"), backward=Twice))


def test_a_gradient_that_is_clipped_far_out():
    assert sg.check(layer, backward=changed("W", lambda dW: np.clip(dW, -1e3, 1e3))).wrong == ["W"]
