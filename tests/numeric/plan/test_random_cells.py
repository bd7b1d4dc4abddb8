"""Random cells with several gates, which the plan packs, against autograd."""

import os
import random
import runpy

import numpy as np
import pytest

import showgrad as sg
from showgrad.numeric.oracle import Oracle
from showgrad.numeric.verification.sampling import draw_seeds, sample_inputs

FUNCTIONS = ["sg.sigmoid({})"] * 4 + [
    "sg.tanh({})",
    "sg.tanh({}) * k",
    "sg.sigmoid(-{})",
    "sg.sigmoid({} + p)",
]
COMBINED = [
    "{} * {}",
    "(1 - {}) * {}",
    "{} - {} / 2",
    "{} * sg.tanh({})",
    "sg.mean({}, 1, keepdims=True) * {}",
]


def cell(rng):
    count, chunked = rng.randint(2, 4), rng.random() < 0.4
    shapes = {"x": "T B D", "h": "B H", "c": "B H", "k": "B 1", "p": "H"}
    gates, body = [f"g{number}" for number in range(count)], []
    if chunked:
        shapes |= {"U": f"D {count}*H", "W": f"H {count}*H"}
        body.append(f"{', '.join(gates)} = sg.split(x_t @ U + h @ W, {count}, 1)")
    for gate in rng.sample(gates, count):
        if not chunked:
            shapes |= {f"U{gate}": "D H", f"W{gate}": "H H", f"b{gate}": "H"}
            terms = [f"x_t @ U{gate}", f"{rng.choice('hhhc')} @ W{gate}", f"b{gate}"]
            body.append(f"{gate} = {' + '.join(terms[: rng.choice([1, 2, 3, 3])])}")
        body.append(f"{gate} = {rng.choice(FUNCTIONS).format(gate)}")
    for state in "ch":
        terms = [rng.choice(COMBINED).format(*rng.sample([*gates, "h", "c"], 2)) for _ in range(2)]
        body.append(f"{state} = {rng.choice([' + '.join(terms)] * 4 + gates)}")
    body.append(f"ys.append({rng.choice(['h', 'h', *gates])})")
    lines = [
        f"def cell({', '.join(shapes)}):",
        "    ys = []",
        f"    for x_t in {rng.choice(['x', 'reversed(x)'])}:",
    ]
    lines += [*(f"        {line}" for line in body), "    return sg.stack(ys), h, c"]
    return "\n".join(["import showgrad as sg", *lines]), shapes


@pytest.mark.parametrize("seed", range(int(os.environ.get("SHOWGRAD_CELLS", "8"))))
def test_a_random_cell_matches_autograd(seed, tmp_path):
    source, shapes = cell(random.Random(seed))
    (path := tmp_path / "cell.py").write_text(source)
    model, rng = sg.model(**shapes)(runpy.run_path(str(path))["cell"]), np.random.default_rng(seed)
    inputs = sample_inputs(model, {"T": 1 + seed % 4, "B": 2, "D": 3, "H": 5}, rng)
    seeds = draw_seeds(model, model.signature.bind({name: a.shape for name, a in inputs.items()}), rng)
    outputs, gradients = Oracle(model)(inputs, seeds, shapes)
    for backend in "numpy", "compiled":
        values, found = sg.kernel(model, backend).value_and_vjp(tuple(seeds), **inputs)
        for ours, theirs in zip([*values, *found.values()], [*outputs, *gradients.values()], strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-12, err_msg=f"{backend}\n{source}")
