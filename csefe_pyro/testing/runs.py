"""A part must train, answer, and come back from a saved run as it went in."""

from __future__ import annotations

import copy
import tempfile
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from csefe_pyro.api.fitted import Fit, load
from csefe_pyro.api.fitting import fit as train
from csefe_pyro.guide.base import Guide
from csefe_pyro.model.parts import Part
from csefe_pyro.testing.examples import LONG_ROW, Example, prior_draw
from csefe_pyro.testing.failures import agree, checking, require


@torch.no_grad()
def check_saving(part: Part, fit: Fit, log_prob: Callable[[Fit], Tensor]) -> None:
    """Saves and loads a fit that holds the part, and compares the probabilities that each gives."""
    with checking(part, "saving and loading"):
        fit.record.draws = [prior_draw(fit.model)] if fit.record.sites.latents else None
        loaded = _reloaded(fit)
        for each in filter(None, [loaded.model, loaded.record.part]):
            each.eval()
        require(
            agree(log_prob(fit).exp(), log_prob(loaded).exp()),
            "it gives other probabilities once loaded. A run keeps a part's constructor arguments, parameters and "
            "buffers, and does not call prepare again. Keep a number for each item in a cs.PerItem.",
        )


def check_training(part: Part, example: Example, objectives: Sequence[str], guide: Guide | None = None) -> None:
    """Runs ``cs.fit`` for an epoch of each objective, and asks the last fit, before and after a reload."""
    data = example.data
    if guide is not None and guide.max_context is not None:
        data = data.take(data.lengths <= guide.max_context)
    options = {"valid": data, "epochs": 1, "max_zeros": 3, "batch_pairs": LONG_ROW**2 * 2}
    for objective in objectives:
        with checking(part, f"training by the {objective} objective"):
            model, copied = copy.deepcopy((example.as_built, guide))
            fit = train(data, model, copied, objective=objective, device="cpu", progress=False, **options)  # type: ignore[arg-type]
    with checking(part, "answers"):
        found = _answers(fit, example)
        require(found.isfinite(), "after training, some of evaluate, complete and explain are not finite.")
    with checking(part, "saving and loading"):
        require(agree(found, _answers(_reloaded(fit), example)), "a trained run gives other answers once loaded.")


def _answers(fit: Fit, example: Example) -> Tensor:
    fit.record.draws = fit.record.ensemble().draws[:2] or None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The model was trained on most of these rows|No training row holds")
        explained = fit.explain([0, 1], 2, value=1, guide=fit.guide is not None).loc[[0, 1]]
        completed = fit.complete([0, 1], top=None).iloc[:, 0].sort_index()
        score = fit.evaluate(example.data.take([0, 1]), zero_weight=1.0, draws=8)["log_likelihood"]
    return torch.from_numpy(np.concatenate([[score], completed, explained.to_numpy(float).ravel()]))


def _reloaded(fit: Fit) -> Fit:
    model = fit.model
    parts = {kind: type(getattr(model, kind)) for kind in ("prior", "likelihood", "pooling", "scorer")}
    with tempfile.TemporaryDirectory() as folder:
        fit.save(folder)
        return load(
            folder,
            model=type(model),
            guide=type(fit.record.part),
            callers=[type(each) for each in getattr(model, "callers", ())],
            terms=[type(term) for term in model.terms],
            vector_prior=model.vector_prior,
            **parts,  # type: ignore[arg-type]
        )
