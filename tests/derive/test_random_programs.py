"""Random well-shaped programs: every back end against autograd.

SHOWGRAD_PROGRAMS sets how many are tried, SHOWGRAD_PROGRAMS_SEED which.
"""

import linecache
import os

import numpy as np
import torch
from hypothesis import HealthCheck, assume, given, note, seed, settings
from hypothesis import strategies as st

import showgrad as sg
from showgrad.numeric.kernel import BACKENDS

COUNT = int(os.environ.get("SHOWGRAD_PROGRAMS", "25"))
AXES = ("T", "A", "B", "C")
UNARY = [
    "torch.tanh({})",
    "torch.sigmoid({})",
    "torch.sin({})",
    "torch.relu({} + 0.0123)",
    "torch.log(1 + torch.exp({}))",
    "(1 / (1 + torch.exp(-{})))",
    "torch.sqrt(1 + {}**2)",
    "torch.exp(-{}**2)",
    "(1 - {})",
    "(0.3 * {})",
    "torch.log(torch.sigmoid({}))",
    "{}.detach()",
    "F.gelu({})",
]
BINARY = [
    "({} + {})",
    "({} - {})",
    "({} * {})",
    "({} / (2 + torch.cos({})))",
    "torch.maximum({}, {} + 0.0321)",
    "torch.logaddexp({}, {})",
    "torch.where({0} > 0.0213, {1}, {0} * 0.5)",
]
ALONG = [
    "{x}.softmax({axis})",
    "{x}.log_softmax({axis})",
    "{x}.cumsum({axis})",
    "{x}.flip({axis})",
    "({x}.exp() / {x}.exp().sum({axis}, keepdim=True))",
    "({x} - {x}.mean({axis}, keepdim=True))",
    "torch.cat([{x}, {x}**2], {axis}).narrow({axis}, 1, {x}.shape[{axis}])",
    "({x} * {x}.narrow({axis}, 0, 1))",
]
REDUCED = [
    "{x}.sum({axis})",
    "{x}.mean({axis})",
    "{x}.logsumexp({axis})",
    "{x}.amax({axis})",
    "{x}.var({axis}, unbiased=False)",
    "{x}.exp().sum({axis}).log()",
]
shapes = st.lists(st.sampled_from(AXES), max_size=3).map(tuple)


class Writer:
    """Writes a function from the result's shape backwards, inventing inputs where it needs them."""

    def __init__(self, draw):
        self.draw, self.inputs, self.values, self.lines, self.count = draw, {}, {}, [], 0

    def pick(self, options):
        return self.draw(st.sampled_from(list(options)))

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def leaf(self, shape):
        known = [name for name, own in self.values.items() if own == shape]
        known = known * 3 + [name for name, own in self.inputs.items() if own == " ".join(shape)]
        if known and self.pick([True, True, True, False]):
            return self.pick(known)
        self.inputs[name := self.name("x")] = " ".join(shape)
        return name

    def broadcastable(self, shape):
        return tuple(self.pick([size, size, "1"]) for size in shape[self.draw(st.integers(0, len(shape))) :])

    def expression(self, shape, depth):
        kind = (
            self.pick(["leaf", "unary", "binary", "binary", "product", "along", "reduce", "other"])
            if depth
            else "leaf"
        )

        def inner(shape):
            return self.expression(shape, depth - 1)

        if kind == "unary":
            return self.pick(UNARY).format(inner(shape))
        if kind == "binary":
            return self.pick(BINARY).format(
                *self.draw(st.permutations([inner(shape), inner(self.broadcastable(shape))]))
            )
        if kind == "product":
            k = self.pick(AXES)
            if len(shape) < 3 and self.pick([True, False, False]):
                return f"({inner((*shape, k))} @ {inner((k,))})"
            if shape:
                return (
                    f"({inner((*shape[:-1], k))} @ {inner((*self.broadcastable(shape[:-2]), k, shape[-1]))})"
                )
        if kind == "along" and shape:
            return self.pick(ALONG).format(
                x=inner(shape), axis=self.draw(st.integers(-len(shape), len(shape) - 1))
            )
        if kind == "reduce" and len(shape) < 3:
            axis = self.draw(st.integers(0, len(shape)))
            return self.pick(REDUCED).format(
                x=inner((*shape[:axis], self.pick(AXES), *shape[axis:])), axis=axis
            )
        if kind == "other" and len(shape) > 1 and self.pick([True, False]):
            return f"{inner((*shape[:-2], shape[-1], shape[-2]))}.transpose(-1, -2)"
        if kind == "other" and shape:
            classes = self.pick(AXES)
            self.inputs[index := self.name("i")] = f"{shape[0]}: index {classes}"
            return f"{inner((classes, *shape[1:]))}[{index}]"
        return self.leaf(shape)

    def assign(self, indent, name, shape, text):
        self.lines.append(f"{'    ' * indent}{name} = {text}")
        self.values[name] = shape

    def loop(self):
        states = {self.name("h"): self.draw(shapes)[:2] for _ in range(self.draw(st.integers(1, 2)))}
        for name, shape in states.items():
            self.assign(1, name, shape, self.expression(shape, 1))
        row, rows, total, outputs = (
            self.pick(states.values()),
            self.name("r"),
            self.name("loss"),
            self.name("hs"),
        )
        sequence = self.expression(("T", *row), 1)
        self.lines += [
            f"    {outputs}, {total} = [], 0.0",
            f"    for {rows} in {self.pick(['{}', 'reversed({})']).format(sequence)}:",
        ]
        self.values[rows], kept = row, self.pick(states)
        steps = self.draw(st.permutations([*states, "append", "total", "local"]))
        for step in steps:
            if step == "append":
                self.lines.append(f"        {outputs}.append({kept})")
            elif step == "total":
                self.lines.append(f"        {total} = {total} + {self.expression(states[kept], 1)}.sum()")
            elif step == "local":
                self.assign(2, self.name("v"), row, self.expression(row, 2))
            else:
                self.assign(
                    2,
                    step,
                    states[step],
                    f"torch.tanh({self.expression(states[step], 2)} + {self.pick(states)}.mean())"
                    if self.pick([True, False, False])
                    else f"torch.tanh({self.expression(states[step], 2)} + 0.5 * {step})",
                )
        self.values[total] = ()
        order = self.pick(["", "[::-1]"])
        self.assign(1, self.name("s"), ("T", *states[kept]), f"torch.stack({outputs}{order})")


