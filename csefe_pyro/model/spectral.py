"""Vectors found by counting, from which training starts."""

from __future__ import annotations

import math

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize

_ITERATIONS = 4
# Added to each item's count. Otherwise every few items that keep to themselves would take a leading vector.
_MORE_ROWS = 5


class SpectralStart:
    """Starts some (items, dim) tables of random vectors from ``spectral_vectors``, each at a length of its own.

    A table that has since been set by hand, or frozen, is left as it is.
    """

    def __init__(self, tables: list[tuple[Tensor, float]]) -> None:
        self._tables = [(table, length, _checksum(table)) for table, length in tables]

    @torch.no_grad()
    def apply(self, matrix: sparse.csr_array) -> None:
        """From a rows-by-items matrix. A direction counts for what it has beyond noise, and else stays random."""
        vectors = spectral_vectors(matrix, max(table.shape[1] for table, *_ in self._tables))
        # The largest singular value of a matrix of this size whose cells are independent.
        noise = sum(map(math.sqrt, matrix.shape)) / math.sqrt(max(1, matrix.nnz))
        shares = (1 - (noise / vectors.norm(dim=0)) ** 2).clamp(min=0).sqrt()
        for table, length, checksum in self._tables:
            if table.requires_grad and math.isclose(_checksum(table), checksum):
                start = normalize(vectors[:, : table.shape[1]], dim=1) * shares[: table.shape[1]]
                start = start[:, : int(shares.count_nonzero())]
                table[:, : start.shape[1]] = length * start.to(table)


def spectral_vectors(matrix: sparse.csr_array, dim: int) -> Tensor:
    """(items, at most dim): the leading right singular vectors of presence, times their values, but for the first.

    Each row and column is divided by the root of its sum, so the first says only how common an item is. An item that
    no row holds gets zeros.
    """
    lengths, counts = np.diff(matrix.indptr), np.bincount(matrix.indices, minlength=matrix.shape[1])
    cells = (np.repeat(lengths, lengths) * (counts + _MORE_ROWS)[matrix.indices]) ** -0.5
    scaled = sparse.csr_array((cells.astype(np.float32), matrix.indices, matrix.indptr), matrix.shape)
    width = min(dim + dim // 4 + 1, *matrix.shape)
    basis = np.random.default_rng(0).standard_normal((matrix.shape[1], width), np.float32)
    for _ in range(_ITERATIONS):
        basis = torch.linalg.qr(torch.from_numpy(scaled.T @ (scaled @ basis))).Q.contiguous().numpy()
    rows = torch.from_numpy(scaled @ basis)
    squares, directions = torch.linalg.eigh(rows.T @ rows)
    vectors = torch.from_numpy(basis * (counts > 0)[:, None]) @ (directions * squares.clamp(min=0).sqrt())
    return vectors.flip(1)[:, 1 : dim + 1]


def _checksum(table: Tensor) -> float:
    return float(table.detach().double().square().sum())
