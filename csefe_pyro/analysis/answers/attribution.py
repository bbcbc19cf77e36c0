"""What each item of a context does to its target's log odds, all told: its Shapley value.

A context is reached from one of typical items alone by putting its own items in, one at a time. An item's effect is
the change that it makes then, averaged over some orders. So twins share their credit, the context keeps its length
throughout, and the effects add up to the whole difference.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from csefe_pyro.analysis.answers.association import Association
from csefe_pyro.analysis.answers.completion import DRAWS
from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.layout import Layout
from csefe_pyro.inference.ensemble import Ensemble
from csefe_pyro.inference.record import Record

# Each order is also taken backwards, which alone shares out exactly what any two items do together. A context has as
# many orders as keep them times its length within so many steps.
_MOST_ORDERS, _STEPS = 6, 64
_STAND_INS, _COMMON = 16, 128
_SLOTS_AT_ONCE = 200_000


def effects(record: Record, ensemble: Ensemble, batch: Batch, line: np.ndarray, slot: np.ndarray) -> Tensor:
    """(members, n): the effects of n slots, in a batch that has one target for each line, and leaves nothing out."""
    layout, lengths = batch.layout, batch.layout.lengths.cpu().numpy()
    found = batch.value.new_zeros(len(ensemble), len(line))
    stand_ins = _stand_ins(record, layout.item.cpu().numpy())
    for length in np.unique(lengths[line]):
        at = np.flatnonzero(lengths[line] == length)
        turns, shifts = _orders(length)
        # A step is a line, an order, and the number of the line's own items that are in by then.
        shape = len(layout.row), len(turns), length + 1
        before = np.ravel_multi_index((line[at], np.arange(len(turns))[:, None], turns[:, slot[at]]), shape)
        steps, place = np.unique([before, before + 1], return_inverse=True)
        logits = []
        for some in np.array_split(steps, min(len(steps), len(steps) * length // _SLOTS_AT_ONCE + 1)):
            lines, order, count = np.array(np.unravel_index(some, shape))
            typical = stand_ins[lines[:, None], (np.arange(length) + shifts[order, None]) % stand_ins.shape[1]]
            mixed = replace(batch, _layout=_mixed(layout, lines, turns[order] < count[:, None], typical), values=None)
            draws = max(1, DRAWS // len(turns) // len(ensemble))
            logits.append(torch.stack([_logits(member, mixed, draws) for member in ensemble.members()]))
        without, within = torch.cat(logits, 1)[:, place.reshape(2, *before.shape)].unbind(1)
        found[:, at] = (within - without).mean(1).to(found)
    return found


def _logits(member: Ensemble, batch: Batch, draws: int) -> Tensor:
    # The same draws each time, so that their noise leaves the differences.
    with member.answering(presence_only=True):
        return member.presence_logit(batch, draws)


def _orders(length: int) -> tuple[np.ndarray, np.ndarray]:
    """The (orders, length) turn of each slot, and (orders,) shifts that give each slot other stand-ins."""
    count, random = int(np.clip(_STEPS // length, 1, _MOST_ORDERS)), np.random.default_rng(0)
    turns = random.random((count, length)).argsort(1)
    return np.concatenate([turns, length - 1 - turns]), np.tile(np.arange(count), 2)


def _stand_ins(record: Record, targets: np.ndarray) -> np.ndarray:
    """(targets, n): the common items that bear least on each target."""
    common = record.commonest_first()[:_COMMON]
    distance = Association.of(record).rough(1, 1, 0).table(common, targets).abs().T.cpu().numpy()
    distance[targets[:, None] == common] = np.inf
    return common[distance.argsort(1, kind="stable")[:, : np.clip(len(common) // 3, 1, _STAND_INS)]]


def _mixed(layout: Layout, lines: np.ndarray, own: np.ndarray, stand_ins: np.ndarray) -> Layout:
    """Some lines of one length with their targets, in which the (lines, length) slots that are not ``own`` hold
    stand-ins of value 1."""
    whole = layout.of_lines(lines)
    kept = layout.tensor(own.ravel())
    items, values = whole.items.where(kept, layout.tensor(stand_ins.ravel())), whole.values.where(kept, 1.0)
    return replace(whole, items=items, values=values).with_targets(np.arange(len(lines)), layout.item[lines])
