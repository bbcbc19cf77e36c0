"""The paper's algorithm as it is written, for the library's speed to be measured against."""

from __future__ import annotations

import statistics
import time
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pyro.infer import SVI, TraceGraph_ELBO
from pyro.optim import PyroOptim
from torch import Tensor

import csefe_pyro as cs
from csefe_pyro.api.presets import build_model
from csefe_pyro.batching.lists import ListBatcher
from csefe_pyro.batching.rows import Rows
from csefe_pyro.distributions.validation import unvalidated


class DenseBinningGuide(cs.BinningGuide):
    """The same network and weights as ``BinningGuide``, by the paper's equation 11, with no table and no sampling."""

    def forward(self, evidence: cs.Evidence) -> cs.SubsetDistribution:
        batch, scores = evidence.batch, evidence.scores
        bins, spacing, width = (self.settings[name] for name in ("bins", "spacing", "width"))
        centres = (torch.arange(bins, device=scores.device) - (bins - 1) / 2) * spacing
        # The floor on the exponent only keeps slow denormal numbers out.
        heights: Tensor = (-((scores[..., None] - centres) / width).square()).clamp(min=-30).exp() * batch.mask[
            ..., None
        ]
        others = (heights.sum(1, keepdim=True) - heights) / batch.context_size[:, None, None]
        of_target = self.from_target(self.target_features(evidence))[:, None]
        hidden = (self.from_histogram(others) + of_target + scores[..., None] * self.from_score).relu()
        return cs.ConstrainedBernoulli(evidence.prior_logits + self.rest(hidden)[..., 0], batch.mask)


def rows_per_second(train: cs.Dataset, options: dict[str, Any], seconds: float) -> float:
    """In stock Pyro, with one row a step and 30 particles, over about so many seconds."""
    device, chosen = options["device"], {key: options[key] for key in options.keys() - {"preset", "device"}}
    model = build_model("paper", chosen, train, train.matrix.data, 0)[0].to(device)
    loss = TraceGraph_ELBO(num_particles=30, max_plate_nesting=1, vectorize_particles=True)
    svi = SVI(model, DenseBinningGuide().bind(model), PyroOptim(torch.optim.Adam, {"lr": 1e-3}), loss)
    clock = time.process_time if device == "cpu" else time.perf_counter
    spent: list[float] = []
    with unvalidated():
        for row in np.random.default_rng(0).choice(np.flatnonzero(train.lengths), 100_000):
            batcher = ListBatcher(Rows(train.matrix[[row]], device=device), pairs=10**9)
            batch, start = replace(next(batcher.epoch(row)), scale=len(train)), clock()
            svi.step(batch)
            spent.append(clock() - start)
            if sum(spent[1:]) > seconds:
                break
    # The first step pays for imports.
    return 1 / statistics.mean(spent[1:])
