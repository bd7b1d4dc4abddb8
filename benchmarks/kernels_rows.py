"""The rows of the kernel benchmark: what is computed, at which sizes, and the speed-up that is aimed at."""

from dataclasses import dataclass, field

import numpy as np

PACKING = {
    "lstm": {
        prefix: [name + gate for gate in "ifco"] for prefix, name in (("U", "W_x"), ("W", "W_h"), ("b", "b_"))
    },
    "gru": {"U": ["W_xr", "W_xz", "W_xh"], "W": ["W_hr", "W_hz"], "b": ["b_r", "b_z", "b_h"]},
    "minimal_gated": {"U": ["U_f", "U_n"], "b": ["b_f", "b_n"]},
}
"""showgrad gets these models with separate weights for each gate. Peers get them packed, at no charge."""

GATES = {
    "lstm": 4,
    "gru": 3,
    "peephole_lstm": 4,
    "layer_norm_lstm": 4,
    "minimal_gated": 2,
    "multiplicative": 2,
}


@dataclass(frozen=True)
class Row:
    model: str
    sizes: dict = field(default_factory=dict)
    target: float = 2.0
    dtype: str = "float32"

    @property
    def name(self):
        sizes = (", " if self.model in GATES else " × ").join(map(str, self.sizes.values()))
        return f"{self.model} {sizes}" + " float64" * (self.dtype == "float64")

    @property
    def operations(self):
        """A recurrence's floating-point operations in products: one forward, and two backward for each."""
        if self.model not in GATES:
            return None
        steps, rows, inputs, width = self.sizes.values()
        return 6 * steps * rows * (inputs + width) * GATES[self.model] * width

    def packed(self, arrays):
        """Inputs or gradients in the peers' form."""
        arrays = dict(arrays)
        for name, parts in PACKING.get(self.model, {}).items():
            arrays[name] = np.concatenate([arrays.pop(part) for part in parts], -1)
        return arrays


def _cell(model, sizes, target=2.0, dtype="float32"):
    return Row(model, dict(zip("TBDH", sizes, strict=True)), target, dtype)


_ONE, _SMALL, _MEDIUM = (50, 1, 16, 32), (35, 32, 64, 64), (100, 32, 128, 128)
_CUSTOM = ("gru", "peephole_lstm", "layer_norm_lstm", "minimal_gated", "multiplicative")

ROWS = [
    *(_cell(model, _ONE, 4) for model in ("lstm", "gru", "layer_norm_lstm", "minimal_gated")),
    *(_cell(model, sizes) for model in _CUSTOM for sizes in (_SMALL, _MEDIUM)),
    *(_cell("gru", (35, rows, width, width)) for rows, width in ((32, 48), (32, 50), (32, 72), (33, 100))),
    _cell("lstm", _SMALL, 1.8),
    _cell("lstm", _MEDIUM, 1.3),
    _cell("lstm", (100, 64, 256, 512), 1.05),
    _cell("lstm", _SMALL, dtype="float64"),
    _cell("gru", _MEDIUM, dtype="float64"),
    Row("cross_entropy", {"N": 256, "C": 10}, 4),
    Row("cross_entropy", {"N": 4096, "C": 1000}),
    Row("cross_entropy", {"N": 512, "C": 32000}),
    *(
        Row(model, {"...": count}, target)
        for model in ("tanh", "silu", "gelu")
        for count, target in ((4096, 4), (4_000_000, 2))
    ),
    Row("layer_norm", {"N": 32, "D": 128}, 4),
    Row("layer_norm", {"N": 4096, "D": 1024}),
    Row("mlp", {"N": 256, "D": 784, "H": 256, "C": 10}, 1),
    Row("attention", {"N": 32, "T": 128, "D": 64}, 1),
    Row("lenet", {"N": 64}, 1),
]


def model_of(row):
    import kernels_models

    import showgrad as sg

    own = getattr(kernels_models, row.model, None)
    return own if isinstance(own, type(sg.catalog["lstm"])) else sg.catalog[row.model]


def problem(row):
    """Inputs and an incoming gradient, and the result and gradients that autograd gives in float64."""
    from showgrad.numeric.oracle import Oracle
    from showgrad.numeric.verification.sampling import draw_seeds, sample_inputs

    model, rng = model_of(row), np.random.default_rng(0)
    drawn = sample_inputs(model, row.sizes, rng)
    inputs = {
        name: each.astype(row.dtype) if each.dtype.kind == "f" else each for name, each in drawn.items()
    }
    (seed,) = draw_seeds(
        model, model.signature.bind({name: each.shape for name, each in inputs.items()}), rng
    )
    seed = seed.astype(row.dtype)
    (result,), gradients = Oracle(model)(
        inputs, [seed], [name for name, a in model.specs.items() if a.differentiable]
    )
    return inputs, seed, result, gradients
