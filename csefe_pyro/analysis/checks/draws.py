"""Draws of parameters, selections and values, in ArviZ's groups."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from csefe_pyro import __version__
from csefe_pyro.analysis.answers.targets import Targets, blind, check_count, generator
from csefe_pyro.analysis.checks import arviz_adapter, loo, whole_rows
from csefe_pyro.batching.batch import Batch
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.errors import InputError
from csefe_pyro.guide.foreign import name_of
from csefe_pyro.inference.ensemble import Ensemble
from csefe_pyro.inference.record import Record
from csefe_pyro.model.conditional import MAX_EXACT_CONTEXT, Conditional
from csefe_pyro.notes import warn

_MOST_BYTES, _MOST_FOR_PARAMETERS = 2_000_000_000, 500_000_000
_MOST_MEMBERS = 40
# Without a guide, selections are resampled from so many draws of the prior.
_FEWEST_CANDIDATES, _CANDIDATES_FOR_EACH = 64, 4
# Each whole row is simulated so many times, and the pairs of so many of the commonest items are counted.
_REPLICATES, _PAIRED = 5, 20
_SHOWN = {name: name for name in ("rho", "alpha", "intercept")} | {
    "prior.seeks.table": "link_seeks",
    "prior.offers.table": "link_offers",
    "prior.salience.table": "link_salience",
    "themes.evidence.table": "theme_evidence",
    "themes.effect.table": "theme_effect",
}
_BY_PAIR = ("selection", "score", "pair_target", "context_item")
_Groups = dict[str, dict[str, np.ndarray]]


def to_arviz(
    record: Record, data: Dataset, count: int | None, draws: int, seed: int, zero_weight: float | None, of_rows: bool
) -> Any:
    """See ``Fit.to_arviz``. Selections lie along ``pair``, each target's context after the last, with no padding."""
    check_count("draws", draws, 1)
    targets, plan = blind(data, record.part, count, seed), loo.plan(record, data, zero_weight)
    needed = draws * (2 * int(targets.context_size.sum()) + 36 * len(targets) + 8 * len(data))
    if needed > _MOST_BYTES:
        raise InputError(
            f"{draws:,} draws for {len(targets):,} targets and {len(data):,} rows would take {needed / 1e9:.1f} GB. "
            "Ask for fewer draws, fewer targets or fewer rows."
        )
    ensemble = record.ensemble().spread
    members = min(draws, len(ensemble), _MOST_MEMBERS)
    member_of_draw = np.arange(draws) * members // draws
    groups = _of_targets(record, ensemble, targets, np.bincount(member_of_draw), seed)
    labels, coords = _labels(targets)
    groups["constant_data"] |= labels
    dims = {name: ["pair" if name in _BY_PAIR else "target"] for group in groups.values() for name in group}

    coords["model_item"] = arviz_adapter.texts(record.model.items)
    for name, array in _parameters(record, ensemble, member_of_draw).items():
        groups["posterior"][name] = array
        dims[name] = [f"{name}_dim_{axis}" for axis in range(array.ndim - 2)]
        if array.shape[2:3] == (len(record.model.items),):
            dims[name][0] = "model_item"

    for name, (axis, labels_along, observed, drawn) in (_of_rows(record, data, draws, seed) if of_rows else {}).items():
        groups["observed_data"][name], groups["posterior_predictive"][name] = observed, drawn[None]
        dims[name], coords[axis] = [axis], arviz_adapter.texts(labels_along)

    attrs: dict[str, str | float] = {
        "inference_library": "csefe_pyro",
        "inference_library_version": __version__,
        "guide": name_of(record.guide) or "none",
        "zero_weight": record.settings.zero_weight,
        "log_likelihood": plan.note,
    }
    if plan.zero_weight is None:
        warn(f"There is no log_likelihood group. {plan.note}")
    else:
        totals, weights = loo.log_likelihoods(plan.zero_weight, record.ensemble(), data, draws)
        totals, weights = totals[:, weights > 0], weights[weights > 0]
        groups["log_likelihood"], groups["constant_data"]["row_weight"] = {"value": totals[None]}, weights.to_numpy()
        dims["log_likelihood/value"] = dims["row_weight"] = ["data_row"]
        coords["data_row"], attrs["log_likelihood_zero_weight"] = arviz_adapter.texts(weights.index), plan.zero_weight
    return arviz_adapter.from_groups(groups, coords, dims, attrs)


