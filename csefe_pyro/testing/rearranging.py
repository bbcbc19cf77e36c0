"""Other batches that hold the same targets and contexts, on which a part must give the same answers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from csefe_pyro.batching.batch import Batch
from csefe_pyro.model.parts import Part
from csefe_pyro.testing.examples import ITEMS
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
            repadded(batch, ITEMS),
            "the probabilities depend on slots outside the context: on padding, or on the target's own. "
            "Mask sums with batch.mask, and count with batch.context_size.",
        ),
        "independence": (thinned(batch), "a target's probabilities depend on which other targets are in the batch."),
    }


def check_inputs(part: Part, log_prob: Callable[[Batch, Tensor], Tensor], batch: Batch) -> None:
    """``log_prob`` takes a batch and its targets' places in this one, and must mind neither values nor layouts."""
    everyone = torch.arange(len(batch))
    with checking(part, "blindness to the value"):
        before = log_prob(batch, everyone)
        require(
            agree(before, log_prob(revalued(batch), everyone)),
            "it reads the target's value or weight, which the model is meant to predict.",
        )
    for what, (new, fault) in layouts(batch).items():
        with checking(part, what):
            require(agree(before[new.targets], log_prob(new.batch, new.targets)), fault)


def shuffled(batch: Batch) -> Rearranged:
    """Each pool in another order, with its padding still at the end."""
    order = (torch.rand(batch.pool_values.shape) + (batch.pool_values == 0)).argsort(-1)
    slots = order.argsort(-1)[batch.pool]
    left_out = torch.where(batch.left_out < 0, -1, slots.gather(-1, batch.left_out.clamp(min=0)[:, None])[:, 0])
    items, values = batch.pool_items.gather(-1, order), batch.pool_values.gather(-1, order)
    moved = replace(batch, pool_items=items, pool_values=values, left_out=left_out)
    return Rearranged(moved, torch.arange(len(batch)), slots)


def repadded(batch: Batch, items: int) -> Rearranged:
    """Each target with a pool of its context alone, and more padding, which holds other items."""
    targets, order = torch.arange(len(batch)), (~batch.mask).long().argsort(stable=True)
    values = torch.nn.functional.pad((batch.pool_values[batch.pool] * batch.mask).gather(-1, order), (0, 2))
    pool_items = torch.nn.functional.pad(batch.context_items.gather(-1, order), (0, 2))
    pool_items = torch.where(values > 0, pool_items, torch.randint(items, values.shape))
    none = torch.full_like(targets, -1)
    alone = Batch(pool_items, values, batch.item, batch.value, batch.weight, targets, none, depth=1, leading=0)
    return Rearranged(alone, targets, order.argsort(-1))


def thinned(batch: Batch) -> Rearranged:
    """Some of the targets, without the others."""
    targets = torch.arange(len(batch) // 2, len(batch), 2)
    return Rearranged(batch.take(targets), targets, torch.arange(batch.width).expand(len(targets), -1))


def revalued(batch: Batch) -> Batch:
    """Each present target made absent, and each absent one present."""
    return replace(batch, value=(batch.value == 0) * batch.value.max(), weight=batch.weight.flip(0))
