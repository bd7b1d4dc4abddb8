"""Seconds to derive each of 40 published matrix identities, from formula text to closed form.

The identities and their equation numbers are those of K. B. Petersen and M. S. Pedersen, The Matrix Cookbook
(2012). Each is derived once, in one process, after the imports and with SymPy's cache cleared.

    python benchmarks/cookbook.py
"""

import ast
import statistics
import time
from typing import NamedTuple

from sympy.core.cache import clear_cache

import showgrad as sg
from showgrad import reports
from showgrad.derive.closed import operation_count

TARGET = 0.5


class Identity(NamedTuple):
    """In `inputs`, `X:mn` is an m × n matrix, `a:n` a column, and a star marks a symmetric matrix."""

    number: int
    formula: str
    wrt: str
    gradient: str
    inputs: str

    def shapes(self, columns: bool = True) -> dict[str, str]:
        """The declarations, with vectors as "n 1" or as "n"."""
        found = {}
        for name, axes in (each.split(":") for each in self.inputs.split()):
            sizes = [*axes.rstrip("*"), *["1"] * (columns and len(axes) == 1)]
            found[name] = " ".join(sizes) + ": symmetric" * axes.endswith("*")
        return found

    @property
    def operations(self) -> int:
        """The operators, transposes and functions in the published gradient."""
        kinds = ast.BinOp | ast.UnaryOp | ast.Attribute | ast.Call
        return sum(isinstance(each, kinds) for each in ast.walk(ast.parse(self.gradient)))


