"""Extends the posterior of whole rows to open ones, which share its vectors and links but not its intercepts."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.inference.ensemble import Ensemble
from csefe_pyro.inference.posterior.curvature import expected_presence
from csefe_pyro.inference.posterior.gaussian import OPEN_INTERCEPT, Block, Gaussian
from csefe_pyro.inference.settings import Settings


def with_open_rows(closed: Gaussian, trained: Ensemble, train: Dataset, settings: Settings) -> Gaussian:
    """An open intercept is the log of a count of rows, and has that count's error. Its centre is lowered by as much
    as symmetric draws would raise the item's mean probability."""
    model, centre = trained.model, trained.centre
    counts = torch.from_numpy(np.bincount(train.matrix.indices, minlength=len(model.items))).to(model.intercept)
    axes, noise, bias = (counts.new_ones(1, 1) for _ in range(3))
    block = Block([(OPEN_INTERCEPT, 0, 1)], axes, counts[:, None], noise, bias)
    gaussian = Gaussian([*closed.blocks, block], closed.shift, closed.count, closed.seed)
    estimates, totals = dict(model.named_parameters()), counts.new_full((2, len(counts)), 1e-6)
    batches = model.open_rows.parts(model, train, gaussian.count // 4, settings.max_zeros, gaussian.seed)
    with trained.answering(presence_only=True):
        for pair, batch in enumerate(batches):
            totals[0] += 2 * expected_presence(centre, batch, pair)
            for side in (0, 1):
                draw = {**next(iter(centre.draws), {}), **gaussian.draw(estimates, 2 * pair + side)}
                totals[1] += expected_presence(Ensemble(model, [draw], trained.sites), batch, pair)
    return replace(gaussian, open_shift=(totals[0] / totals[1]).log())
