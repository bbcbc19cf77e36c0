"""What it says of an open row that some items are known not to be in it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from torch import Tensor
from torch.nn.functional import logsigmoid, softshrink

from csefe_pyro.batching.rows import Rows
from csefe_pyro.data.dataset import Dataset, showing
from csefe_pyro.inference.ensemble import Ensemble
from csefe_pyro.model.base import Model

# The model's answers with and without an item shown need not agree. So a smaller change in the log odds than this is
# taken for noise, and no one absence divides the odds by more than this.
_NOISE, _MOST_FACTOR = 0.3, 5.0

_DRAWS = 256


class Absent:
    """The items that each row of some data is known to lack, from a (rows, items) table of them."""

    def __init__(self, model: Model, data: Dataset, cells: sparse.csr_array) -> None:
        self.cells, self._counts = cells, np.diff(cells.indptr)
        self._as_if_shown: list[Rows] = []
        for turn in range(self._counts.max()):
            having = np.flatnonzero(self._counts > turn)
            added = sparse.csr_array((np.ones(len(having)), (having, self._item(having, turn))), cells.shape)
            self._as_if_shown.append(model.rows(showing(data, data.matrix + added)))

    def logits(self, ensemble: Ensemble, rows: Rows, asked: np.ndarray) -> Tensor:
        """(asked, items): the log odds of presence, by Bayes' rule for one absent item after another.

        How much likelier that item is with a target than without it is read from what showing it does to the target.
        Absent items say much the same, so each counts for one over the root of their number.
        """
        now = (before := _open_logits(ensemble, rows, asked)).clone()
        for turn, shown in enumerate(self._as_if_shown[: self._counts[asked].max()]):
            having = np.flatnonzero(self._counts[asked] > turn)
            some, line = asked[having], rows.tensor(having)
            own, was = now[line, rows.tensor(self._item(some, turn))][:, None], before[line]
            others = rows.tensor(shown.matrix[some].toarray() == 0)
            after = was + softshrink(_levelled(_open_logits(ensemble, shown, some), was, others) - was, _NOISE)
            share = rows.tensor(self._counts[some]).to(now)[:, None].rsqrt()
            for sign in (1, -1):
                lacking = -(logsigmoid(own) + logsigmoid(sign * after) - logsigmoid(sign * was)).expm1()
                now[line] += sign * share * lacking.maximum((-own).sigmoid() / _MOST_FACTOR).clamp(min=1e-30).log()
        return now

    def _item(self, rows: np.ndarray, turn: int) -> np.ndarray:
        return self.cells.indices[self.cells.indptr[rows] + turn].astype(np.int64)


def _open_logits(ensemble: Ensemble, rows: Rows, asked: np.ndarray) -> Tensor:
    return ensemble.presence_logit(rows.lines(asked, open=True).crossed(np.arange(rows.items)), 0).view(len(asked), -1)


def _levelled(logits: Tensor, like: Tensor, counted: Tensor) -> Tensor:
    """(lines, items) log odds, shifted to expect as many items as others do. Showing any item suggests a longer row."""
    wanted = (like.sigmoid() * counted).sum(1, keepdim=True) + 1e-30
    for _ in range(4):
        logits = logits + (wanted / ((logits.sigmoid() * counted).sum(1, keepdim=True) + 1e-30)).log()
    return logits


@dataclass(frozen=True)
class Had:
    """The same for ordered rows in which no item comes twice. The ``cells`` are the items that each row has had."""

    cells: sparse.csr_array

    def logits(self, ensemble: Ensemble, rows: Rows, asked: np.ndarray) -> Tensor:
        """(asked, items): the log odds that each comes next. A window does not reach back to all that is ruled out."""
        grid = rows.lines(asked).crossed(np.arange(rows.items))
        chances = ensemble.presence_logit(grid, _DRAWS).view(len(asked), -1).double().sigmoid()
        chances = chances * rows.tensor(self.cells[asked].toarray() == 0)
        return (chances / chances.sum(1, keepdim=True)).logit(1e-15)
