"""How near the guide, and the prior, are to each target's posterior over selections."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from csefe_pyro.analysis.answers.targets import ELEMENTS_AT_ONCE, Targets, balanced
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.distributions.subsets import SubsetDistribution, all_subsets
from csefe_pyro.guide.evidence import Evidence
from csefe_pyro.inference.record import Record
from csefe_pyro.model.conditional import MAX_EXACT_CONTEXT

DRAWS = 500


@dataclass(frozen=True)
class Comparison:
    """The guide against the posterior. Where a fit has no guide, the prior stands in for it."""

    targets: pd.DataFrame
    """By row and item."""
    log_weights: np.ndarray
    """(targets, draws): log p(selection, value) - log q(selection), for draws from the guide."""
    pairs: pd.DataFrame
    """For each item of each listed context: its probability under the ``prior``, ``guide`` and ``exact`` posterior."""


def selecting_targets(record: Record, data: Dataset, count: int | None, seed: int) -> Targets:
    """A sample of the targets that make a selection: under causes non-zeros, and otherwise as many zeros too."""
    return balanced(data, record.part, count, seed, with_zeros=not record.model.exact_presence)


def compare(record: Record, targets: Targets, draws: int, seed: int) -> Comparison:
    """Lists every subset of a short context. For a long one, draws from the guide and the prior stand in."""
    frames, pairs = [], [np.empty((0, 4))]
    log_weights = np.empty((len(targets), draws))
    model, ensemble, reach = record.model, record.ensemble(), getattr(record.part, "reach", None)
    with ensemble.answering(seed):
        for places, asked in targets.batches(model, draws):
            selecting = ensemble.conditional(asked).selecting
            assert selecting is not None
            batch, evidence, q = selecting.batch, Evidence.of(selecting), record.proposal(asked, selecting)
            terms = _drawn(evidence, q, q, draws)
            weights = terms[0] + terms[2] - terms[1]
            log_weights[places] = weights.T.cpu().numpy()
            if batch.width <= MAX_EXACT_CONTEXT:
                subsets = all_subsets(batch.width, model.rho.device).to(model.rho)
                columns, masses = _measures(_terms(evidence, q, subsets[:, None]), listed=True)
                means = masses.mT @ subsets.double()
                present = (batch.value > 0)[None, :, None].expand(1, -1, batch.width)
                pairs.append(torch.cat([means, present.double()]).flatten(1).T.cpu().numpy())
            else:
                if q is not evidence.prior:
                    terms = torch.cat([terms, _drawn(evidence, q, evidence.prior, draws)], 1)
                columns, _ = _measures(terms, listed=False)
            columns["ess"] = 1 / weights.softmax(0).square().sum(0)
            if reach is not None:
                columns["outside_bins"] = (evidence.signals.abs() > reach).sum(-1).double() / batch.context_size
            frames.append(pd.DataFrame({name: column.cpu().numpy() for name, column in columns.items()}, places))
    table = pd.concat(frames).sort_index().set_axis(targets.index)
    table.insert(0, "value", targets.value)
    table.insert(1, "context_size", targets.context_size)
    listed = pd.DataFrame(np.concatenate(pairs), columns=["prior", "guide", "exact", "present"])
    return Comparison(table, log_weights, listed.astype({"present": bool}))


def _terms(evidence: Evidence, q: SubsetDistribution, selections: Tensor) -> Tensor:
    """(4, n, targets): the log prior, log q, log-likelihood and size of (n, targets or 1, width) selections."""
    log_likelihood = evidence.conditional.value(selections).log_prob(evidence.batch.value)
    terms = evidence.prior.log_prob(selections), q.log_prob(selections), log_likelihood, selections.sum(-1)
    return torch.stack(torch.broadcast_tensors(*(term.double() for term in terms)))


def _drawn(evidence: Evidence, q: SubsetDistribution, source: SubsetDistribution, draws: int) -> Tensor:
    """``_terms`` of draws from ``source``, in bounded memory."""
    at_once = max(1, ELEMENTS_AT_ONCE // evidence.batch.mask.numel())
    counts = [min(at_once, draws - first) for first in range(0, draws, at_once)]
    return torch.cat([_terms(evidence, q, source.sample((count,))) for count in counts], 1)


def _measures(terms: Tensor, listed: bool) -> tuple[dict[str, Tensor], Tensor]:
    """(targets,) measures, and the (3, n, targets) masses of the prior, the guide and the posterior.

    Draws are weighted as coming from an even mixture of the prior and the guide. That finds the
    posterior even if the guide misses it, and on common draws no divergence is negative.
    """
    log_prior, log_q, log_likelihood, size = terms
    log_source = 0.0 if listed else torch.logaddexp(log_prior, log_q)
    log_prior, log_q = (log_prior - log_source).log_softmax(0), (log_q - log_source).log_softmax(0)
    log_marginal = (log_prior + log_likelihood).logsumexp(0)
    log_posterior = log_prior + log_likelihood - log_marginal
    masses = torch.stack([log_prior, log_q, log_posterior]).exp()
    prior, q, posterior = masses

    def divergence(mass: Tensor, log_mass: Tensor) -> Tensor:
        return torch.where(mass > 0, mass * (log_mass - log_posterior), 0.0).sum(0).clamp(min=0)

    gap = divergence(q, log_q)
    distance = (q - posterior).abs().sum(0) / 2
    columns = {
        "log_marginal": log_marginal,
        "elbo": log_marginal - gap,
        "gap": gap,
        "prior_gap": divergence(prior, log_prior),
        "distance": distance if listed else torch.full_like(distance, math.nan),
        "prior_size": (prior * size).sum(0),
        "posterior_size": (posterior * size).sum(0),
    }
    return columns, masses
