"""Other batches that hold the same targets and contexts, on which a part must give the same answers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.layout import Layout
from csefe_pyro.model.parts import Part
from csefe_pyro.testing.failures import agree, checking, require


@dataclass(frozen=True)
class Rearranged:
    """A new batch, and where the old one's targets and slots went."""

    batch: Batch
    targets: Tensor
    """(new targets,): the place of each in the old batch."""
    slots: Tensor
    """(new targets, old width): the new slot of each old one."""

    def carry(self, selection: Tensor) -> Tensor:
        """(..., old targets, old width) selections, as selections in the new batch. A background's slot stays first."""
        width = self.slots.shape[-1]
        background, kept = selection[..., self.targets, :-width], selection[..., self.targets, -width:]
        moved = kept.new_zeros(*kept.shape[:-1], self.batch.width).scatter(-1, self.slots.expand_as(kept), kept)
        return torch.cat([background, moved], -1)


def layouts(batch: Batch) -> dict[str, tuple[Rearranged, str]]:
    """By the name of a check: another layout of the batch, and what is wrong with a part that minds it."""
    return {
        "order": (shuffled(batch), "shuffling the items of a context changed the probabilities. A context is a set."),
        "padding": (
            repadded(batch),
            "the probabilities depend on slots outside the context: on padding. "
            "Mask sums with batch.mask, and count with batch.context_size.",
        ),
        "independence": (thinned(batch), "a target's probabilities depend on which other targets are in the batch."),
    }


def check_inputs(part: Part, log_prob: Callable[[Batch, Tensor], Tensor], batch: Batch) -> None:
    """``log_prob`` takes a batch and its targets' places in this one, and must not mind how they are laid out."""
    with checking(part, "shapes"):
        before = log_prob(batch, torch.arange(len(batch)))
    for what, (new, fault) in layouts(batch).items():
        with checking(part, what):
            require(agree(before[new.targets], log_prob(new.batch, new.targets)), fault)


def shuffled(batch: Batch) -> Rearranged:
    """Each context in another order."""
    order = (torch.rand(batch.mask.shape) + ~batch.mask).argsort(-1)
    return Rearranged(_one_line_each(batch, order), torch.arange(len(batch)), order.argsort(-1))


def repadded(batch: Batch) -> Rearranged:
    """Each target with a line of its context alone, and with more padding."""
    order = torch.arange(batch.width).expand(len(batch), -1)
    return Rearranged(_one_line_each(batch, order, padding=2), torch.arange(len(batch)), order)


def thinned(batch: Batch) -> Rearranged:
    """Some of the targets, without the others."""
    targets = np.arange(len(batch) // 2, len(batch), 2)
    some = batch.take(targets)
    some = replace(some, _layout=replace(some.layout, width=batch.width))
    return Rearranged(some, torch.from_numpy(targets), torch.arange(batch.width).expand(len(targets), -1))


def _one_line_each(batch: Batch, order: Tensor, padding: int = 0) -> Batch:
    items, values = (each.gather(-1, order)[batch.mask] for each in (batch.context_items, batch.context_values))
    lines = batch.row[batch.pool], batch.mask.sum(-1), items, values, batch.width + padding, batch.layout.catalogue
    return replace(batch, _layout=Layout.of(*lines).with_targets(np.arange(len(batch)), batch.item))
