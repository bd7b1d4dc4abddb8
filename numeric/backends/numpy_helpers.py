"""What NumPy lacks. A generated module gets a copy of each definition here that it uses."""

import numpy as np

ERF_SERIES = (
    -7.795898827002142e-10, 1.3720064546777686e-08, -1.6208483801871705e-07, 1.6447424703317362e-06,
    -1.492473690741966e-05, 0.00012055294904839707, -0.0008548325975389692, 0.0052239776071164225,
    -0.02686617064323777, 0.11283791670945006, -0.37612638903183543, 0.12837916709551256,
)  # fmt: skip

ERFC_SERIES = (
    -4.210104975119195e-09, -8.500119502115306e-09, 3.29163439676632e-08, 9.186243026143847e-08,
    -1.311166137536459e-07, -6.050048623933503e-07, 3.4899197889744293e-07, 3.463997532352904e-06,
    -7.275875746667183e-07, -2.009663087595395e-05, 4.948147875576539e-06, 0.00012509815174864322,
    -0.00010515949033775975, -0.0007798320379611115, 0.001888690312003782, 0.002529391788270445,
    -0.02377051491423367, 0.06830802734580459, -0.11927366341552853, 0.12964515870270552,
    -0.047562294353446374, -0.1356211061245807, 0.25300805826972966,
)  # fmt: skip


def floats(*arrays: object) -> list[np.ndarray]:
    """The arrays in one float type. Python numbers and truth values follow the others."""
    given = [np.asarray(each).dtype for each in arrays if type(each) not in (int, float)]
    types = [each if each.kind in "fc" else np.float64 for each in given if each.kind != "b"]
    dtype = np.result_type(np.float32, *(types or [np.float64]))
    return [np.asarray(each).astype(dtype, casting="same_kind", copy=False) for each in arrays]


def sigmoid(x: np.ndarray) -> np.ndarray:
    """Above 40 the result rounds to 1. Far below 0 this form fades as gradually as exp(x) does."""
    odds = np.exp(np.minimum(x, 40))
    return np.asarray(odds / (1 + odds))


def sigmoid_slope(x: np.ndarray) -> np.ndarray:
    """σ(x) σ(-x), which keeps its digits in both tails. 4 times its value at 2x is 1 - tanh(x)²."""
    decay = np.exp(-np.abs(x))
    return np.asarray(decay / (1 + decay) ** 2)


def erfc(x: np.ndarray) -> np.ndarray:
    """(1 + 2a) exp(a²) erfc(a) - 1 is a polynomial in (a - 3) / (a + 3), fitted on [0, 28]."""
    a = np.minimum(np.abs(x), 28, dtype=np.float64)
    head = np.floor(a * 1024) / 1024  # Its square is exact.
    scaled = (1 + np.polyval(ERFC_SERIES, (a - 3) / (a + 3))) / (1 + 2 * a)
    tail = (scaled + scaled * np.expm1((head - a) * (head + a))) * np.exp(-head * head)
    return np.asarray(np.where(x < 0, 2 - tail, tail), x.dtype)


def erf(x: np.ndarray) -> np.ndarray:
    """erf(a) / a - 1 is a polynomial in a², fitted on [0, 1]."""
    a = np.abs(x).astype(np.float64)
    size = np.where(a < 1, a + a * np.polyval(ERF_SERIES, a * a), 1 - erfc(a))
    return np.asarray(np.copysign(size, x), x.dtype)


def total(x: np.ndarray, axis: int | tuple[int, ...], keepdims: bool = False) -> np.ndarray:
    """A sum in double precision: NumPy adds pairwise only within a few thousand neighbours."""
    return np.asarray(x.sum(axis, np.float64, keepdims=keepdims), x.dtype)


def cumsum(x: np.ndarray, axis: int) -> np.ndarray:
    return np.cumsum(x, axis, np.float64).astype(x.dtype)


def shifted(steps: np.ndarray, boundary: np.ndarray, lag: int) -> np.ndarray:
    """Step t - lag at each step t, and `boundary` where there is none."""
    return np.concatenate([boundary[None], steps[:-1]] if lag == 1 else [steps[1:], boundary[None]])


def embed(x: np.ndarray, shape: tuple[int, ...], place: tuple[slice, ...], fill: float = 0) -> np.ndarray:
    """An array that holds `x` at `place`, and `fill` elsewhere."""
    out = np.full(shape, fill, x.dtype)
    out[place] = x
    return out


