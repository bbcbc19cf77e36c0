"""What else belongs in a row, and what is odd in it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial, reduce

import numpy as np
import torch
from torch import Tensor

from csefe_pyro.analysis.answers.absence import Absent, Had
from csefe_pyro.analysis.answers.cuts import Cut, columns_of
from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.layout import Layout, spans
from csefe_pyro.batching.rows import Rows
from csefe_pyro.distributions.present import Present
from csefe_pyro.inference.ensemble import Ensemble, mean_logit
from csefe_pyro.model.conditional import SUMMED_WIDTH

Columns = dict[str, np.ndarray]
DRAWS, _DRAWS_FOR_A_MEMBER = 1024, 128
# How many (row, item) cells are worked on at once: in closed form, with shared draws, and pairs with neither.
_CELLS, _SHARED_CELLS, _PAIRS = 2_500_000, 8_000, 200_000
# How many are held at once for intervals, over all the draws.
_HELD_CELLS = 64_000_000


def presence_logits(ensemble: Ensemble, lines: Batch, items: np.ndarray, draws: int) -> Tensor:
    """(lines, n): the log odds that each of (n,) rising items is present, given each line. Memory is bounded."""

    def of_grid(some: Batch, few: np.ndarray) -> Tensor:
        return ensemble.presence_logit(some.crossed(few), draws).view(-1, len(few))

    if not ensemble.model.pairwise:
        return of_grid(lines, items)
    budget = _SHARED_CELLS if ensemble.shares_draws else max(1, _PAIRS // lines.width)
    budget *= 1 if ensemble.model.rho.is_cpu else 32
    groups = _pieces(np.arange(len(lines.layout.row)), max(1, budget // max(len(items), lines.width)))
    return torch.cat(
        [torch.cat([of_grid(some, few) for few in _pieces(items, budget)], 1) for some in map(lines.of_lines, groups)]
    )


def in_groups(ensemble: Ensemble, rows: Rows, asked: np.ndarray, cut: Cut) -> Iterator[np.ndarray]:
    """The rows to answer at once."""
    cells = rows.items + int(rows.lengths.max(initial=0))
    budget = _CELLS if ensemble.model.exact_presence else _CELLS // 32
    budget *= 1 if ensemble.model.rho.is_cpu else 32
    return _pieces(asked, max(1, min(budget, _HELD_CELLS // (len(ensemble.spread) if cut.level else 1)) // cells))


def alike(ensemble: Ensemble, rows: Rows, asked: np.ndarray) -> list[np.ndarray]:
    """The places in ``asked`` of the rows that can share a batch, and get the answers that each would get alone.

    Rows that show nothing go apart. So does each row whose selections must be drawn, which then gets the same draws.
    """
    lengths = rows.lengths[asked]
    if ensemble.model.exact_presence:
        kind = lengths.clip(max=1)
    else:
        kind = np.where(lengths > SUMMED_WIDTH, -1 - np.arange(len(asked)), lengths)
    order = np.argsort(kind, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(kind[order])) + 1)


def at_each_draw(ensemble: Ensemble, cut: Cut, logits: Callable[..., Tensor]) -> tuple[Tensor, list[Tensor]]:
    """The ensemble's log odds, and each member's if the cut wants intervals. ``logits`` takes an ensemble,
    and how many ``draws`` of the selection to make."""
    if cut.level is None:
        return logits(ensemble, draws=DRAWS), []
    each = [logits(member, draws=_DRAWS_FOR_A_MEMBER) for member in ensemble.spread.members()]
    return mean_logit(each) if ensemble.spread is ensemble else logits(ensemble, draws=DRAWS), each


def complete(
    ensemble: Ensemble,
    rows: Rows,
    asked: np.ndarray,
    cut: Cut,
    shares: np.ndarray | None,
    open: bool,
    usable: np.ndarray | None = None,
    absent: Absent | Had | None = None,
) -> Columns:
    """For each of the ``asked`` rows, the likeliest other items: ``row``, ``item`` and ``probability``.

    Given each item's ``shares`` of the training rows, it adds ``lift``, the probability over that share. Only
    the cells that are ``usable`` (asked, items) appear, if that is given. Open rows may lack some ``absent`` items.
    """
    if len(kinds := alike(ensemble, rows, asked)) > 1:
        parts = [(asked[some], None if usable is None else usable[some]) for some in kinds]
        return in_row_order([complete(ensemble, rows, some, cut, shares, open, cells, absent) for some, cells in parts])
    fast = not ensemble.model.pairwise
    with torch.inference_mode(fast), ensemble.answering(presence_only=True):
        pools, items = rows.lines(asked, open=open), cut.candidates(rows.items)
        as_logit: Callable[[Tensor], Tensor] = torch.Tensor.double
        if absent:
            figures, each = at_each_draw(ensemble, cut, lambda of, draws: absent.logits(of, rows, asked)[:, items])
            usable = absent.cells[asked].toarray() == 0
        elif fast and (open or ensemble.zero_weight == 1):
            # The rate orders items as their probability does, so only the top's need be turned into one.
            (figures, each), as_logit = _rates(ensemble, cut, pools.crossed(items)), _logit_of_rate
        else:
            figures, each = at_each_draw(ensemble, cut, partial(presence_logits, lines=pools, items=items))
        keys, base = figures, None if shares is None else rows.tensor(shares[items])
        if cut.order == "low":
            keys = cut.interval((as_logit(one).float() for one in each), as_logit(figures).float())["low"]
        elif cut.order == "lift" and base is not None:
            keys = as_logit(figures).sigmoid() / base
        if usable is not None:
            keys.masked_fill_(~rows.tensor(usable[:, items]), -torch.inf)
        line, column = cut.best(keys if ensemble.model.window else _without_own(keys, pools.crossed(items).layout))
        found = {"probability": as_logit(figures[line, column])}
        found |= cut.interval((as_logit(one[line, column]) for one in each), found["probability"])
        found = {name: logit.sigmoid() for name, logit in found.items()}
        if base is not None:
            found["lift"] = found["probability"] / base[column]
        return {"row": asked[line.cpu().numpy()]} | columns_of({"item": rows.tensor(items)[column]} | found)


def oddities(ensemble: Ensemble, rows: Rows, asked: np.ndarray, cut: Cut) -> Columns:
    """For each of the ``asked`` rows, its least expected items and then the likeliest that it lacks.

    Each has its ``probability`` given the rest of the row, and whether it is ``present``.
    """
    unobserved = rows.unobserved(asked[:, None], np.arange(rows.items))
    missing = complete(ensemble, rows, asked, cut, None, False, None if unobserved is None else ~unobserved)
    parts = [missing | {"present": np.zeros(len(missing["row"]), bool)}]
    allowed = np.arange(rows.items) if cut.allowed is None else cut.allowed
    for group in _by_pairs(rows, asked[rows.lengths[asked] > 1]):
        with ensemble.answering(presence_only=True):
            lines = rows.lines(group)
            layout, (pool, slot, _) = lines.layout, spans(lines.layout.lengths)
            batch = lines.with_targets(pool, layout.items, left_out=slot)
            logits, each = at_each_draw(ensemble, cut, partial(listed_logits, batch=batch))
            found = {"probability": logits} | cut.interval(each, logits)
            keys = logits.new_full((len(group), layout.width), -torch.inf)
            keys[pool, slot] = torch.where(torch.isin(batch.item, rows.tensor(allowed)), -logits, -torch.inf)
            line, column = cut.best(keys)
            target = layout.starts[line] + column
            odd = {"item": batch.item[target]} | {name: each[target].double().sigmoid() for name, each in found.items()}
        parts.insert(0, {"row": group[line.cpu().numpy()]} | columns_of(odd) | {"present": np.ones(len(line), bool)})
    return in_row_order(parts)


def in_row_order(parts: list[Columns]) -> Columns:
    """The lines of several answers by ``row``, and otherwise as they stand."""
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    order = np.argsort(joined["row"], kind="stable")
    return {name: column[order] for name, column in joined.items()}


def listed_logits(ensemble: Ensemble, batch: Batch, draws: int = DRAWS) -> Tensor:
    """(targets,): ``presence_logit`` of a list of any length."""
    at_once = max(1, (_PAIRS if ensemble.model.pairwise else _CELLS) // batch.width)
    if len(batch) <= at_once:
        return ensemble.presence_logit(batch, draws)
    pieces = _pieces(np.arange(len(batch)), at_once)
    return torch.cat([ensemble.presence_logit(batch.take(some), draws) for some in pieces])


def _rates(ensemble: Ensemble, cut: Cut, grid: Batch) -> tuple[Tensor, list[Tensor]]:
    """``at_each_draw`` for a grid's (lines, n) rates. The first is the rate of the mean probability."""

    def rates(of: Ensemble) -> Iterator[Tensor]:
        return (conditional.rate.view(len(grid.layout.row), -1) for conditional in of.conditionals(grid))

    each = [] if cut.level is None else list(rates(ensemble.spread))
    own = iter(each) if each and ensemble.spread is ensemble else rates(ensemble)
    if len(ensemble) == 1:
        return next(own), each
    total = reduce(torch.Tensor.add_, (rate.neg().expm1_() for rate in own))
    return total.div_(len(ensemble)).clamp_(min=-1 + 1e-7).log1p_().neg_(), each


def _pieces(whole: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (whole[first : first + size] for first in range(0, len(whole), size))


def _logit_of_rate(rate: Tensor, /) -> Tensor:
    return Present(rate.double()).logits


def _by_pairs(rows: Rows, asked: np.ndarray) -> Iterator[np.ndarray]:
    """Groups of rows of like length, each of a bounded number of pairs."""
    asked = asked[np.argsort(rows.lengths[asked], kind="stable")]
    ends = np.flatnonzero(np.diff((rows.lengths[asked] ** 2).cumsum() // _PAIRS)) + 1
    return (group for group in np.split(asked, ends) if len(group))


def _without_own(keys: Tensor, grid: Layout) -> Tensor:
    """Sets the (lines, n) keys of the items that are in each line of a grid to minus infinity."""
    own = (column := grid.column_of[0, grid.items]) >= 0
    return keys.index_put_((grid.entry_line[own], column[own]), keys.new_full((), -torch.inf))
