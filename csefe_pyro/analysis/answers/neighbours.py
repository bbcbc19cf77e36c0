"""Items that are alike, and pairs that attract or repel."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize

from csefe_pyro.analysis.answers.completion import Columns
from csefe_pyro.analysis.answers.cuts import Cut, columns_of
from csefe_pyro.batching.rows import Rows
from csefe_pyro.errors import InputError
from csefe_pyro.inference.ensemble import Ensemble
from csefe_pyro.model.base import Model

Usable = Callable[[np.ndarray], np.ndarray]
"""For (n,) items, which (n, items) pairs may appear."""
_PRODUCTS_AT_ONCE = 4_000_000
# To order pairs by their lower bound, this many times the number wanted are looked at.
_SHORTLIST = 20
_PAIRS_AT_ONCE = 512


def vector_name(model: Model, by: str | None) -> str:
    """``by``, checked, or else the name of the vectors that describe this model's items best."""
    names = model.vector_names
    if by not in (None, *names):
        raise InputError(f"This run's vectors are {' or '.join(names)}, not {by!r}.")
    return by or names[0]


def table(model: Model, by: str | None) -> Tensor:
    """(items, dim): the vectors of that name."""
    return model.item_vectors(vector_name(model, by)).detach()


def in_groups(ensemble: Ensemble, asked: np.ndarray, cut: Cut) -> Iterator[np.ndarray]:
    """The items to answer for at once."""
    at_once = max(1, _budget(ensemble.model) // len(ensemble.model.items) // (len(ensemble) if cut.level else 1))
    return (asked[first : first + at_once] for first in range(0, len(asked), at_once))


def similar(model: Model, ensemble: Ensemble, asked: np.ndarray, cut: Cut, by: str | None) -> Columns:
    """For each ``asked`` item as the ``query``, the other items by their cosine ``similarity`` to it."""
    queries, items = torch.from_numpy(asked).to(model.rho.device), _candidates(model, cut)

    def cosines(of: Model) -> Tensor:
        vectors = table(of, by)
        return (normalize(vectors[queries], eps=1e-30) @ normalize(vectors[items], eps=1e-30).T).clamp(-1, 1)

    return _ranked(queries, items, {"similarity": cosines(model)} | cut.interval(map(cosines, ensemble.models())), cut)


def callers(model: Model, ensemble: Ensemble, asked: np.ndarray, cut: Cut, usable: Usable | None) -> Columns:
    """For each ``asked`` item as the ``query``, the other items by the ``score`` with which each draws it."""
    queries, items = torch.from_numpy(asked).to(model.rho.device), _candidates(model, cut)
    with ensemble.answering(presence_only=True):
        bounds = cut.interval(scores_of(each, items, queries).T for each in ensemble.models())
        barred = None if usable is None else ~torch.from_numpy(usable(asked)).to(items.device)[:, items]
        return _ranked(queries, items, {"score": scores_of(model, items, queries).T} | bounds, cut, barred)


def pairs(model: Model, ensemble: Ensemble, cut: Cut, repel: bool, usable: Usable | None) -> Columns:
    """The pairs with the highest ``score``, or the lowest: the mean of each one's score for the other."""
    items, sign = _candidates(model, cut), -1 if repel else 1
    wanted = len(items) ** 2 if cut.top is None else cut.top * (_SHORTLIST if cut.order == "low" else 1)
    best, ends = model.rho.new_empty(0), items.new_empty(2, 0)
    at_once = max(1, _budget(model) // max(1, len(items)))
    with ensemble.answering(presence_only=True):
        for first in range(0, len(items), at_once):
            some, rest = items[first : first + at_once], items[first:]
            keys = _both_ways(model, some, rest) * sign
            barred = some[:, None] >= rest
            if usable is not None:
                barred |= ~torch.from_numpy(usable(some.cpu().numpy())).to(barred)[:, rest]
            found, where = keys.masked_fill_(barred, -torch.inf).reshape(-1).topk(min(wanted, int((~barred).sum())))
            best, kept = torch.cat([best, found]).topk(min(wanted, len(best) + len(found)))
            ends = torch.cat([ends, torch.stack([some[where // len(rest)], rest[where % len(rest)]])], 1)[:, kept]
        lines = {"item": ends[0], "other": ends[1], "score": sign * best}
        lines |= cut.interval(_of_pairs(each, ends) for each in ensemble.models())
    if cut.order == "low":
        # A pair surely repels if even its upper bound is low.
        order = (-lines["high"] if repel else lines["low"]).argsort(descending=True, stable=True)[: cut.top]
        lines = {name: column[order] for name, column in lines.items()}
    return columns_of(lines)


def singles(model: Model, items: np.ndarray) -> Rows:
    """A row for each of (n,) items, which holds it alone with value 1."""
    count = len(items)
    alone = sparse.csr_array((np.ones(count), items, np.arange(count + 1)), (count, len(model.items)))
    return Rows(alone, device=model.rho.device, dtype=model.rho.dtype)


def _candidates(model: Model, cut: Cut) -> Tensor:
    return torch.from_numpy(cut.candidates(len(model.items))).to(model.rho.device)


def _budget(model: Model) -> int:
    return _PRODUCTS_AT_ONCE // (model.rho.shape[1] if model.has_own_parts else 1)


def _ranked(
    queries: Tensor, items: Tensor, figures: dict[str, Tensor], cut: Cut, barred: Tensor | None = None
) -> Columns:
    """The top of (queries, items) figures, by the first of them, with no item beside itself."""
    keys = figures["low"] if cut.order == "low" else next(iter(figures.values()))
    same = queries[:, None] == items
    line, column = cut.best(keys.masked_fill(same if barred is None else same | barred, -torch.inf))
    found = {name: figure[line, column] for name, figure in figures.items()}
    return columns_of({"query": queries[line], "item": items[column]} | found)


def scores_of(model: Model, sources: Tensor, targets: Tensor) -> Tensor:
    """(sources, targets): how strongly each source, alone in a context, draws each target."""
    if not (len(sources) and len(targets)):
        return model.rho.new_empty(len(sources), len(targets))
    items, column = np.unique(targets.cpu().numpy(), return_inverse=True)
    lines = singles(model, sources.cpu().numpy()).lines(np.arange(len(sources)))
    scores = model.pair_scores(lines.crossed(items).contexts).view(len(sources), -1)
    return scores if (column == np.arange(len(column))).all() else scores[:, column]


def _both_ways(model: Model, first: Tensor, second: Tensor) -> Tensor:
    return (scores_of(model, first, second) + scores_of(model, second, first).T) / 2


def _of_pairs(model: Model, ends: Tensor) -> Tensor:
    return torch.cat([_both_ways(model, *some).diagonal() for some in ends.split(_PAIRS_AT_ONCE, 1)])
