"""What counting says of the items in some rows: which are linked, and which keep the same company."""

from __future__ import annotations

import numpy as np
from scipy import sparse

_MOST_PARTNERS = 2_000
_PAIRS_AT_ONCE = 2_000_000
_STANDARD_ERRORS = 4.0


def links(held: sparse.csr_array, among: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """For (rows, items) ones: each item's (items, most) partners, and the share of its rows that it owes to each.

    A share is negative for a partner that keeps the item away, and zero unless the pair's count is clearly not that of
    chance, whether or not chance is taken to favour long rows. The partners are the commonest of (n,) items ``among``.
    """
    counts, lengths, by_item = held.sum(0), held.sum(1), held.T.tocsr()
    among = among[np.argsort(-counts[among], kind="stable")[:_MOST_PARTNERS]]
    chances = sorted([1 / len(lengths), lengths @ (lengths - 1) / max(1, lengths.sum()) ** 2])
    partners, shares = np.zeros((len(counts), most), np.int64), np.zeros((len(counts), most))
    of_partners, lacking = held[:, among], (1 - counts[among] / len(lengths)).clip(min=0.05)
    for items in np.array_split(np.arange(len(counts)), 1 + len(counts) * len(among) // _PAIRS_AT_ONCE):
        together, product = (by_item[items] @ of_partners).toarray(), np.outer(counts[items], counts[among])
        expected = together.clip(chances[0] * product, chances[1] * product)
        clear = (2 * abs(np.sqrt(together) - np.sqrt(expected)) > _STANDARD_ERRORS) & (items[:, None] != among)
        share = clear * (together - expected) / counts[items, None].clip(min=1) / lacking
        best = np.argsort(-abs(share), kind="stable")[:, :most]
        partners[items, : len(among)], shares[items, : len(among)] = among[best], np.take_along_axis(share, best, 1)
    return partners, shares


def directions(held: sparse.csr_array, rank: int) -> np.ndarray:
    """For (rows, items) ones: (items, rank) unit vectors, which are near each other for items that keep one company.

    They come from the leading singular vectors of the matrix, less the first, which says only how common an item is.
    """
    scaled = sparse.csr_array(held / np.sqrt(held.sum(1).clip(min=1))[:, None] / np.sqrt(held.sum(0).clip(min=1)))
    vectors = np.random.default_rng(0).standard_normal((held.shape[1], rank + 1))
    for _ in range(6):
        vectors, strengths, _ = np.linalg.svd(scaled.T @ (scaled @ vectors), full_matrices=False)
    vectors = np.pad((vectors * strengths)[:, 1:], [(0, 0), (0, rank + 1 - len(strengths))])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9)
