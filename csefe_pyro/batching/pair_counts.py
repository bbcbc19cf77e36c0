"""How often rare items meet each target, and those counts lined up with a batch's contexts."""

from __future__ import annotations

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from csefe_pyro.batching.layout import Layout, at, spans
from csefe_pyro.batching.link_sums import Among

# A longer row says next to nothing of any pair, and would cost the square of its length.
_LONGEST_ROW = 2000
# Only so many of its partners are looked at to see whether an item is a bystander.
_STRONGEST = 32
# Sums that nobody reads are spread over so many places, so that each need not wait for the last.
_SPARE = 16
# On a CPU, and on a GPU.
_PAIRS_AT_ONCE = 2_000_000, 50_000_000


class PairCounts(nn.Module):
    """For each item but the ``common`` ones: the ``partners`` that it meets most, for how common they are.

    A pair's weight is the sum of ``1 / sqrt(length)`` over the rows that hold both. A pair that one row or one
    person alone holds is not kept. The link from an item to a partner is ``weight ** power / count ** damping``, with
    the item's own count.
    """

    def __init__(self, items: int, common: int, partners: int, power: float, damping: float) -> None:
        super().__init__()
        self._common, self._power, self._damping = common, power, damping
        self._row_codes = np.empty(0, np.uint64)
        self.is_common = nn.Buffer(torch.zeros(items, dtype=torch.bool))
        self.counts = nn.Buffer(torch.zeros(items, dtype=torch.float32))
        """(items,): the rows that hold each."""
        self.partner = nn.Buffer(torch.zeros(items, partners, dtype=torch.int32))
        self.weight = nn.Buffer(torch.zeros(items, partners, dtype=torch.float32))
        self.rows = nn.Buffer(torch.zeros(items, partners, dtype=torch.uint8))
        """(items, partners): those that hold the pair, up to 255. It is 0 where an item has fewer partners."""
        self.cutoff = nn.Buffer(torch.zeros(items, dtype=torch.float32))
        """(items,): the merit of the best pair that there was no room for."""
        self.known = nn.Buffer(torch.tensor(0))
        """How many items there were when it last counted. A warm start may have added more."""

    def common(self) -> Among:
        """The items whose links are not counted."""
        return Among(self.is_common, self._common)

    def count(self, matrix: sparse.csr_array, holder: np.ndarray, add: bool = False) -> None:
        """Counts a rows-by-items matrix in bounded memory: afresh, or to ``add`` to the pairs that were kept.

        ``holder`` (rows,) numbers the people whose rows they are. The first count decides which items are common.
        """
        items, partners = self.partner.shape
        for table in (self.is_common, self.counts, self.rows):
            table[int(self.known) :] = 0
        self.known.fill_(items)
        bounds, item, who = (torch.tensor(each).to(self.known) for each in (matrix.indptr, matrix.indices, holder))
        self.counts.mul_(add).add_(item.bincount(minlength=items))
        if not self.is_common.any():
            self.is_common[self.counts.argsort(descending=True, stable=True)[: self._common]] = True
        self._row_codes = self._row_codes if add else self._row_codes[:0]
        self.recognise(matrix)

        lengths = bounds.diff()
        row = spans(lengths)[0]
        calls = ((lengths <= _LONGEST_ROW)[row] & ~self.is_common[item]).nonzero()[:, 0]
        caller, order = item[calls].sort()
        row = row[calls[order]]
        cost = torch.full_like(self.counts, partners, dtype=torch.int64).index_add_(0, caller, lengths[row])
        ends = (cost.cumsum(0) // _PAIRS_AT_ONCE[not item.is_cpu]).unique_consecutive(return_counts=True)[1].cumsum(0)
        first, start = 0, 0
        for last, end in zip(ends.tolist(), torch.searchsorted(caller, ends).tolist(), strict=True):
            some = row[start:end]
            call, slot, _ = spans(lengths[some])
            pairs = at(caller[start:end] * items, call) + at(item, at(bounds[some], call) + slot)
            pairs, order = pairs.sort()
            if not add:  # Most pairs are of one row alone, and will not be kept.
                again = ((pairs == pairs.roll(1)) | (pairs == pairs.roll(-1))).nonzero()[:, 0]
                pairs, order = at(pairs, again), at(order, again)
            of = at(some, at(call, order))
            self._keep_best(slice(first, last), pairs, at(who, of), self._share(at(lengths, of)), add)
            first, start = last, end

    def recognise(self, matrix: sparse.csr_array) -> None:
        """Notes that some rows are among those counted. No saved run holds that."""
        self._row_codes = np.union1d(self._row_codes, _row_codes(matrix))

    def were_counted(self, matrix: sparse.csr_array) -> np.ndarray:
        """(rows,): whether each is known to be among the rows that were counted."""
        return np.isin(_row_codes(matrix), self._row_codes) & (np.diff(matrix.indptr) <= _LONGEST_ROW)

    def sums(self, layout: Layout) -> Tensor:
        """(targets,): the sums of the links from their contexts."""
        held, lines = layout.held, len(layout.row) // len(layout.grid)
        entries, real = layout.by_block(layout.entry_line, layout.block_room[1])
        calls, nth = layout.real.take(entries) * real, layout.entry_line.take(entries) % lines
        numbers, items, own = entries[:, :0], entries[:, :0], None
        if held is not None:
            numbers, real = layout.by_block(held.line, layout.block_room[0])
            items = held.item.take(numbers).where(real, layout.catalogue)
        places, width = _places(layout, items)
        line, real = numbers if held is None else held.line.take(numbers), items < layout.catalogue
        cells, on_grid, of_held = line % lines * width + places.gather(1, items), [], []
        for block, caller in enumerate(layout.items.take(entries)):
            partner, weight, rows = (each.index_select(0, caller) for each in (self.partner, self.weight, self.rows))
            cell = at(places[block], partner).add_(width * nth[block, :, None].int())
            if held is not None and layout.counted is not None:
                shares = self._share(layout.counted.take(line[block])) * real[block]
                own = at(shares.new_zeros(lines * width).index_copy_(0, cells[block], shares), cell)
            links = self._links(caller[:, None], partner, weight, rows, own, calls[block, :, None])
            sums = links.new_zeros(lines * width).index_add_(0, cell.view(-1), links.view(-1))
            on_grid.append(sums.view(lines, width)[:, : layout.columns])
            of_held.append(sums.take(cells[block]) * real[block])
        sums = torch.cat(on_grid).view(-1)
        if not len(layout.line):
            return sums
        if held is None:
            return torch.cat([sums, self.by_slot(layout.without_grid()).sum(-1)])
        return torch.cat([sums, sums.new_zeros(len(layout.line)).index_add_(0, numbers.flatten(), torch.cat(of_held))])

    def reach(self, layout: Layout, blocks: int) -> Tensor:
        """(blocks, items): roughly how many lines of each block should hold each item, over the root of its count.

        A sample of zeros in proportion to that leaves all items about as little noise, beside that of their non-zeros.
        """
        caller, block = layout.items, layout.entry_line // (len(layout.row) // blocks)
        partner, weight = (each.index_select(0, caller) for each in (self.partner, self.weight))
        shares = weight.mul_((layout.real / self.counts.take(caller).clamp(min=1)).to(weight)[:, None])
        cells = partner.add_((block * layout.catalogue).int()[:, None])
        sums = shares.new_zeros(blocks * layout.catalogue).index_add_(0, cells.view(-1), shares.view(-1))
        return sums.view(blocks, -1).mul_(self.counts.clamp(min=1).rsqrt())

    def by_slot(self, layout: Layout) -> Tensor:
        """(targets, width): the link from each slot of their contexts."""
        (line, item, _), (items, values) = layout.targets(), layout.padded
        callers, by_line = items[..., None], layout.by_line
        # Each caller's partners are sorted, and its line's targets are looked up among them.
        partner = torch.where(self.rows[items] > 0, self.partner[items], -1)
        partner, order = partner.sort()
        wanted = by_line.table(item.int())[:, None].expand(-1, layout.width, -1).contiguous()
        nth = torch.searchsorted(partner, wanted).clamp_(max=partner.shape[-1] - 1)
        place, found = callers * partner.shape[-1] + order.gather(-1, nth), partner.gather(-1, nth) == wanted
        own = None
        if layout.counted is not None:
            own = by_line.table(layout.holds(line, item))[:, None] * self._share(layout.counted)[:, None, None]
        tables = self.weight.take(place), self.rows.take(place) * found
        links = by_line.flat(self._links(callers, wanted, *tables, own, values.sign()[..., None]).mT)
        inside = torch.arange(layout.width, device=line.device) < layout.pool_size[len(layout.row) :, None]
        return torch.cat([links[: layout.cells], links[layout.cells :].gather(1, layout.slots) * inside])

    def explained_away(self, links: Tensor, callers: Tensor, targets: Tensor) -> Tensor:
        """(targets, width) links from (targets, width) callers, with the same sums. The caller that best predicts a
        target takes the share of each other link that is owed to their coming together."""
        partner, rows = (each[:, :_STRONGEST][callers] for each in (self.partner, self.rows))

        def met(items: Tensor) -> Tensor:
            return (rows * (partner == items[:, None, None])).sum(-1).to(links)

        with_target = met(targets) * links.sign()
        chance, best = (with_target / (self.counts.take(callers) + 1)).max(1, keepdim=True)
        owed = links * (met(callers.gather(1, best)[:, 0]) * chance / with_target.clamp(min=1)).clamp(max=1)
        return (links - owed).scatter_add(1, best, owed.sum(1, keepdim=True))

    def _share(self, lengths: Tensor) -> Tensor:
        """What rows of some lengths give to the weight of each of their pairs. A length of 0 gives nothing."""
        return lengths.clamp(min=1).to(self.weight).rsqrt() * lengths.sign()

    def _links(
        self, caller: Tensor, partner: Tensor, weight: Tensor, rows: Tensor, own: Tensor | None, real: Tensor
    ) -> Tensor:
        """Of pairs that broadcast. ``own`` is what the line's own row gave to the weight of each. That is taken out of
        the counts, which would otherwise give the target's presence away."""
        kept = rows.to(weight)
        if own is not None:
            weight = weight - own
            margin = at(self.counts.rsqrt(), partner).mul_(weight).sub_(self.cutoff.take(caller))
            # As floats, since a CPU is several times slower with masks.
            enough = margin.sign_().add_(1).minimum(kept - 2).clamp_(0, 1)
            kept = kept.mul_(enough.sub_(1).mul_(own.sign()).add_(1))
        damped = self.counts.take(caller).clamp(min=1) ** -self._damping * real
        return weight.clamp(min=1e-6).log2_().mul_(self._power).exp2_().mul_(kept.sign_()) * damped

    def _keep_best(self, callers: slice, pairs: Tensor, who: Tensor, weights: Tensor, add: bool) -> None:
        """From the (n,) rising codes of some pairs, which repeat, and the holder and the weight of each."""
        (items, partners), figures = self.partner.shape, torch.stack([torch.ones_like(weights), weights])
        if add:
            caller, nth = self.rows[callers].nonzero().T
            place = (caller + callers.start) * partners + nth
            pairs, order = torch.cat([pairs, (caller + callers.start) * items + self.partner.take(place)]).sort()
            who = torch.cat([who, torch.full_like(place, -1)])[order]
            figures = torch.cat([figures, torch.stack([self.rows.take(place), self.weight.take(place)])], 1)[:, order]
        pairs, which = pairs.unique_consecutive(return_inverse=True)
        rows, weight = (each.new_zeros(len(pairs)).index_add_(0, which, each) for each in figures)
        others = (who < 0) | ((who != who.roll(1)) & (which == which.roll(1)))
        several = rows.new_zeros(len(pairs)).index_add_(0, which, others.to(rows)) > 0
        usable = (several & (pairs // items != pairs % items)).nonzero()[:, 0]
        caller, partner = pairs[usable] // items, pairs[usable] % items
        merit = weight[usable] * self.counts[partner].rsqrt()
        # The bits of a positive float are in the order of the floats.
        order = ((caller << 32) - merit.float().view(torch.int32)).argsort(stable=True)
        rank = torch.arange(len(order), device=order.device) - torch.searchsorted(caller, caller)
        kept, next_best = order[rank < partners], order[rank == partners]
        place = (caller * partners + rank)[rank < partners]
        for table, found in (
            (self.partner, partner),
            (self.weight, weight[usable]),
            (self.rows, rows[usable].clamp(max=255)),
        ):
            table[callers] = 0
            table.view(-1)[place] = found[kept].to(table)
        self.cutoff[callers] = 0
        self.cutoff[caller[next_best]] = merit[next_best].to(self.cutoff)


def _places(layout: Layout, held: Tensor) -> tuple[Tensor, int]:
    """(blocks, items + 1): where a line keeps each item's sum, and how many such places it has. The grid's columns come
    first, then a few for the items that nobody asks of, and then one for each of the block's (blocks, n) ``held``."""
    places, width = layout.column_of, layout.columns + _SPARE
    if not layout.grid_is_whole:
        own = torch.arange(width, width + held.shape[1], device=layout.device).where(places.gather(1, held) < 0, -1)
        places, width = places.scatter_reduce(1, held, own, "amax"), width + held.shape[1]
    spare = layout.columns + torch.arange(layout.catalogue + 1, device=layout.device) % _SPARE
    return places.where(places >= 0, spare).int(), width


def _row_codes(matrix: sparse.csr_array) -> np.ndarray:
    """(rows,): a hash of each one's set of items."""
    codes = np.random.default_rng(0).integers(2**64, size=matrix.shape[1], dtype=np.uint64)
    return np.diff(np.append(np.uint64(0), codes[matrix.indices].cumsum())[matrix.indptr])
