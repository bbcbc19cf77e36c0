"""Which of a row's items explain one of them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from csefe_pyro.analysis.answers.attribution import effects
from csefe_pyro.analysis.answers.completion import DRAWS, Columns, in_row_order, listed_logits
from csefe_pyro.analysis.answers.cuts import Cut, columns_of
from csefe_pyro.analysis.answers.fact_lines import FactLines
from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.rows import Rows
from csefe_pyro.distributions.subsets import selection_probabilities
from csefe_pyro.inference.ensemble import Ensemble
from csefe_pyro.inference.record import Record

_PAIRS_AT_ONCE = 60_000


def in_groups(rows: Rows, asked: np.ndarray, exact: bool) -> Iterator[np.ndarray]:
    """Places among (questions,) rows to answer at once: singly unless the answer is ``exact``, for the same draws."""
    first = 0
    while first < len(asked):
        widths = np.maximum.accumulate(rows.lengths[asked[first : first + _PAIRS_AT_ONCE * exact + 1]])
        count = max(1, int(np.searchsorted(widths * np.arange(1, len(widths) + 1), _PAIRS_AT_ONCE)))
        yield np.arange(first, first + count)
        first += count


def explain(
    record: Record,
    ensemble: Ensemble,
    rows: Rows,
    asked: np.ndarray,
    target: np.ndarray,
    cut: Cut,
    *,
    value: np.ndarray | None,
    guide: bool,
    open: bool,
    facts: FactLines | None = None,
) -> Columns:
    """A line for each context item of each question, the best first. A question is an ``asked`` row and a ``target``.

    It conditions on each target's ``value``, or else on its presence. ``Fit.explain`` describes the columns. The
    lines of ``facts`` have positions past the model's items.
    """
    slot, own = rows.find(asked, target)
    empty = rows.lengths[asked] == (slot >= 0)
    if empty.any() and not empty.all():
        ask = partial(explain, record, ensemble, rows, cut=cut, guide=guide, open=open, facts=facts)
        return in_row_order(
            [ask(asked[at], target[at], value=None if value is None else value[at]) for at in (empty, ~empty)]
        )
    # The guide always needs a value: the one asked about, else the row's, else 1.
    observed = np.where(slot >= 0, own, 1.0) if value is None else value.astype(float)
    key = cut.order or "probability"
    with ensemble.answering(presence_only=value is None and not guide):
        batch = rows.lines_without(asked, slot, open=open).with_targets(np.arange(len(asked)), target, observed)
        each = [conditional.explanation(value is None) for conditional in ensemble.conditionals(batch)]
        found = averaged(ensemble, batch, each, value is None)
        if ensemble.spread is not ensemble and cut.level is not None:
            each = [conditional.explanation(value is None) for conditional in ensemble.spread.conditionals(batch)]
        found |= cut.interval((one["probability"] for one in each), found["probability"], (0, 1))
        if guide:
            selecting = ensemble.conditional(batch).selecting
            # Under causes an absent target selects nothing, and the first slot is the background's.
            found["guide"] = torch.zeros_like(found["probability"])
            if selecting is not None:
                found["guide"] = selection_probabilities(record.proposal(batch, selecting))[:, -batch.width :]
        shown = batch.mask
        if cut.allowed is not None:
            shown = shown & torch.isin(batch.context_items, rows.tensor(cut.allowed))
        items = batch.context_items
        found = {name: figure.expand(shown.shape) for name, figure in found.items()}
        if not ensemble.model.of_presence:
            line, column = best_first(found[key], found["score"], shown, cut.top)
            lines, question = {name: figure[line, column] for name, figure in found.items()}, line.cpu().numpy()
            return {"row": asked[question], "target": target[question]} | columns_of(
                {"item": items[line, column]} | lines
            )
        found["without"] = torch.full_like(found["probability"], math.nan, dtype=torch.float64)
        # Effects cost far more than the rest, so they are found for the lines that are shown, unless they rank them.
        wanted = shown
        if cut.order != "effect":
            wanted = torch.zeros_like(shown)
            wanted[best_first(found[key], found["score"], shown, cut.top)] = True
        found |= _effects(record, ensemble, batch, wanted, cut)
        if facts is not None and facts.labels:
            places, theirs = rows.tensor(facts.places[asked]), facts.figures(ensemble, batch, cut)
            theirs["background"] = found["background"][:, :1].expand(places.shape)
            blank = torch.full_like(theirs["score"], math.nan)
            found = {name: torch.cat([figure, theirs.get(name, blank)], 1) for name, figure in found.items()}
            items, shown = torch.cat([items, places + rows.items], 1), torch.cat([shown, places >= 0], 1)
        line, column = best_first(found[key].abs(), found["score"], shown, cut.top)
        lines = {name: figure[line, column] for name, figure in found.items()}
        of_item = column < batch.width
        lines["without"][of_item] = _without(ensemble, batch, line[of_item], column[of_item])
        question = line.cpu().numpy()
        return {"row": asked[question], "target": target[question]} | columns_of({"item": items[line, column]} | lines)


def averaged(ensemble: Ensemble, batch: Batch, each: list[dict[str, Tensor]], presence: bool) -> dict[str, Tensor]:
    """The members' explanations as one. What is conditional counts each member by how well it expected the target."""
    if len(each) == 1:
        return dict(each[0])
    members = list(ensemble.members())
    if presence:
        log_evidence = [torch.nn.functional.logsigmoid(one.presence_logit(batch, DRAWS)) for one in members]
    else:
        log_evidence = [one.log_marginal(batch, DRAWS) for one in members]
    weight = torch.stack(log_evidence).softmax(0)[..., None]
    stacked = {name: torch.stack([one[name] for one in each]) for name in each[0]}
    found = {name: figure.mean(0) for name, figure in stacked.items()}
    found |= {name: (weight * stacked[name]).sum(0) for name in ("probability", "background")}
    return found | {"error": (weight * stacked["error"]).square().sum(0).sqrt()}


