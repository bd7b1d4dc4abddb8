import showgrad as sg
from showgrad.derive.nodes import Contract
from showgrad.numeric.plan.plan import plan
from showgrad.numeric.plan.values import Loop


def products(model, wrt=None, gradients=True):
    """How many products are inside each loop, and how many outside all."""
    units = plan(sg.differentiate(model, wrt), gradients).units
    inside = [sum(each.is_a(Contract) for each in unit.body) for unit in units if isinstance(unit, Loop)]
    return inside, sum(unit.is_a(Contract) for unit in units if not isinstance(unit, Loop))


def test_gates_are_packed_and_input_products_hoisted():
    assert products(sg.catalog["lstm"]) == ([1, 1], 4)
    assert products(sg.catalog["gru"]) == ([2, 2], 5)


def test_work_that_is_not_asked_for_is_dropped():
    assert products(sg.catalog["lstm"], gradients=False) == ([1], 1)
    assert products(sg.catalog["lstm"], wrt=["h"]) == ([1, 1], 1)


def test_a_repeated_function_is_computed_once():
    source = sg.kernel(sg.formula("sum(exp(x) * w + exp(x) * v)", x="n", w="n", v="n"), "numpy").source
    assert source.partition("def vjp")[2].count("np.exp(") == 1


def test_numpy_takes_one_sigmoid_for_an_lstms_three_gates():
    forward = sg.kernel(sg.catalog["lstm"], "numpy").source.partition("def vjp")[0]
    assert forward.count("sigmoid(") == 1


@sg.model(x="T B 2*H+3", h="B H", W="H 2*H+3", k="B 1", b="H", e="3")
def uneven(x, h, W, k, b, e):
    hs = []
    for x_t in x:
        a, n = x_t + h @ W, h.shape[1]
        first, second, third = (
            sg.sigmoid(k * a[:, :n] + b),
            sg.sigmoid(k * a[:, n : 2 * n] + b),
            sg.sigmoid(k * a[:, 2 * n :] + e),
        )
        h = second
        hs.append(first * sg.sum(third, 1, keepdims=True))
    return sg.stack(hs), h


def test_gates_of_uneven_widths_that_share_operands_and_are_the_state():
    kernel = sg.kernel(uneven, "numpy")
    assert kernel.source.partition("def vjp")[0].count("sigmoid(") == 1
    assert sg.verify(kernel, dtype="float64").ok