def _of_rows(
    record: Record, data: Dataset, draws: int, seed: int
) -> dict[str, tuple[str, Any, np.ndarray, np.ndarray]]:
    """For each figure of whole rows: its dimension, that one's labels, and its (n,) observed and (draws, n) values."""
    found, common = whole_rows.replicate(record, data, _REPLICATES, seed), record.commonest_first()[:_PAIRED]
    (first, second), items, count = np.triu_indices(len(common), 1), record.model.items, len(found.labels)

    def figures(rows: np.ndarray) -> list[np.ndarray]:
        return [rows.sum(1), rows.sum(0), (rows[:, common[first]] & rows[:, common[second]]).sum(0)]

    # A draw takes one of each row's replicates.
    picks = generator(seed).integers(_REPLICATES, size=(draws, count))
    drawn = map(np.stack, zip(*(figures(found.simulated[pick, np.arange(count)]) for pick in picks), strict=True))
    pairs = zip(items[common[first]], items[common[second]], strict=True)
    axes = {
        "row_length": ("whole_row", found.labels),
        "prevalence": ("model_item", items),
        "pair_count": ("item_pair", pairs),
    }
    return {
        name: (*axes[name], seen, each) for name, seen, each in zip(axes, figures(found.observed), drawn, strict=True)
    }


def _labels(targets: Targets) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """What describes the targets and their pairs, and the coordinates of both."""
    data, texts = targets.data, arviz_adapter.texts
    rows, items = texts(data.rows[targets.row]), texts(data.items[targets.item])
    cells = np.concatenate([targets.context(target) for target in range(len(targets))])
    context, labels = texts(data.items[data.matrix.indices[cells]]), rows + ": " + items
    owners = labels.repeat(targets.context_size)
    facts = {"row": rows, "item": items, "context_size": targets.context_size}
    return facts | {"pair_target": owners, "context_item": context}, {
        "target": labels,
        "pair": owners + " <- " + context,
    }


def _parameters(record: Record, ensemble: Ensemble, member_of_draw: np.ndarray) -> dict[str, np.ndarray]:
    """(1, draws, ...): the global latents, and the vectors, links, themes and intercepts if they have a posterior."""
    names = _SHOWN | {name: name for name in record.sites.latents}
    first = {name: value for name, value in next(iter(ensemble.draws), {}).items() if name in names}
    if len(member_of_draw) * sum(value.nbytes for value in first.values()) > _MOST_FOR_PARAMETERS:
        warn("Draws of the parameters are left out, for their size. Ask for fewer `draws=`.")
        return {}
    arrays = {name: np.empty((1, len(member_of_draw), *value.shape), np.float32) for name, value in first.items()}
    for member in np.unique(member_of_draw) if arrays else ():
        draw = ensemble.draws[member]
        for name, array in arrays.items():
            array[0, member_of_draw == member] = draw[name].cpu().numpy()
    return {names[name]: array for name, array in arrays.items()}


