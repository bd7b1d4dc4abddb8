"""Convolution and pooling under their own names."""

from collections.abc import Sequence

from showgrad.derive.nodes import Convolution, Pool, Sliding, Unpool
from showgrad.derive.sizes import Expr
from showgrad.reports import maths
from showgrad.reports.maths import Math, atom
from showgrad.reports.notation.names import Notation

_NAMES = {
    (Pool, "max"): "maxpool",
    (Pool, "mean"): "avgpool",
    (Unpool, "max"): "route",
    (Unpool, "mean"): "spread",
}


def _settings(sliding: Sliding, usual_stride: Sequence[Expr], groups: int, notation: Notation) -> list[Math]:
    """Stride, padding, dilation and groups, where they are not the usual ones."""
    even = all(before == after for before, after in sliding.padding)
    padding = [each for pair in sliding.padding for each in (pair[:1] if even else pair)]
    given = {
        "s": sliding.stride if tuple(sliding.stride) != tuple(usual_stride) else (),
        "p": padding if any(each != 0 for each in padding) else (),
        "d": sliding.dilation if any(each != 1 for each in sliding.dilation) else (),
        "g": [groups] if groups != 1 else (),
    }
    settings = []
    for letter, values in given.items():
        if values:
            notation.used.add("settings")
            sizes = [notation.size(each) for each in values]
            shown = sizes[0] if len(set(values)) == 1 else maths.fenced(maths.commas(sizes))
            settings.append(maths.relation(atom(rf"\mathrm{{{letter}}}", letter), "=", shown))
    return settings


def named(node: Convolution | Pool | Unpool, operands: Sequence[Math], notation: Notation) -> Math:
    sliding = node.sliding
    if isinstance(node, Convolution):
        notation.used.add(f"conv {node.face}")
        settings = _settings(sliding, [1] * len(sliding.stride), node.groups, notation)
        below = maths.commas(settings) if settings else None
        above = atom(r"\top", "⊤", 0.8) if node.face == "input" else None
        name = maths.operator("corr" if node.face == "weight" else "conv")
        return maths.call(maths.scripts(name, below, above), *operands)
    title = _NAMES[type(node), node.op]
    notation.used.add(title)
    settings = [notation.shape(sliding.kernel), *_settings(sliding, sliding.kernel, 1, notation)]
    shown = operands[:1] if node.op == "mean" else operands
    return maths.call(maths.scripts(maths.operator(title), maths.commas(settings)), *shown)
