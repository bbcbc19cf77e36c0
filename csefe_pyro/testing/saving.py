"""A part must come back from a saved run as it went in."""

from __future__ import annotations

import tempfile
from collections.abc import Callable

import torch
from torch import Tensor

from csefe_pyro.api.fitted import Fit, load
from csefe_pyro.model.parts import Part
from csefe_pyro.testing.failures import agree, checking, require


@torch.no_grad()
def check_saving(part: Part, fit: Fit, log_prob: Callable[[Fit], Tensor]) -> None:
    """Saves and loads a fit that holds the part, and compares the probabilities that each gives."""
    with checking(part, "saving and loading"), tempfile.TemporaryDirectory() as folder:
        fit.save(folder)
        guide = type(fit.guide.part) if fit.guide else None
        loaded = load(folder, prior=type(fit.model.prior), likelihood=type(fit.model.likelihood), guide=guide)
        require(
            agree(log_prob(fit).exp(), log_prob(loaded).exp()),
            "it gives other probabilities once loaded. A run keeps a part's constructor arguments, parameters and "
            "buffers, and does not call prepare again. Keep a number for each item in a cs.PerItem.",
        )
