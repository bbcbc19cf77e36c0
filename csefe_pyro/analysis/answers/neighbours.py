"""Items that are alike, and what all questions about items share."""

from __future__ import annotations

from collections.abc import Iterator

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

_PRODUCTS_AT_ONCE = 4_000_000
_NEARLY_ONE = 1 - 1e-6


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
    at_once = max(1, budget(ensemble.model) // len(ensemble.model.items) // (len(ensemble.spread) if cut.level else 1))
    return (asked[first : first + at_once] for first in range(0, len(asked), at_once))


def similar(model: Model, ensemble: Ensemble, asked: np.ndarray, cut: Cut, by: str | None) -> Columns:
    """For each ``asked`` item as the ``query``, the other items by their cosine ``similarity`` to it."""
    items = cut.candidates(len(model.items))

    def cosines(of: Model) -> Tensor:
        vectors = table(of, by)
        return (normalize(vectors[asked], eps=1e-30) @ normalize(vectors[items], eps=1e-30).T).clamp(-1, 1)

    figures = {"similarity": cosines(model)}
    if cut.level is not None:
        # The estimates hold their error once and a draw holds it twice, which lowers every cosine. So the draws give
        # the interval its width, on Fisher's scale, and the estimate gives it its place.
        estimate, draws = (
            (_NEARLY_ONE * each).atanh()
            for each in (cosines(model), torch.stack([*map(cosines, ensemble.spread.models())]))
        )
        figures |= cut.interval((draws - draws.median(0).values + estimate).tanh(), figures["similarity"], (-1, 1))
    return ranked(asked, items, figures, cut)


def singles(model: Model, items: np.ndarray) -> Rows:
    """A row for each of (n,) items, which holds it alone with value 1."""
    count = len(items)
    alone = sparse.csr_array((np.ones(count), items, np.arange(count + 1)), (count, len(model.items)))
    return Rows(alone, device=model.rho.device, dtype=model.rho.dtype)


def budget(model: Model) -> int:
    """How many pairs of items to work on at once."""
    return _PRODUCTS_AT_ONCE // (model.rho.shape[1] if model.has_own_parts else 1)


def ranked(
    queries: np.ndarray, items: np.ndarray, figures: dict[str, Tensor], cut: Cut, barred: np.ndarray | None = None
) -> Columns:
    """The top of (queries, items) figures, by the first of them, with no item beside itself."""
    keys = figures["low"] if cut.order == "low" else next(iter(figures.values()))
    same = queries[:, None] == items
    hidden = torch.from_numpy(same if barred is None else same | barred).to(keys.device)
    line, column = cut.best(keys.masked_fill(hidden, -torch.inf))
    found = columns_of({name: figure[line, column] for name, figure in figures.items()})
    return {"query": queries[line.cpu().numpy()], "item": items[column.cpu().numpy()]} | found
