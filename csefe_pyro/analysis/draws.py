"""Draws of selections and values for some targets, in ArviZ's groups."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from csefe_pyro import __version__
from csefe_pyro.analysis import arviz_adapter
from csefe_pyro.analysis.posterior import proposal
from csefe_pyro.analysis.targets import ELEMENTS_AT_ONCE, Targets, check_count
from csefe_pyro.data.batch import Batch
from csefe_pyro.distributions.subsets import SubsetDistribution
from csefe_pyro.distributions.values import log_absent
from csefe_pyro.errors import InputError
from csefe_pyro.guide.base import BoundGuide
from csefe_pyro.guide.evidence import Evidence
from csefe_pyro.inference.isolation import repeatable
from csefe_pyro.model.csefe import CSEFE

_MOST_BYTES = 2_000_000_000
_MOST_ROUNDS = 40
_BY_PAIR = ("selection", "score", "pair_target", "context_item")


def to_arviz(
    model: CSEFE, guide: BoundGuide | None, targets: Targets, zero_weight: float, draws: int, seed: int
) -> Any:
    """See ``Fit.to_arviz``. Selections lie along ``pair``, each target's context after the last, with no padding."""
    check_count("draws", draws, 1)
    ends = targets.context_size.cumsum()
    needed = draws * (2 * int(ends[-1]) + 36 * len(targets))
    if needed > _MOST_BYTES:
        raise InputError(
            f"{draws:,} draws for {len(targets):,} targets would take {needed / 1e9:.1f} GB. "
            "Ask for fewer draws or fewer targets."
        )
    groups: dict[str, dict[str, np.ndarray]] = {}
    with repeatable(seed, model.rho.device):
        for places, batch in targets.batches(model, draws):
            pairs = np.concatenate([np.arange(ends[at] - targets.context_size[at], ends[at]) for at in places])
            for (group, name), tensor in _arrays(model, guide, batch, zero_weight, draws).items():
                array = tensor.cpu().numpy()
                length, at = (ends[-1], pairs) if name in _BY_PAIR else (len(ends), places)
                if name not in groups.setdefault(group, {}):
                    lead = (1, draws) if array.ndim == 2 else ()
                    groups[group][name] = np.empty((*lead, length), array.dtype)
                groups[group][name][..., at] = array

    data = targets.data
    rows, items = _texts(data.rows[targets.row]), _texts(data.items[targets.item])
    cells = np.concatenate([targets.context(target) for target in range(len(targets))])
    context = _texts(data.items[data.matrix.indices[cells]])
    labels = rows + ": " + items
    owners = labels.repeat(targets.context_size)
    groups["constant_data"] |= {
        "row": rows,
        "item": items,
        "context_size": targets.context_size,
        "pair_target": owners,
        "context_item": context,
    }
    dims = {name: ["pair" if name in _BY_PAIR else "target"] for group in groups.values() for name in group}
    attrs: dict[str, str | float] = {
        "inference_library": "csefe_pyro",
        "inference_library_version": __version__,
        "guide": guide.part.name if guide else "prior",
        "zero_weight": zero_weight,
    }
    return arviz_adapter.from_groups(groups, {"target": labels, "pair": owners + " <- " + context}, dims, attrs)


def _arrays(
    model: CSEFE, guide: BoundGuide | None, batch: Batch, zero_weight: float, draws: int
) -> dict[tuple[str, str], Tensor]:
    """By group and name: a batch's (draws, targets), (draws, pairs), (targets,) and (pairs,) arrays."""
    evidence = Evidence(model, batch)
    q = proposal(guide, evidence)
    selection, size, predictor, log_prior, log_q = _draw(evidence, q, q, draws)
    prior_selection, prior_size, prior_predictor, _, _ = _draw(evidence, q, evidence.prior, draws)
    log_likelihood = evidence.log_likelihood(predictor)
    # Undoing the zero weight multiplies the mass of every non-zero by it. What is left of the
    # total renormalises the values, and reweights the prior's selections as in ``complete``.
    log_total, present = _undone(model, batch, predictor, zero_weight)
    prior_total, prior_present = _undone(model, batch, prior_predictor, zero_weight)
    again = torch.multinomial(prior_total.softmax(0).T, draws, replacement=True).T
    prior_values = _values(model, batch, prior_predictor.gather(0, again), prior_present.gather(0, again))
    # ArviZ tells counts from amounts by their type.
    kind = torch.long if model.likelihood(predictor, batch).support.is_discrete else predictor.dtype
    return {
        ("posterior", "selection"): selection,
        ("posterior", "selection_size"): size,
        ("sample_stats", "log_p"): log_prior + log_likelihood,
        ("sample_stats", "log_q"): log_q,
        ("log_likelihood", "value"): log_likelihood + (batch.value > 0) * math.log(zero_weight) - log_total,
        ("posterior_predictive", "value"): _values(model, batch, predictor, present).to(kind),
        ("prior", "selection"): prior_selection,
        ("prior", "selection_size"): prior_size,
        ("prior_predictive", "value"): prior_values.to(kind),
        ("observed_data", "value"): batch.value.to(kind),
        ("constant_data", "score"): evidence.scores[batch.mask],
    }


def _draw(evidence: Evidence, q: SubsetDistribution, source: SubsetDistribution, draws: int) -> list[Tensor]:
    """(draws, pairs) selections from ``source``, then their (draws, targets) size, predictor, log prior and log q."""
    mask, parts = evidence.batch.mask, []
    at_once = max(1, ELEMENTS_AT_ONCE // mask.numel())
    for first in range(0, draws, at_once):
        drawn = source.sample((min(at_once, draws - first),))
        bits, size = drawn.to(torch.int8)[:, mask], drawn.sum(-1).int()
        parts.append((bits, size, evidence.predictor(drawn), evidence.prior.log_prob(drawn), q.log_prob(drawn)))
    return [torch.cat(column) for column in zip(*parts, strict=True)]


def _undone(model: CSEFE, batch: Batch, predictor: Tensor, zero_weight: float) -> tuple[Tensor, Tensor]:
    """(draws, targets): ``log(P(0) + zero_weight * P(present))``, and the true probability of presence."""
    log_zero = log_absent(model.likelihood(predictor, batch), batch.value)
    logit = (-log_zero.expm1()).clamp(min=1e-37).log() - log_zero + math.log(zero_weight)
    return log_zero - logsigmoid(-logit), logit.sigmoid()


def _values(model: CSEFE, batch: Batch, predictor: Tensor, present: Tensor) -> Tensor:
    """(draws, targets) values: each non-zero with probability ``present``, and then the likelihood's first non-zero."""
    values = torch.zeros_like(predictor)
    target, draw = (torch.rand_like(present) < present).T.nonzero().T
    for attempt in range(_MOST_ROUNDS):
        if not len(target):
            break
        tries = max(1, min(2 ** (attempt + 1), ELEMENTS_AT_ONCE // len(target)))
        drawn = model.likelihood(predictor[draw, target], batch.take(target)).sample((tries,))
        found = drawn.gather(0, (drawn > 0).byte().argmax(0)[None])[0]
        values[draw, target] = found.to(values)
        target, draw = target[found == 0], draw[found == 0]
    return values


def _texts(labels: Any) -> np.ndarray:
    return np.array(
        [" / ".join(map(str, label)) if isinstance(label, tuple) else str(label) for label in labels], object
    )