IDENTITIES = [
    Identity(49, "det(X)", "X", "det(X) * inv(X).T", "X:nn"),
    Identity(52, "det(X.T @ A @ X)", "X", "2 * det(X.T @ A @ X) * inv(X).T", "X:nn A:nn"),
    Identity(53, "det(X.T @ A @ X)", "X", "2 * det(X.T @ A @ X) * A @ X @ inv(X.T @ A @ X)", "X:mn A:mm*"),
    Identity(57, "log(abs(det(X)))", "X", "inv(X).T", "X:nn"),
    Identity(58, "det(X @ X @ X)", "X", "3 * det(X @ X @ X) * inv(X).T", "X:nn"),
    Identity(61, "a.T @ inv(X) @ b", "X", "-inv(X).T @ a @ b.T @ inv(X).T", "a:n X:nn b:n"),
    Identity(63, "tr(A @ inv(X) @ B)", "X", "-(inv(X) @ B @ A @ inv(X)).T", "A:mn X:nn B:nm"),
    Identity(69, "x.T @ a", "x", "a", "x:n a:n"),
    Identity(70, "a.T @ X @ b", "X", "a @ b.T", "a:m X:mn b:n"),
    Identity(71, "a.T @ X.T @ b", "X", "b @ a.T", "a:n X:mn b:m"),
    Identity(72, "a.T @ X @ a", "X", "a @ a.T", "a:n X:nn"),
    Identity(77, "b.T @ X.T @ X @ c", "X", "X @ (b @ c.T + c @ b.T)", "b:n X:mn c:n"),
    Identity(
        78,
        "(B @ x + b).T @ C @ (D @ x + d)",
        "x",
        "B.T @ C @ (D @ x + d) + D.T @ C.T @ (B @ x + b)",
        "B:mn x:n b:m C:mp D:pn d:p",
    ),
    Identity(81, "x.T @ B @ x", "x", "(B + B.T) @ x", "x:n B:nn"),
    Identity(82, "b.T @ X.T @ D @ X @ c", "X", "D.T @ X @ b @ c.T + D @ X @ c @ b.T", "b:n X:mn D:mm c:n"),
    Identity(
        83, "(X @ b + c).T @ D @ (X @ b + c)", "X", "(D + D.T) @ (X @ b + c) @ b.T", "X:mn b:n c:m D:mm"
    ),
    Identity(84, "(x - A @ s).T @ W @ (x - A @ s)", "s", "-2 * A.T @ W @ (x - A @ s)", "x:m A:mn s:n W:mm*"),
    Identity(85, "(x - s).T @ W @ (x - s)", "x", "2 * W @ (x - s)", "x:n s:n W:nn*"),
    Identity(86, "(x - s).T @ W @ (x - s)", "s", "-2 * W @ (x - s)", "x:n s:n W:nn*"),
    Identity(87, "(x - A @ s).T @ W @ (x - A @ s)", "x", "2 * W @ (x - A @ s)", "x:m A:mn s:n W:mm*"),
    Identity(88, "(x - A @ s).T @ W @ (x - A @ s)", "A", "-2 * W @ (x - A @ s) @ s.T", "x:m A:mn s:n W:mm*"),
    Identity(97, "x.T @ A @ x + b.T @ x", "x", "(A + A.T) @ x + b", "x:n A:nn b:n"),
    Identity(99, "tr(X)", "X", "I", "X:nn"),
    Identity(100, "tr(X @ A)", "X", "A.T", "X:mn A:nm"),
    Identity(101, "tr(A @ X @ B)", "X", "A.T @ B.T", "A:pm X:mn B:np"),
    Identity(102, "tr(A @ X.T @ B)", "X", "B @ A", "A:pn X:mn B:mp"),
    Identity(103, "tr(X.T @ A)", "X", "A", "X:mn A:mn"),
    Identity(106, "tr(X @ X)", "X", "2 * X.T", "X:nn"),
    Identity(108, "tr(X.T @ B @ X)", "X", "B @ X + B.T @ X", "X:mn B:mm"),
    Identity(111, "tr(X @ B @ X.T)", "X", "X @ B.T + X @ B", "X:mn B:nn"),
    Identity(115, "tr(X.T @ X)", "X", "2 * X", "X:mn"),
    Identity(116, "tr(B.T @ X.T @ C @ X @ B)", "X", "C.T @ X @ B @ B.T + C @ X @ B @ B.T", "B:np X:mn C:mm"),
    Identity(117, "tr(X.T @ B @ X @ C)", "X", "B @ X @ C + B.T @ X @ C.T", "X:mn B:mm C:nn"),
    Identity(
        118, "tr(A @ X @ B @ X.T @ C)", "X", "A.T @ C.T @ X @ B.T + C @ A @ X @ B", "A:pm X:mn B:nn C:mp"
    ),
    Identity(
        119,
        "tr((A @ X @ B + C) @ (A @ X @ B + C).T)",
        "X",
        "2 * A.T @ (A @ X @ B + C) @ B.T",
        "A:pm X:mn B:nq C:pq",
    ),
    Identity(120, "tr(X) * tr(X)", "X", "2 * tr(X) * I", "X:nn"),
    Identity(
        125,
        "tr(inv(X.T @ C @ X) @ A)",
        "X",
        "-C @ X @ inv(X.T @ C @ X) @ (A + A.T) @ inv(X.T @ C @ X)",
        "X:mn C:mm* A:nn",
    ),
    Identity(
        126,
        "tr(inv(X.T @ C @ X) @ X.T @ B @ X)",
        "X",
        "-2 * C @ X @ inv(X.T @ C @ X) @ X.T @ B @ X @ inv(X.T @ C @ X) + 2 * B @ X @ inv(X.T @ C @ X)",
        "X:mn C:mm* B:mm*",
    ),
    Identity(129, "sqrt(tr((x - a).T @ (x - a)))", "x", "(x - a) / sqrt(tr((x - a).T @ (x - a)))", "x:n a:n"),
    Identity(131, "x.T @ x", "x", "2 * x", "x:n"),
]


def main() -> None:
    sg.formula("x", x="")
    times, short = [], 0
    for each in IDENTITIES:
        clear_cache()
        start = time.perf_counter()
        derivation = sg.differentiate(sg.formula(each.formula, **each.shapes()), [each.wrt])
        value = derivation.closed_forms[each.wrt].value
        times.append(time.perf_counter() - start)
        short += (count := operation_count(value)) <= each.operations
        text = reports.printer_for(derivation).node(value).text
        print(
            f"({each.number:3}) {times[-1]:5.2f} s  {count:2} operations against {each.operations:2}  {text}"
        )
    print(f"median {statistics.median(times):.2f} s, slowest {max(times):.2f} s (target {TARGET} s)")
    print(f"{short} of {len(IDENTITIES)} have no more operations than the published form")


if __name__ == "__main__":
    main()
