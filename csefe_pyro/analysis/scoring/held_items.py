"""A split within rows as a test: show some items of each row, and look for those that were held out."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse

from csefe_pyro.analysis.scoring.peers import Ease, best_penalty
from csefe_pyro.analysis.scoring.ranking import CELLS_AT_ONCE, TOP
from csefe_pyro.data.catalogue import moved
from csefe_pyro.data.dataset import Dataset

_TUNING_ROWS = 2_000


class HeldItems:
    """From the ``held`` and the ``shown`` items of the same rows. Those that are shown or unobserved are not ranked."""

    def __init__(self, held: Dataset, shown: Dataset, top: int) -> None:
        self._held, self._shown = moved(held.matrix, held.items, shown.items) > 0, shown.matrix > 0
        cells = held.facts.unobserved
        unobserved = sparse.csr_array(shown.matrix.shape, dtype=bool) if cells is None else cells.on(shown.items) > 0
        self._barred, self._top = self._shown + unobserved, min(top, len(shown.items))
        self.depth = top + int(unobserved.sum(1).max())
        """How long a list of items that are not shown must be to fill the top."""
        self.sizes = held.lengths - (self._held * self._shown).sum(1)
        """(rows,): the items to look for, unknown ones included."""
        self.asked = np.flatnonzero(self.sizes)

    def hits(self, score: Callable[[np.ndarray], np.ndarray], rows: np.ndarray | None = None) -> np.ndarray:
        """(asked, top): whether each of a row's best items was held out. ``score`` takes (n,) rows to (n, items)."""
        rows, found = self.asked if rows is None else rows, []
        for some in np.array_split(rows, -(-len(rows) * self._held.shape[1] // CELLS_AT_ONCE)):
            is_ranked = ~self._barred[some].toarray()
            best = torch.from_numpy(np.where(is_ranked, score(some), -np.inf)).topk(self._top).indices.numpy()
            found.append(np.take_along_axis(self._held[some].toarray() & is_ranked, best, 1))
        return np.concatenate(found)

    def hits_of_ease(self, ease: Ease) -> tuple[np.ndarray, int]:
        """Its ``hits``, at the penalty that is best for these rows, and that penalty."""

        def at(penalty: int, rows: np.ndarray | None = None) -> np.ndarray:
            return self.hits(lambda some: self._shown[some] @ ease.weights(penalty).numpy(), rows)

        sample = np.random.default_rng(0).permutation(self.asked)[:_TUNING_ROWS]
        best = best_penalty(lambda penalty: at(penalty, sample)[:, :TOP].sum())
        return at(best), best
