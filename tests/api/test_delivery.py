import platform
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import psutil
import pytest
import torch

import csefe_pyro as cs
from csefe_pyro.api.delivery import Answer


def lines_and_memory(pinned):
    """The length of an answer in many parts, and the memory that was held at each."""
    process, held, kept = psutil.Process(), [], []
    torch.empty(30 << 20, dtype=torch.uint8)  # Once this is freed, smaller blocks come from the heap, as after a fit.

    def work(_):
        # Too large for any gap in the heap, the lines land after the table. The next table is too large for its place.
        table = torch.ones(1_000_000 + 1000 * len(held))
        held.append(process.memory_info().rss)
        lines = {"item": np.zeros(1, int), "probability": torch.empty(len(table)).numpy()[:1]}
        kept.extend([lines] * pinned)
        return lines

    frame = Answer(cs.Fit(cs.Causes(["a", "b"], 2)).record, list(range(160)), work, ["item"]).deliver()
    return len(frame), held


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about the heap of glibc")
@pytest.mark.parametrize("pinned", [False, True])
def test_an_answer_in_many_parts_does_not_keep_the_memory_of_each(pinned):
    # In this process, gaps that other tests left in the heap would count as growth once they were touched.
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        lines, held = fresh.submit(lines_and_memory, pinned).result()
    assert lines == 160
    assert held[-1] - held[20] < 150e6
