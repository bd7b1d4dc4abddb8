"""What PyTorch lacks. A generated module gets a copy of each definition here that it uses."""

import torch


def number(value: float, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """`torch.tensor` would wait for the device, and `torch.full` refuses to round to infinity."""
    return torch.ones((), dtype=dtype, device=device) * float(value)


def sigmoid(x: torch.Tensor) -> torch.Tensor:
    """`torch.sigmoid` drops to zero early, where x σ(x) is still an ordinary number."""
    odds = torch.exp(x.clamp(max=40))
    return odds / (1 + odds)


def sign(x: torch.Tensor) -> torch.Tensor:
    """Unlike `torch.sign`, this keeps NaN."""
    return torch.where(x.isnan(), x, torch.sign(x))


def sinh(x: torch.Tensor) -> torch.Tensor:
    """`torch.sinh` overflows just before its result does."""
    half = torch.exp(x.abs() / 2)
    return torch.where(x.abs() > 80, torch.copysign(half / 2 * half, x), torch.sinh(x))


def cosh(x: torch.Tensor) -> torch.Tensor:
    return torch.where(x.abs() > 80, sinh(x.abs()), torch.cosh(x))


def shifted(steps: torch.Tensor, boundary: torch.Tensor, lag: int) -> torch.Tensor:
    """Step t - lag at each step t, and `boundary` where there is none."""
    return torch.cat([boundary[None], steps[:-1]] if lag == 1 else [steps[1:], boundary[None]])


def embed(x: torch.Tensor, shape: tuple[int, ...], place: tuple[slice, ...], fill: float = 0) -> torch.Tensor:
    """A tensor that holds `x` at `place`, and `fill` elsewhere."""
    out = x.new_full(shape, fill)
    out[place] = x
    return out


def windows(x: torch.Tensor, axis: int, length: int, stride: int, dilation: int) -> torch.Tensor:
    """Sliding windows along an axis; a new last axis runs within each."""
    return x.unfold(axis, dilation * (length - 1) + 1, stride)[..., ::dilation]


def fold(x: torch.Tensor, shape: tuple[int, ...], axis: int, stride: int, dilation: int) -> torch.Tensor:
    """The transpose of taking windows: where they overlap, they add."""
    length = dilation * (x.shape[-1] - 1) + 1
    if dilation > 1:
        x = embed(x, (*x.shape[:-1], length), (*[slice(None)] * (x.ndim - 1), slice(0, length, dilation)))
    out: torch.Tensor = torch.ops.aten.unfold_backward(x, shape, axis, length, stride)
    return out


def places(index: torch.Tensor, batch: int) -> tuple[torch.Tensor, ...]:
    """An index that also matches the first `batch` axes."""
    rows = [torch.arange(size, device=index.device) for size in index.shape[:batch]]
    return (*(row.reshape(-1, *[1] * (index.ndim - axis - 1)) for axis, row in enumerate(rows)), index)


def gather(table: torch.Tensor, index: torch.Tensor, batch: int, skip: int | None = None) -> torch.Tensor:
    """`out[b, p] = table[b, index[b, p]]`, or zero where the index is `skip`."""
    rest = table.shape[batch + 1 :]
    if skip is not None:
        found = gather(table, torch.where(index == skip, 0, index), batch)
        return torch.where((index == skip).reshape(index.shape + (1,) * len(rest)), 0, found)
    flat = index.reshape(*index.shape[:batch], -1, *[1] * len(rest))
    return table.gather(batch, flat.expand(*table.shape[:batch], -1, *rest)).reshape(index.shape + rest)


def scatter(
    x: torch.Tensor, index: torch.Tensor, shape: tuple[int, ...], batch: int, skip: int | None = None
) -> torch.Tensor:
    """The transpose of gathering: repeated indices add."""
    if skip is not None:
        x = torch.where((index == skip).reshape(index.shape + (1,) * (x.ndim - index.ndim)), 0, x)
        index = torch.where(index == skip, 0, index)
    return x.new_zeros(shape).index_put_(places(index, batch), x, accumulate=True)


def power_below(x: torch.Tensor) -> torch.Tensor:
    """The largest power of two that is at most x; 1 where x is zero."""
    return torch.where(x == 0, 1, x / (2 * torch.frexp(x).mantissa))


def balanced(a: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """`a` with rows and then columns scaled to about 1, and the powers of two that they were divided by."""
    rows = power_below(a.abs().amax(-1, keepdim=True))
    a = a / rows
    columns = power_below(a.abs().amax(-2, keepdim=True))
    return a / columns, rows, columns.mT


def determinant(a: torch.Tensor, kind: str) -> torch.Tensor:
    """The determinant's `value`, `sign` or `log_abs`. Exponents are added apart, so nothing overflows."""
    scaled, rows, columns = balanced(a)
    lu, pivots, _ = torch.linalg.lu_factor_ex(scaled)
    factors = torch.cat([lu.diagonal(0, -2, -1), rows[..., 0], columns[..., 0]], -1).double()
    swaps = (pivots != torch.arange(1, a.shape[-1] + 1, device=a.device)).sum(-1)
    signs = factors.sign().prod(-1) * (1 - 2 * (swaps % 2))
    mantissas, exponents = torch.frexp(factors.abs())
    log = (2 * mantissas).log().sum(-1) + (exponents - 1).sum(-1).double() * 0.6931471805599453
    found = {"value": signs * log.exp(), "sign": signs, "log_abs": log}[kind]
    return torch.where(rows.isfinite().flatten(-2).all(-1), found, torch.nan).to(a.dtype)


def solve(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """The x of `a @ x = b`. A matrix is singular if rounding its entries could make its determinant zero."""
    n, eps = a.shape[-1], torch.finfo(a.dtype).eps
    identity = torch.eye(n, dtype=a.dtype, device=a.device)
    scaled, rows, columns = balanced(a)
    finite = rows.isfinite().all(-2, keepdim=True)
    lu, pivots, _ = torch.linalg.lu_factor_ex(torch.where(finite, scaled, identity))
    # What the inverse does to four columns shows its size. Only a large one is formed and judged.
    probes = torch.cos(torch.arange(4 * n, dtype=a.dtype, device=a.device).reshape(n, 4) ** 2)
    if not 30 * n * eps * torch.linalg.matrix_norm(torch.linalg.lu_solve(lu, pivots, probes)).max() < 1:
        inverse = torch.linalg.lu_solve(lu, pivots, identity)
        if not eps * torch.where(finite, scaled * inverse.mT, 0).abs().sum((-2, -1)).max() < 1:
            raise torch.linalg.LinAlgError("Singular matrix")  # type: ignore[attr-defined]
    return torch.where(finite, torch.linalg.lu_solve(lu, pivots, b / rows) / columns, torch.nan)
