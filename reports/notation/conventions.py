"""A sentence for each piece of notation. A report explains those that it uses, and no others."""

import re
from collections.abc import Iterator

from showgrad.reports import maths
from showgrad.reports.document import Inline, Text
from showgrad.reports.notation.names import Notation

# Mathematics stands between dollar signs, as LaTeX and then, if that differs, as text.
# @name is the name of a function.
_SENTENCES = {
    "hadamard": r"$\odot|⊙$ multiplies entry by entry.",
    "entrywise": "Functions, powers, quotients and comparisons act on each entry.",
    "entrywise power": r"$\mathbf{A}^{\odot n}|A^{⊙n}$ raises each entry to the power $n$.",
    "broadcast": "In a sum or an entrywise product, axes of the same size meet, and a value that lacks "
    "an axis is repeated along it.",
    "last axes": "Where several axes have the same size, the last ones meet: a vector that is added to a "
    "square matrix is added to each row.",
    "columns": "In a matrix product, a vector is a column.",
    "rows": "In a matrix product, a vector is a row.",
    "batched": "Matrix products and transposes act on the last two axes, for each position on the others.",
    "index": "Subscripts pick entries, counting from 0, and a colon keeps a whole axis: "
    r"$[\mathbf{A}]_{i,{:}}|[A]_{i,:}$ is row $i$. A sum without limits runs over the whole axis.",
    "beyond": "A term that refers to a gradient before the first step or after the last is zero.",
    "comprehension": "$(a_{i,j})_{i,j}$ is the array that has these entries.",
    "slice": "A range $a{:}b|a:b$ runs from position $a$, counted from 0, up to but not including $b$.",
    "embed": "@embed puts its argument at the positions in its subscript, and elsewhere zeros, or its second "
    "argument if it has one.",
    "indicator": r"$\mathbb{I}[\cdot]|𝕀[·]$ is 1 where its condition holds, and 0 elsewhere.",
    "sign": "@sign is 1 for a positive number, −1 for a negative one, and 0 at zero.",
    "erfc": "@erfc is the complementary error function.",
    "where": r"$\operatorname{where}(c, a, b)|where(c, a, b)$ is $a$ where $c$ holds, and $b$ elsewhere.",
    "onehot": "@onehot turns each index into a row that is 1 there and 0 elsewhere.",
    "lookup": "An array of indices in a subscript looks up a row for each index.",
    "ones": r"$\mathbf{1}|𝟏$ is an array of ones, of the shape in its subscript.",
    "norm": r"$\lVert\cdot\rVert|‖·‖$ is the square root of the sum of the squared entries.",
    "softmax": r"$\operatorname{softmax}(\mathbf{x})|softmax(x)$ has the entries "
    r"$\exp(x_i) / \sum_j \exp(x_j)|exp(x_i) / Σ_j exp(x_j)$ along the last axis.",
    "axes": "A number under a function’s name is the axis along which it acts, counted from 0.",
    "reduce logsumexp": r"$\operatorname{logsumexp}_j x_j|logsumexp_j x_j$ is "
    r"$\log \sum_j \exp(x_j)|log Σ_j exp(x_j)$.",
    "reduce max": "Entries that tie for a maximum share its gradient evenly.",
    "reduce min": "Entries that tie for a minimum share its gradient evenly.",
    "reduce argmax": "@argmax is the first position of the maximum.",
    "reduce argmin": "@argmin is the first position of the minimum.",
    "cumsum": "@cumsum gives the running sums along the last axis.",
    "revcumsum": "@revcumsum gives the running sums from the end of the last axis.",
    "flip": "@flip reverses the last axis.",
    "beside": r"$[\mathbf{A}, \mathbf{B}]|[A, B]$ sets arrays side by side.",
    "below": r"$[\mathbf{A}; \mathbf{B}]|[A; B]$ sets one array above another.",
    "concat": "@concat joins arrays along an axis.",
    "stack": "@stack joins arrays along a new last axis.",
    "permute": "@permute puts the axes in the order of its subscript.",
    "reshape": "@reshape lays the entries out in another shape, row by row.",
    "diag": "@diag makes a diagonal matrix of a vector, and takes the diagonal of a matrix.",
    "trace": "@tr is the sum of a matrix’s diagonal.",
    "identity matrix": r"$\mathbf{I}|I$ is the identity matrix.",
    "Id": "@Id is the identity matrix.",
    "inverse transpose": r"$\mathbf{A}^{-\top}|A⁻ᵀ$ is the transpose of the inverse of $\mathbf{A}|A$.",
    "stacked matrices": "Inverses and determinants act on the last two axes.",
    "conv output": r"$\operatorname{conv}(\mathbf{x}, \mathbf{w})|conv(x, w)$ slides each filter of "
    r"$\mathbf{w}|w$ over $\mathbf{x}|x$ without flipping it, and adds up over the input channels.",
    "conv input": r"$\operatorname{conv}^{\top}(\mathbf{g}, \mathbf{w})|convᵀ(g, w)$ is the transposed "
    r"convolution: each entry of $\mathbf{g}|g$ adds that multiple of its filter to the window that it came "
    "from.",
    "conv weight": r"$\operatorname{corr}(\mathbf{x}, \mathbf{g})|corr(x, g)$ adds up the windows of "
    r"$\mathbf{x}|x$, each times its entry of $\mathbf{g}|g$, over all positions and examples.",
    "settings": r"In the subscript of a convolution or a pooling, $\mathrm{s}|s$ is the stride, "
    r"$\mathrm{p}|p$ the padding, $\mathrm{d}|d$ the dilation and $\mathrm{g}|g$ the number of groups.",
    "outside": "An entry outside an array lies in the padding, and is zero.",
    "maxpool": "@maxpool keeps the largest entry of each window.",
    "avgpool": "@avgpool takes the mean of each window, padding included.",
    "route": r"$\operatorname{route}(\mathbf{g}, \mathbf{x})|route(g, x)$ adds each entry of $\mathbf{g}|g$ "
    r"at the first place where its window of $\mathbf{x}|x$ is largest, and is zero elsewhere.",
    "spread": "@spread shares each entry evenly among the places of its window.",
    "detach": "@detach keeps a value and passes no gradient back.",
}


def _sentence(template: str) -> Iterator[Inline]:
    for piece in filter(None, re.split(r"(\$.*?\$|@\w+)", template)):
        if piece[0] == "$":
            tex, _, text = piece[1:-1].partition("|")
            yield maths.from_latex(tex, text or tex)
        else:
            yield maths.operator(piece[1:]) if piece[0] == "@" else piece


def variance_name(correction: int) -> str:
    return {0: "Var", 1: "SampleVar"}.get(correction, f"Var{correction}")


def explanations(notation: Notation) -> list[Text]:
    templates = [template for key, template in _SENTENCES.items() if key in notation.used]
    for key in sorted(notation.used):
        if found := re.fullmatch(r"var (\d+)", key):
            name, less = variance_name(int(found[1])), f" less {found[1]}" * (found[1] != "0")
            templates.append(
                f"@{name} is the sum of the squared deviations from the mean, over their number{less}."
            )
    return [list(_sentence(each)) for each in templates]
