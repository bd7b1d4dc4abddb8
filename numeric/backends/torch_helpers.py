"""What PyTorch lacks. A generated module gets a copy of each definition here that it uses."""

import torch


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
    out = x.new_zeros(shape)
    for tap in range(x.shape[-1]):
        place = slice(tap * dilation, tap * dilation + x.shape[axis] * stride, stride)
        out[(slice(None),) * axis + (place,)] += x[..., tap]
    return out


def places(index: torch.Tensor, batch: int) -> tuple[torch.Tensor, ...]:
    """An index that also matches the first `batch` axes."""
    rows = [torch.arange(size, device=index.device) for size in index.shape[:batch]]
    return (*(row.reshape(-1, *[1] * (index.ndim - axis - 1)) for axis, row in enumerate(rows)), index)


def gather(table: torch.Tensor, index: torch.Tensor, batch: int, skip: int | None = None) -> torch.Tensor:
    """`out[b, p] = table[b, index[b, p]]`, or zero where the index is `skip`."""
    if skip is None:
        return table[places(index, batch)].clone()
    found = table[places(torch.where(index == skip, 0, index), batch)]
    return torch.where((index == skip).reshape(index.shape + (1,) * (found.ndim - index.ndim)), 0, found)


def scatter(
    x: torch.Tensor, index: torch.Tensor, shape: tuple[int, ...], batch: int, skip: int | None = None
) -> torch.Tensor:
    """The transpose of gathering: repeated indices add."""
    if skip is not None:
        x = torch.where((index == skip).reshape(index.shape + (1,) * (x.ndim - index.ndim)), 0, x)
        index = torch.where(index == skip, 0, index)
    return x.new_zeros(shape).index_put_(places(index, batch), x, accumulate=True)
