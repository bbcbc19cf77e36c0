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
from csefe_pyro.analysis.targets import blind, check_count
from csefe_pyro.data.batch import Batch
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.distributions.values import log_absent
from csefe_pyro.errors import InputError
from csefe_pyro.guide.foreign import name_of
from csefe_pyro.inference.record import Record
from csefe_pyro.model.conditional import Conditional

_MOST_BYTES = 2_000_000_000
_MOST_ROUNDS = 400
_BY_PAIR = ("selection", "score", "pair_target", "context_item")


def to_arviz(record: Record, data: Dataset, count: int | None, draws: int, seed: int) -> Any:
    """See ``Fit.to_arviz``. Selections lie along ``pair``, each target's context after the last, with no padding."""
    check_count("draws", draws, 1)
    targets = blind(data, record.part, count, seed)
    ends = targets.context_size.cumsum()
    needed = draws * (2 * int(ends[-1]) + 36 * len(targets))
    if needed > _MOST_BYTES:
        raise InputError(
            f"{draws:,} draws for {len(targets):,} targets would take {needed / 1e9:.1f} GB. "
            "Ask for fewer draws or fewer targets."
        )
    groups: dict[str, dict[str, np.ndarray]] = {}
    model, ensemble, zero_weight = record.model, record.ensemble(), record.settings.zero_weight
    with ensemble.answering(seed):
        for places, batch in targets.batches(model, draws):
            pairs = np.concatenate([np.arange(ends[at] - targets.context_size[at], ends[at]) for at in places])
            for (group, name), tensor in _arrays(record, ensemble.conditional(batch), draws).items():
                array = tensor.cpu().numpy()
                length, at = (ends[-1], pairs) if name in _BY_PAIR else (len(ends), places)
                if name not in groups.setdefault(group, {}):
                    lead = (1, draws) if array.ndim == 2 else ()
                    groups[group][name] = np.empty((*lead, length), array.dtype)
                groups[group][name][..., at] = array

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
        "guide": name_of(record.guide) or "prior",
        "zero_weight": zero_weight,
    }
    return arviz_adapter.from_groups(groups, {"target": labels, "pair": owners + " <- " + context}, dims, attrs)


def _arrays(record: Record, conditional: Conditional, draws: int) -> dict[tuple[str, str], Tensor]:
    """By group and name: a batch's (draws, targets), (draws, pairs), (targets,) and (pairs,) arrays."""
    batch, zero_weight = conditional.batch, record.settings.zero_weight
    q = record.proposal(batch, conditional)
    selection, prior_selection = q.sample((draws,)), conditional.prior.sample((draws,))
    values = conditional.value(selection)
    log_likelihood = values.log_prob(batch.value)
    # Undoing the zero weight multiplies the mass of every non-zero by it. What is left of the
    # total renormalises the values, and reweights the prior's selections as in ``complete``.
    log_total, present = _undone(values, batch, zero_weight)
    again = torch.multinomial(
        _undone(conditional.value(prior_selection), batch, zero_weight)[0].softmax(0).T, draws, replacement=True
    ).T
    prior_values = conditional.value(prior_selection.gather(0, again[..., None].expand_as(prior_selection)))
    # ArviZ tells counts from amounts by their type.
    kind = torch.long if values.support.is_discrete else log_likelihood.dtype
    return {
        ("posterior", "selection"): selection.to(torch.int8)[:, batch.mask],
        ("posterior", "selection_size"): selection.sum(-1).int(),
        ("sample_stats", "log_p"): conditional.prior.log_prob(selection) + log_likelihood,
        ("sample_stats", "log_q"): q.log_prob(selection),
        ("log_likelihood", "value"): log_likelihood + (batch.value > 0) * math.log(zero_weight) - log_total,
        ("posterior_predictive", "value"): _values(values, present).to(kind),
        ("prior", "selection"): prior_selection.to(torch.int8)[:, batch.mask],
        ("prior", "selection_size"): prior_selection.sum(-1).int(),
        ("prior_predictive", "value"): _values(prior_values, _undone(prior_values, batch, zero_weight)[1]).to(kind),
        ("observed_data", "value"): batch.value.to(kind),
        ("constant_data", "score"): conditional.scores.dense[batch.mask],
    }


def _undone(values: Any, batch: Batch, zero_weight: float) -> tuple[Tensor, Tensor]:
    """(draws, targets): ``log(P(0) + zero_weight * P(present))``, and the true probability of presence."""
    log_zero = log_absent(values, batch.value)
    logit = (-log_zero.expm1()).clamp(min=1e-37).log() - log_zero + math.log(zero_weight)
    return log_zero - logsigmoid(-logit), logit.sigmoid()


def _values(values: Any, present: Tensor) -> Tensor:
    """(draws, targets) values: each non-zero with probability ``present``, and then the likelihood's first non-zero."""
    found, wanted = torch.zeros_like(present), torch.rand_like(present) < present
    for _ in range(_MOST_ROUNDS):
        if not wanted.any():
            break
        found = torch.where(wanted, values.sample().to(found), found)
        wanted &= found == 0
    return found


def _texts(labels: Any) -> np.ndarray:
    return np.array(
        [" / ".join(map(str, label)) if isinstance(label, tuple) else str(label) for label in labels], object
    )