def windows(x: np.ndarray, axis: int, length: int, stride: int, dilation: int) -> np.ndarray:
    """Sliding windows along an axis; a new last axis runs within each."""
    every = np.lib.stride_tricks.sliding_window_view(x, dilation * (length - 1) + 1, axis)
    return every[(slice(None),) * axis + (slice(None, None, stride),)][..., ::dilation]


def fold(x: np.ndarray, shape: tuple[int, ...], axis: int, stride: int, dilation: int) -> np.ndarray:
    """The transpose of taking windows: where they overlap, they add."""
    out = np.zeros(shape, x.dtype)
    for tap in range(x.shape[-1]):
        place = slice(tap * dilation, tap * dilation + x.shape[axis] * stride, stride)
        out[(slice(None),) * axis + (place,)] += x[..., tap]
    return out


def places(index: np.ndarray, batch: int) -> tuple[np.ndarray, ...]:
    """An index that also matches the first `batch` axes."""
    return (*np.indices(index.shape, sparse=True)[:batch], index)


def gather(table: np.ndarray, index: np.ndarray, batch: int, skip: int | None = None) -> np.ndarray:
    """`out[b, p] = table[b, index[b, p]]`, or zero where the index is `skip`."""
    if skip is None:
        return np.asarray(table[places(index, batch)])
    found = table[places(np.where(index == skip, 0, index), batch)]
    return np.where((index == skip).reshape(index.shape + (1,) * (found.ndim - index.ndim)), 0, found)


def scatter(
    x: np.ndarray, index: np.ndarray, shape: tuple[int, ...], batch: int, skip: int | None = None
) -> np.ndarray:
    """The transpose of gathering: repeated indices add."""
    if skip is not None:
        x = np.where((index == skip).reshape(index.shape + (1,) * (x.ndim - index.ndim)), 0, x).astype(
            x.dtype
        )
        index = np.where(index == skip, 0, index)
    out = np.zeros(shape, x.dtype)
    np.add.at(out, places(index, batch), x)
    return out


def balanced(a: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`a` with rows and then columns scaled to about 1, and the powers of two that they were divided by."""
    rows = np.frexp(np.abs(a).max(-1, keepdims=True))[1]
    a = np.ldexp(a, -rows, dtype=np.float64)
    columns = np.frexp(np.abs(a).max(-2, keepdims=True))[1]
    return np.ldexp(a, -columns), rows, columns.swapaxes(-1, -2)


def determinant(a: np.ndarray, kind: str) -> np.ndarray:
    """The determinant's `value`, `sign` or `log_abs`."""
    scaled, rows, columns = balanced(a)
    sign, log = np.linalg.slogdet(scaled)
    exponent = (rows + columns).sum((-2, -1))
    whole = np.nan_to_num(log / np.log(2), neginf=0).astype(np.int32)
    value = np.ldexp(sign * np.exp(log - whole * np.log(2)), (whole + exponent).astype(np.int32))
    found = {"value": value, "sign": sign, "log_abs": log + exponent * np.log(2)}[kind]
    return np.where(np.isfinite(a).all((-2, -1)), found, np.nan).astype(a.dtype)


def solve(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The x of `a @ x = b`. A matrix is singular if rounding its entries could make its determinant zero."""
    n, eps = a.shape[-1], np.finfo(a.dtype).eps
    if a.ndim == 2 and b.ndim > 2:  # One factorisation serves all.
        sides = np.moveaxis(b, -2, 0)
        return np.moveaxis(solve(a, sides.reshape(n, -1)).reshape(sides.shape), 0, -2)
    finite = np.isfinite(a).all((-2, -1), keepdims=True)
    scaled, rows, columns = balanced(a if finite.all() else np.where(finite, a, np.eye(n)))
    sides = np.ldexp(b, -rows, dtype=np.float64)
    # What the inverse does to four more columns shows its size. Only a large one is formed and judged.
    probes = np.broadcast_to(np.cos(np.arange(4 * n).reshape(n, 4) ** 2), (*sides.shape[:-1], 4))
    x = np.linalg.solve(scaled, np.concatenate([sides, probes], -1))
    if not 30 * n * eps * np.linalg.norm(x[..., -4:], axis=(-2, -1)).max() < 1:
        sensitivity = np.abs(scaled * np.linalg.inv(scaled).swapaxes(-1, -2)).sum((-2, -1))
        if not eps * sensitivity.max() < 1:
            raise np.linalg.LinAlgError(f"Singular matrix, to {a.dtype} precision")
    return np.where(finite, np.ldexp(x[..., :-4], -columns), np.nan).astype(a.dtype)