def _of_targets(record: Record, ensemble: Ensemble, targets: Targets, shares: np.ndarray, seed: int) -> _Groups:
    """The arrays along targets and pairs. Each of the ensemble's first members makes its share of the draws."""
    groups: _Groups = {}
    ends, draws, last_draws = targets.context_size.cumsum(), int(shares.sum()), shares.cumsum()
    at_once = max(_FEWEST_CANDIDATES, int(shares.max()) * (_CANDIDATES_FOR_EACH if record.guide is None else 1))
    with ensemble.answering(seed):
        batches = list(targets.batches(record.model, at_once))
        pairs = [
            np.concatenate([np.arange(ends[at] - targets.context_size[at], ends[at]) for at in places])
            for places, _ in batches
        ]

        def put(arrays: dict[tuple[str, str], Tensor], batch: int, span: slice | None = None) -> None:
            for (group, name), tensor in arrays.items():
                array = tensor.cpu().numpy()
                length, at = (ends[-1], pairs[batch]) if name in _BY_PAIR else (len(ends), batches[batch][0])
                if name not in groups.setdefault(group, {}):
                    groups[group][name] = np.empty((1, draws, length) if span else length, array.dtype)
                groups[group][name][(0, span) if span else ...][..., at] = array

        for member, share, last in zip(ensemble.members(), shares.tolist(), last_draws, strict=False):
            for number, (_, batch) in enumerate(batches):
                put(_drawn(record, member.conditional(batch), share), number, slice(last - share, last))
        discrete = True
        for number, (_, batch) in enumerate(batches):
            conditional = ensemble.conditional(batch)
            discrete = conditional.value(conditional.prior.sample()).support.is_discrete
            scores = conditional.slot_scores
            put({("observed_data", "value"): batch.value, ("constant_data", "score"): scores[batch.mask]}, number)
    # ArviZ tells counts from amounts by their type.
    for group in ("observed_data", "prior_predictive", "posterior_predictive") if discrete else ():
        groups[group]["value"] = groups[group]["value"].astype(np.int64)
    return groups


def _drawn(record: Record, conditional: Conditional, draws: int) -> dict[tuple[str, str], Tensor]:
    """By group and name: a batch's (draws, targets) and (draws, pairs) arrays."""
    batch, zero_weight, selects = conditional.batch, record.model.zero_weight, conditional.selects
    # Under causes the background has the first slot, and an absent target selects nothing.
    selection = batch.value.new_zeros(draws, *conditional.of_every_target.batch.mask.shape)
    log_p = conditional.log_selecting().repeat(draws, 1)
    log_q = torch.zeros_like(log_p)
    if (selecting := conditional.selecting) is not None:
        made, log_joint, log_q[:, selects] = _selections(record, batch, selecting, draws)
        selection[:, selects] = pad(made, (0, selection.shape[-1] - made.shape[-1]))
        log_p[:, selects] += log_joint
    arrays = {
        ("sample_stats", "log_p"): log_p,
        ("sample_stats", "log_q"): log_q,
        ("posterior_predictive", "value"): conditional.replicate(draws, zero_weight, selection),
        ("prior_predictive", "value"): conditional.replicate(draws, zero_weight),
    }
    for group, bits in [("posterior", selection), ("prior", conditional.prior.sample((draws,)))]:
        of_items = bits[..., -batch.width :]
        arrays[group, "selection"] = of_items.to(torch.int8)[:, batch.mask]
        arrays[group, "selection_size"] = of_items.sum(-1).int()
        if bits.shape[-1] > batch.width:
            arrays[group, "background"] = bits[..., 0].to(torch.int8)
    return arrays


def _selections(record: Record, asked: Batch, selecting: Conditional, draws: int) -> tuple[Tensor, Tensor, Tensor]:
    """(draws, targets, width) selections from the guide, or with none from the posterior; their log p and log q."""
    if record.guide is not None or selecting.batch.width <= MAX_EXACT_CONTEXT:
        q = selecting.exact_posterior() if record.guide is None else record.proposal(asked, selecting)
        selection = q.sample((draws,))
        return selection, selecting.log_joint(selection), q.log_prob(selection)
    candidates = selecting.prior.sample((max(_FEWEST_CANDIDATES, _CANDIDATES_FOR_EACH * draws),))
    log_weights = selecting.value(candidates).log_prob(selecting.batch.value)
    chosen = torch.multinomial(log_weights.softmax(0).T, draws, replacement=True).T
    selection = candidates.gather(0, chosen[..., None].expand(-1, -1, candidates.shape[-1]))
    log_p = selecting.log_joint(selection)
    return selection, log_p, log_p - log_weights.logsumexp(0) + math.log(len(candidates))
