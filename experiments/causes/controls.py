"""The causes model with one thing taken away, and rows whose true callers are known."""

from __future__ import annotations

from typing import Self

import numpy as np
import torch
from torch import Tensor

import csefe_pyro as cs

BYSTANDERS = 20


class NoCallers(cs.Callers):
    """No context item ever fires, so the background is all there is."""

    def call_rate(self, batch: cs.Contexts, log_scale: Tensor) -> Tensor:
        return torch.zeros_like(log_scale)

    def rates_by_slot(self, batch: cs.Contexts, log_scale: Tensor) -> Tensor:
        return log_scale.new_zeros(len(batch), 1 + batch.width)


class WholeContextCounts(cs.Counts):
    """Every slot has the context's mean log amount, so it makes no difference which are selected."""

    def given(self, batch: cs.Contexts, log_rate: Tensor) -> tuple[Tensor, Self]:
        scores, likelihood = super().given(batch, log_rate)
        mean = (scores[:, 1:] * batch.mask).sum(-1, keepdim=True) / batch.context_size[:, None]
        return mean.expand_as(scores), likelihood


def planted(rows: int, pairs: int = 30, others: int = 200, seed: int = 0) -> cs.Dataset:
    """Each row has one caller and 20 bystanders. Caller n brings target n six times in ten, and one row in five has
    some target by chance."""
    rng, baskets = np.random.default_rng(seed), []
    for pair in rng.integers(pairs, size=rows):
        targets = {pair} if rng.random() < 0.6 else set()
        targets |= {rng.integers(pairs)} if rng.random() < 0.2 else set()
        bystanders = [f"bystander {item}" for item in rng.choice(others, BYSTANDERS, replace=False)]
        baskets.append([f"caller {pair}", *(f"target {target}" for target in sorted(targets)), *bystanders])
    return cs.Dataset.from_baskets(baskets)


@torch.no_grad()
def true_caller_first(fit: cs.Fit, data: cs.Dataset) -> tuple[float, int]:
    """Over the targets of ``planted`` rows that have their caller: the share it explains best, and their number."""
    first = fit.explain(data, top=1).reset_index()
    first = first[first["target"].str.startswith("target")]
    wanted, cells = first["target"].str.replace("target", "caller"), data.to_frame()
    held = set(zip(cells["row"], cells["item"], strict=True))
    has_caller = np.array([cell in held for cell in zip(first["basket"], wanted, strict=True)])
    return float((first["item"] == wanted)[has_caller].mean()), int(has_caller.sum())
