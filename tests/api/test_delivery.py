import platform

import numpy as np
import psutil
import pytest
import torch

import csefe_pyro as cs
from csefe_pyro.api.delivery import Answer


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about the heap of glibc")
def test_an_answer_in_many_parts_does_not_keep_the_memory_of_each():
    process, held = psutil.Process(), []

    def work(_):
        # Too large for any gap in the heap, the lines land after the table. The next table is too large for its place.
        table = torch.ones(1_000_000 + 1000 * len(held))
        held.append(process.memory_info().rss)
        return {"item": np.zeros(1, int), "probability": torch.empty(len(table)).numpy()[:1]}

    frame = Answer(cs.Fit(cs.Causes(["a", "b"], 2)).record, list(range(160)), work, ["item"]).deliver()
    assert len(frame) == 160
    assert held[-1] - held[20] < 150e6