@st.composite
def programs(draw):
    writer = Writer(draw)
    for _ in range(draw(st.integers(1, 3))):
        if draw(st.booleans()):
            writer.loop()
        else:
            shape = draw(shapes)
            writer.assign(1, writer.name("v"), shape, writer.expression(shape, 3))
    results = [list(writer.values)[-1], *draw(st.lists(st.sampled_from(list(writer.values)), max_size=2))]
    source = "\n".join(
        [f"def f({', '.join(writer.inputs)}):", *writer.lines, f"    return {', '.join(results)},\n"]
    )
    return source, writer.inputs, {size: draw(st.sampled_from([2, 3, 1, 5, 9])) for size in AXES}


def defined(source):
    file = f"<program {hash(source)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    names = {"torch": torch, "F": torch.nn.functional}
    exec(compile(source, file, "exec"), names)
    return names["f"]


def sample(declared, sizes, rng):
    axes, _, classes = declared.partition(": index ")
    shape = [sizes.get(each, 1) for each in axes.split()]
    return rng.integers(sizes[classes], size=shape) if classes else np.array(0.7 * rng.normal(size=shape))


@seed(int(os.environ.get("SHOWGRAD_PROGRAMS_SEED", "0")))
@settings(max_examples=COUNT, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(programs())
def test_every_back_end_matches_autograd(program):
    source, declared, sizes = program
    note(f"{source}\n{declared}")
    settled = {size for each in declared.values() for size in each.partition(":")[0].split()}
    assume(all(each.split()[-1] in settled for each in declared.values() if ":" in each))
    rng, function = np.random.default_rng(0), defined(source)
    inputs = {name: sample(each, sizes, rng) for name, each in declared.items()}
    tensors = {name: torch.tensor(x, requires_grad=x.dtype.kind == "f") for name, x in inputs.items()}
    expected = function(**tensors)
    seeds = tuple(rng.normal(size=tuple(each.shape)) for each in expected)
    total = sum((y * torch.tensor(dy)).sum() for y, dy in zip(expected, seeds, strict=True))
    assume(total.isfinite())
    if total.requires_grad:
        total.backward()
    model = sg.model(**declared)(function)
    assert sg.differentiate(model).steps
    for backend in BACKENDS:
        if backend != "triton":
            values, gradients = sg.kernel(model, backend=backend).value_and_vjp(seeds, **inputs)
            for value, y in zip(values, expected, strict=True):
                np.testing.assert_allclose(value, y.detach(), rtol=1e-9, atol=1e-11, err_msg=backend)
            for name, gradient in gradients.items():
                reference = 0.0 if tensors[name].grad is None else tensors[name].grad
                np.testing.assert_allclose(
                    gradient, reference, rtol=1e-8, atol=1e-10, err_msg=f"{backend} d{name}"
                )
