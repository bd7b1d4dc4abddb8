"""How many planted mistakes `sg.check` locates and names, with gradcheck's score on the same code.

    python benchmarks/checker.py          the scores
    python benchmarks/checker.py time     the time to check an LSTM's backward pass, and long notes

Which gradients a mistake spoils is settled by PyTorch's autograd.
"""

import runpy
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from scipy import special

import showgrad as sg

CASES = runpy.run_path(str(Path(__file__).with_name("checker_cases.py")))
CODE, CLAIMS = CASES["CODE"], CASES["CLAIMS"]


def function(source):
    names = {
        "np": np,
        "sigmoid": special.expit,
        "erf": special.erf,
        "softmax": lambda z: special.softmax(z, -1),
    }
    exec(source, names)
    return names["backward"]


def point(model, seed=0):
    from showgrad.numeric.verification.sampling import sample_inputs

    rng = np.random.default_rng(seed)
    inputs = sample_inputs(model, {name: 3 + n for n, name in enumerate(model.signature.size_names)}, rng)
    return inputs, np.asarray(10 * rng.standard_normal(np.shape(model(**inputs))))


def spoilt(model, backward):
    """The gradients that differ from autograd's."""
    from showgrad.numeric.oracle import Oracle

    inputs, dy = point(model)
    true, got = Oracle(model)(inputs, [dy], list(inputs))[1], backward(dy, **inputs)
    return [
        name
        for name, each in true.items()
        if np.shape(got[name]) != each.shape or np.abs(got[name] - each).max() > 1e-10 * np.abs(each).max()
    ]


def passes_gradcheck(model, backward):
    import torch

    inputs = point(model)[0]

    class Wrapped(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *tensors):
            ctx.inputs = {name: each.numpy().copy() for name, each in zip(inputs, tensors, strict=True)}
            return torch.tensor(model(**ctx.inputs))

        @staticmethod
        def backward(ctx, dy):
            found = backward(dy.numpy(), **ctx.inputs)
            return tuple(torch.tensor(found[name]) for name in inputs)

    tensors = [torch.tensor(each, requires_grad=True) for each in inputs.values()]
    try:
        return torch.autograd.gradcheck(Wrapped.apply, tensors)
    except RuntimeError:
        return False


def outcome(work, old, new, *kinds):
    """Whether a mistake was located exactly, and whether it was given one of the right names."""
    text = work.edited(old, new)
    if "def backward" in text:
        result, expected = sg.check(work.model, backward=function(text)), spoilt(work.model, function(text))
    else:
        pairs = enumerate(zip(work.text.splitlines(), text.splitlines(), strict=True), 1)
        result, expected = sg.check(work.model, claims=text), [n for n, (a, b) in pairs if a != b]
    named = [each.diagnosis and each.diagnosis.kind for each in result.findings if each.status == "wrong"]
    return result.wrong == expected != [], bool(named) and all(each in kinds for each in named), named


def accepted(work, text):
    given = {"backward": function(text)} if "def backward" in text else {"claims": text}
    return sg.check(work.model, **given).ok


def scores(only):
    for title, works in (("code", CODE), ("claims", CLAIMS)):
        count = Counter()
        for name, work in works.items():
            if only and name not in only:
                continue
            for old, new, *kinds in work.mistakes:
                located, diagnosed, named = outcome(work, old, new, *kinds)
                count.update(mistakes=1, located=located, diagnosed=diagnosed)
                count["named otherwise"] += not diagnosed and any(named)
                if title == "code":
                    count["gradcheck caught"] += not passes_gradcheck(
                        work.model, function(work.edited(old, new))
                    )
                if not (located and diagnosed):
                    print(f"{name}: {old!r} -> {new!r}: located {located}, named {set(named)}", flush=True)
            for old, new in [("", ""), *work.rearrangements]:
                text = work.edited(old, new)
                count.update({"right forms": 1, "false alarms": not accepted(work, text)})
                if title == "code":
                    count["gradcheck's false alarms"] += not passes_gradcheck(work.model, function(text))
        print(f"{title}: {', '.join(f'{number} {what}' for what, number in count.items())}", flush=True)


def timing():
    work = CODE["lstm"]
    for title, text in (("right", work.text), ("no carry", work.edited(*CASES["NO_CARRY"]))):
        start = time.perf_counter()
        sg.check(work.model, backward=function(text))
        print(f"lstm, {title}: {time.perf_counter() - start:.2f} s")


def reading():
    """Notes as dense as they come: a full report, in which nearly every paragraph has an equation."""
    model = sg.catalog["lstm_layer_norm"]
    with tempfile.TemporaryDirectory() as folder:
        path = sg.report(model, Path(folder, "notes.tex"), verdict=False, detail="full")
        start = time.perf_counter()
        result = sg.check(model, notes=path)
    print(f"{result.summary()}: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    if sys.argv[1:] == ["time"]:
        timing()
        reading()
    else:
        scores(sys.argv[1:])
