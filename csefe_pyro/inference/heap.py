"""Keeps the memory that a step on a CPU frees at hand for the next."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

# In bytes: just under the largest block that glibc comes to serve from its heap.
_BLOCK, _BLOCKS = 31 << 20, 32


@contextmanager
def freed_memory_kept() -> Iterator[None]:
    """A heap hands the free memory at its top back to the system, so each step would fault its pages in anew.

    This holds one block above room for a step. No page of either is touched, and no setting of the process changes.
    """
    torch.empty(_BLOCK + 1, dtype=torch.uint8)  # Once this is freed, blocks of its size come from the heap.
    top = max([torch.empty(_BLOCK, dtype=torch.uint8) for _ in range(_BLOCKS)], key=torch.Tensor.data_ptr)
    yield
    del top
