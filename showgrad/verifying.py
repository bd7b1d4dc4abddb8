"""Verifying many of the catalog's entries at once."""

import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import showgrad as sg
from showgrad.numeric import threads
from showgrad.numeric.verification.verdict import Verdict

_MOST_JOBS = 4
"""Each process loads PyTorch, so more of them cost more memory than they save time."""


def _verdict(name: str, **options: Any) -> Verdict:
    return sg.verify(sg.catalog[name], **options)


def _share_cores() -> None:
    import torch

    torch.set_num_threads(1)


def verified(names: Sequence[str], jobs: int | None = None, **options: Any) -> Iterator[Verdict]:
    """Each entry's verdict, in order. The options are those of `sg.verify`."""
    work = partial(_verdict, **options)
    jobs = min(jobs or min(threads.available(), _MOST_JOBS), len(names))
    if jobs <= 1:
        yield from map(work, names)
        return
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _share_cores) as pool:
        yield from pool.map(work, names)
