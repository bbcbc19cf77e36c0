"""Cuts the rows of a sparse matrix into batches, and samples their zeros, on any device."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.rows import Rows
from csefe_pyro.errors import InputError

DEFAULT_PAIRS = 100_000
# A target costs about as much as this many more pairs, whatever its context.
_TARGET_COST = 8
_SMALL_BATCH = 8_000
# So many zeros in an epoch cost too little to be worth the noise of thinning them.
_CHEAP_ZEROS = 200_000


class Batcher:
    """Deals rows out an epoch at a time, as lists of targets.

    Each epoch has every non-zero that has a context once, with weight 1. A row's zeros weigh
    ``zero_weight`` each. That share of them is sampled, though on large data no more than a tenth, or three
    for each non-zero if that is more. The sample carries the weight of them all. ``all_zeros`` takes every zero
    instead. ``max_zeros`` caps either.

    Rows of like length go together, so that targets times width stays within ``pairs``. With
    ``max_width``, a width above it costs no more: for work that is linear in a row's length. Batches
    are made smaller, though not tiny, where that is needed for about ``min_batches`` of them.

    The plan is made on the host from row lengths alone, so no batch waits for the device.
    """

    def __init__(
        self,
        rows: Rows | sparse.csr_array,
        *,
        pairs: int = DEFAULT_PAIRS,
        min_batches: int = 1,
        zero_weight: float = 0.1,
        max_zeros: int | None = None,
        all_zeros: bool = False,
        max_width: int | None = None,
        sparse_updates: bool = False,
        device: torch.device | str = "cpu",
    ) -> None:
        if not 0 < zero_weight < math.inf:
            raise InputError(f"The zero weight must be above 0, not {zero_weight}. The paper uses 0.1.")
        if pairs < 1 or (max_zeros is not None and max_zeros < 1):
            raise InputError("The pairs in a batch and the cap on zeros must each be at least 1.")
        self._rows = rows if isinstance(rows, Rows) else Rows(rows, device=device)
        self._device, self._items = self._rows.device, self._rows.items
        self._zero_weight = zero_weight
        self._lengths = self._rows.lengths
        self._nonzeros = np.where(self._lengths > 1, self._lengths, 0)
        absent = np.where(self._lengths > 0, self._items - self._lengths, 0)
        enough = np.maximum(0.1 * absent, 3 * self._lengths).clip(min=_CHEAP_ZEROS / max(1, len(absent)))
        wanted = absent if all_zeros else np.minimum(min(zero_weight, 1.0) * absent, enough)
        self._zeros = np.minimum(np.ceil(wanted).astype(np.int64), max_zeros or self._items)
        self._cuts = self._plan(pairs, min_batches, max_width or self._items)
        self._shares = PriorShares(self._rows) if sparse_updates else None

    def __len__(self) -> int:
        return len(self._cuts)

    @property
    def total_pairs(self) -> int:
        """The target-context pairs in an epoch, padding not counted."""
        return int((self._nonzeros * (self._lengths - 1) + self._zeros * self._lengths).sum())

    @property
    def total_weight(self) -> float:
        """The summed weight of an epoch's targets."""
        absent = self._rows.zeros[self._lengths > 0]
        return float(self._nonzeros.sum() + self._zero_weight * absent.sum())

    def epoch(self, seed: int | None = None, *, rank: int = 0, ranks: int = 1) -> Iterator[Batch]:
        """Yields the batches in random order, or with ``ranks`` above 1, one process's share of them."""
        rng = np.random.default_rng(seed)
        shuffled = rng.permutation(len(self._lengths))
        rows = shuffled[np.argsort(self._lengths[shuffled], kind="stable")]
        columns = [rows, self._lengths[rows], self._nonzeros[rows], self._zeros[rows]]
        table = torch.from_numpy(np.stack(columns)).to(self._device, non_blocking=True)
        order, seeds = rng.permutation(len(self)), rng.integers(2**62, size=len(self))
        generator = torch.Generator("cpu" if self._device.type == "meta" else self._device)
        for step in range(rank, len(self), ranks):
            first, last, piece, pieces = self._cuts[order[step]]
            generator.manual_seed(int(seeds[step]))
            batch = self._build(rows[first:last], table[:, first:last], piece, pieces, generator)
            batch = self._observed(batch)
            yield batch if self._shares is None else self._shares.added_to(batch, step, len(self))

    def _observed(self, batch: Batch) -> Batch:
        """The batch without the zeros that were not looked for. If it has nothing else, they weigh nothing."""
        if batch.facts is None or batch.row is None:
            return batch
        unobserved = self._rows.unobserved(batch.row[batch.pool].cpu().numpy(), batch.item.cpu().numpy())
        if unobserved is None or not unobserved.any():
            return batch
        if unobserved.all():
            return replace(batch, weight=torch.full_like(batch.weight, 1e-30))
        return batch.take(self._rows.tensor(np.flatnonzero(~unobserved)))

    def _plan(self, pairs: int, min_batches: int, max_width: int) -> list[tuple[int, int, int, int]]:
        """For each batch: its span of the rows sorted by length, and which piece of how many it is."""
        by_length = np.argsort(self._lengths, kind="stable")
        lengths, targets = self._lengths[by_length], (self._nonzeros + self._zeros)[by_length]
        cost = np.minimum(lengths, max_width) + _TARGET_COST
        if min_batches > 1:
            pairs = min(pairs, max(_SMALL_BATCH, int(targets @ cost) // min_batches))
        before = np.concatenate([[0], np.cumsum(targets)])
        cuts: list[tuple[int, int, int, int]] = []
        first = int(np.searchsorted(before, 0, side="right")) - 1
        while first < len(lengths):
            reach = np.searchsorted(before, before[first] + pairs // cost[first], side="right") - 1
            spent = (before[first + 1 : reach + 1] - before[first]) * cost[first:reach]
            fitting = int(np.searchsorted(spent, pairs, side="right"))
            pieces = 1 if fitting else -(-int(targets[first]) // max(1, pairs // int(cost[first])))
            last = first + max(fitting, 1)
            cuts += [(first, last, piece, pieces) for piece in range(pieces)]
            first = last
        return cuts

    def _build(self, rows: np.ndarray, table: Tensor, piece: int, pieces: int, generator: torch.Generator) -> Batch:
        """The batch of ``rows``, whose facts on the device are ``table``. A piece takes every n-th target."""
        row, length, nonzeros, zeros = table
        counts = (self._nonzeros[rows] + self._zeros[rows] - piece + pieces - 1) // pieces
        width, depth, total = int(self._lengths[rows[-1]]), int(counts.max()), int(counts.sum())
        slots = torch.arange(width, device=self._device)
        real = slots < length[:, None]
        pools = self._rows.pools(rows, on_device=row)
        pool_items, pool_values = pools.pool_items, pools.pool_values

        # Lay the targets on a (pools, depth) grid: a row's non-zeros, then one zero from each of
        # equal strata of its absent items.
        place = torch.arange(piece, piece + depth * pieces, pieces, device=self._device)
        stratum = place - nonzeros[:, None]
        absent = self._items - length
        stride = absent.double() / zeros.clamp(min=1)
        noise = torch.rand(stratum.shape, generator=generator, dtype=torch.float64, device=self._device)
        nth_absent = ((stratum + noise) * stride[:, None]).long()
        absent_before = torch.where(real, pool_items - slots, self._items)
        zero_item = nth_absent + torch.searchsorted(absent_before, nth_absent, right=True)
        present = stratum < 0
        slot = place.clamp(max=width - 1)
        zero_weight = (self._zero_weight * stride).to(pool_values.dtype)
        grids = [
            torch.where(present, pool_items[:, slot], zero_item),
            pool_values[:, slot] * present,
            torch.where(present, 1.0, zero_weight[:, None]),
            torch.arange(len(rows), device=self._device)[:, None].expand(-1, depth),
            torch.where(present, place, -1),
        ]
        flat = [grid.reshape(-1).contiguous() for grid in grids]
        if total < len(rows) * depth:
            used = (stratum < zeros[:, None]).view(-1).cumsum(0)
            kept = torch.searchsorted(used, torch.arange(1, total + 1, device=self._device))
            flat = [column[kept] for column in flat]
        item, value, weight, pool, left_out = flat
        targets = pools.with_targets(pool, item, value, left_out=left_out, depth=depth)
        return replace(targets, weight=weight, leading=-(-width // pieces), scale=len(self))


class PriorShares:
    """For sparse updates: spreads each item's prior over its appearances. An item with none is dealt to one batch."""

    def __init__(self, rows: Rows) -> None:
        has_context = np.repeat(rows.lengths > 1, rows.lengths)
        counts = np.bincount(rows.matrix.indices[has_context], minlength=rows.items)
        self._appearances = torch.tensor(counts, device=rows.device)
        self._unseen = torch.tensor(np.flatnonzero(counts == 0), device=rows.device)

    def added_to(self, batch: Batch, step: int, steps: int) -> Batch:
        """The batch with its ``touched``, as number ``step`` of an epoch of ``steps``."""
        present, unseen = batch.value > 0, self._unseen[step::steps]
        items, which = batch.item[present].unique(return_inverse=True)
        counts = batch.weight.new_zeros(len(items)).index_add_(0, which, batch.weight[present])
        share = torch.cat([counts / self._appearances[items], counts.new_ones(len(unseen))])
        return replace(batch, touched=(torch.cat([items, unseen]), share * batch.scale))
