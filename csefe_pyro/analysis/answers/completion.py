"""What else belongs in a row, and what is odd in it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from csefe_pyro.analysis.answers.absence import Absent
from csefe_pyro.analysis.answers.cuts import Cut, columns_of
from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.layout import Layout, ranks
from csefe_pyro.batching.rows import Rows
from csefe_pyro.inference.ensemble import Ensemble

Columns = dict[str, np.ndarray]
DRAWS = 1024
# How many (row, item) cells are worked on at once: in closed form, with shared draws, and pairs with neither.
_CELLS, _SHARED_CELLS, _PAIRS = 2_500_000, 8_000, 200_000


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
    """The rows to answer at once. A model that needs draws takes them singly, so that each gets the same draws."""
    cells = (rows.items + int(rows.lengths.max(initial=0))) * (len(ensemble) if cut.level else 1)
    at_once = max(1, _CELLS // cells) if ensemble.model.exact_presence else 1
    return _pieces(asked, at_once)


def complete(
    ensemble: Ensemble,
    rows: Rows,
    asked: np.ndarray,
    cut: Cut,
    shares: np.ndarray | None,
    open: bool,
    usable: np.ndarray | None = None,
    absent: Absent | None = None,
) -> Columns:
    """For each of the ``asked`` rows, the likeliest other items: ``row``, ``item`` and ``probability``.

    Given each item's ``shares`` of the training rows, it adds ``lift``, the probability over that share. Only
    the cells that are ``usable`` (asked, items) appear, if that is given. Open rows may lack some ``absent`` items.
    """
    bare = rows.lengths[asked] == 0
    if bare.any() and not bare.all():
        parts = [(asked[some], None if usable is None else usable[some]) for some in (bare, ~bare)]
        return in_row_order([complete(ensemble, rows, some, cut, shares, open, cells, absent) for some, cells in parts])
    fast = not ensemble.model.pairwise
    with torch.inference_mode(fast), ensemble.answering(presence_only=True):
        pools, items = rows.lines(asked, open=open), cut.candidates(rows.items)

        def logits(each: Ensemble) -> Tensor:
            return absent.logits(each, rows, asked)[:, items] if absent else presence_logits(each, pools, items, DRAWS)

        if absent:
            keys, chance, usable = logits(ensemble), _of_logit, absent.cells[asked].toarray() == 0
        elif fast and len(ensemble) == 1 and (open or ensemble.zero_weight == 1):
            # The rate orders items as their probability does, so only the top's need be turned into one.
            keys, chance = ensemble.conditional(pools.crossed(items)).rate.view(-1, len(items)), _of_rate
        else:
            keys, chance = logits(ensemble), _of_logit
        figures = keys
        bounds = cut.interval(map(logits, ensemble.members()))
        base = None if shares is None else rows.tensor(shares[items])
        if cut.order == "low":
            keys = bounds["low"]
        elif cut.order == "lift" and base is not None:
            keys = chance(keys) / base
        if usable is not None:
            keys.masked_fill_(~rows.tensor(usable[:, items]), -torch.inf)
        line, column = cut.best(_without_own(keys, pools.layout, items))
        found = {"probability": chance(figures[line, column])}
        found |= {name: _of_logit(bound[line, column]) for name, bound in bounds.items()}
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
            layout, (pool, slot) = lines.layout, ranks(lines.layout.lengths)
            batch = lines.with_targets(pool, layout.items, left_out=slot)
            logits = listed_logits(ensemble, batch)
            found = {"probability": logits} | cut.interval(listed_logits(each, batch) for each in ensemble.members())
            keys = logits.new_full((len(group), layout.width), -torch.inf)
            keys[pool, slot] = torch.where(torch.isin(batch.item, rows.tensor(allowed)), -logits, -torch.inf)
            line, column = cut.best(keys)
            target = rows.tensor(layout.starts)[line] + column
            odd = {"item": batch.item[target]} | {name: each[target].double().sigmoid() for name, each in found.items()}
        parts.insert(0, {"row": group[line.cpu().numpy()]} | columns_of(odd) | {"present": np.ones(len(line), bool)})
    return in_row_order(parts)


def in_row_order(parts: list[Columns]) -> Columns:
    """The lines of several answers by ``row``, and otherwise as they stand."""
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    order = np.argsort(joined["row"], kind="stable")
    return {name: column[order] for name, column in joined.items()}


def listed_logits(ensemble: Ensemble, batch: Batch) -> Tensor:
    """(targets,): ``presence_logit`` of a list of any length."""
    at_once = max(1, (_PAIRS if ensemble.model.pairwise else _CELLS) // batch.width)
    if len(batch) <= at_once:
        return ensemble.presence_logit(batch, DRAWS)
    pieces = _pieces(np.arange(len(batch)), at_once)
    return torch.cat([ensemble.presence_logit(batch.take(some), DRAWS) for some in pieces])


def _pieces(whole: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (whole[first : first + size] for first in range(0, len(whole), size))


def _of_rate(rate: Tensor, /) -> Tensor:
    return -(-rate.double()).expm1()


def _of_logit(logit: Tensor, /) -> Tensor:
    return logit.double().sigmoid()


def _by_pairs(rows: Rows, asked: np.ndarray) -> Iterator[np.ndarray]:
    """Groups of rows of like length, each of a bounded number of pairs."""
    asked = asked[np.argsort(rows.lengths[asked], kind="stable")]
    ends = np.flatnonzero(np.diff((rows.lengths[asked] ** 2).cumsum() // _PAIRS)) + 1
    return (group for group in np.split(asked, ends) if len(group))


def _without_own(keys: Tensor, layout: Layout, items: np.ndarray) -> Tensor:
    """Sets the (lines, n) keys of the items that are in each line to minus infinity."""
    column = np.searchsorted(items, layout.items).clip(max=len(items) - 1)
    own = items[column] == layout.items
    cells = layout.tensor(layout.entry_line[own]), layout.tensor(column[own])
    return keys.index_put_(cells, keys.new_full((), -torch.inf))
