"""``python -m experiments.speed.own_loop [FILE]``: a step of the README's loop, beside a step of ``cs.fit``."""

from __future__ import annotations

import sys
import time

import torch
from pyro.infer import SVI, TraceGraph_ELBO
from pyro.optim import Adam  # type: ignore[attr-defined]

import csefe_pyro as cs

_EPOCHS = 3


def seconds_a_step(data: cs.Dataset) -> tuple[float, float]:
    """In the loop and in ``cs.fit``, on the same model. The first epoch pays for imports, and is left out."""
    fit = cs.fit(data, epochs=_EPOCHS, progress=False)
    model = fit.model
    svi = SVI(model, cs.BinningGuide().bind(model), Adam({"lr": 0.025}), TraceGraph_ELBO(max_plate_nesting=1))
    by_hand = []
    for epoch in range(_EPOCHS):
        start, losses = time.process_time(), [svi.step(batch) for batch in model.batches(data, seed=epoch)]
        by_hand.append((time.process_time() - start) / len(losses))
    return min(by_hand[1:]), min(epoch["cpu_seconds"] / epoch["steps"] for epoch in fit.record.epochs[1:_EPOCHS])


if __name__ == "__main__":
    torch.set_num_threads(1)
    own, ours = seconds_a_step(cs.read(sys.argv[1]) if sys.argv[1:] else cs.trips())
    print(
        f"A step takes {1000 * own:.0f} ms by hand and {1000 * ours:.0f} ms in cs.fit: {own / ours:.2f} times as long."
    )