def best_first(key: Tensor, tie: Tensor, shown: Tensor, top: int | None) -> tuple[Tensor, Tensor]:
    """The line and column of each line's ``shown`` cells, by falling ``key`` and then ``tie``."""
    by_tie = tie.argsort(stable=True, descending=True)
    by_key = key.masked_fill(~shown, -math.inf).gather(1, by_tie).argsort(stable=True, descending=True)
    columns = by_tie.gather(1, by_key)[:, :top]
    line, rank = shown.gather(1, columns).nonzero().T
    return line, columns[line, rank]


def _effects(record: Record, ensemble: Ensemble, batch: Batch, wanted: Tensor, cut: Cut) -> dict[str, Tensor]:
    """(targets, width) columns, which are filled at the ``wanted`` slots."""
    line, slot = wanted.nonzero().T.cpu().numpy()

    def of(members: Ensemble) -> Tensor:
        found = batch.value.new_zeros(len(members), *wanted.shape)
        found[:, line, slot] = effects(record, members, batch, line, slot)
        return found

    mean = (each := of(ensemble)).mean(0)
    each = each if ensemble.spread is ensemble or cut.level is None else of(ensemble.spread)
    return {"effect": mean} | {f"effect_{end}": bound for end, bound in cut.interval(each, mean).items()}


def _without(ensemble: Ensemble, batch: Batch, line: Tensor, column: Tensor) -> Tensor:
    """The probability of each line's target with one slot taken out. NaN if the model needs a context and has none."""
    chances = batch.value.new_full(line.shape, math.nan, dtype=torch.float64)
    possible = (batch.context_size[line] > 1) | ensemble.model.exact_presence
    if possible.any():
        line, column = line[possible], column[possible]
        fewer = batch.with_targets(line, batch.layout.item[line], left_out=column)
        chances[possible] = listed_logits(ensemble, fewer).double().sigmoid()
    return chances
