"""The sparse rows-by-items matrix, with the user's labels."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd
import torch
from scipy import sparse

from csefe_pyro.data.batch import Batch
from csefe_pyro.data.batching import DEFAULT_PAIRS, Batcher


class Dataset:
    """Rows by items. ``matrix`` is CSR with sorted indices, and stores positive values only."""

    def __init__(self, matrix: sparse.csr_array, rows: pd.Index, items: pd.Index) -> None:
        self.matrix, self.rows, self.items = matrix, rows, items

    def __len__(self) -> int:
        return len(self.rows)

    def batches(
        self,
        seed: int | None = None,
        *,
        pairs: int = DEFAULT_PAIRS,
        zero_weight: float = 0.1,
        max_zeros: int | None = None,
        device: torch.device | str = "cpu",
    ) -> Iterator[Batch]:
        """One epoch of batches for ``SVI.step``, each of at most ``pairs`` target-context pairs.

        Pass another ``seed`` each epoch: it fixes the order, and which zeros are sampled.
        """
        batcher = Batcher(self.matrix, pairs=pairs, zero_weight=zero_weight, max_zeros=max_zeros, device=device)
        return batcher.epoch(seed)
