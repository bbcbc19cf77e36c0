"""What differs between the questions that the causes model is asked."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.contexts import Contexts, Question
from csefe_pyro.model.curve import KNOTS, STRIDE, Curve, Gain
from csefe_pyro.model.parts import Change, Part, Tuned
from csefe_pyro.model.per_item import normal_prior
from csefe_pyro.model.substitution import Module, replaced

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset

# The log frailty that a part of one item starts at. Longer parts say more of their rows' lengths.
_FIRST_FRAILTY = 1.2


class Questions(nn.Module):
    """A part of a row adds a change to every parameter of finished rows, with a normal prior. A row that shows nothing
    adds one to the terms that read facts, which keep their own priors. Each has intercepts of its own. Only finished
    rows teach the parameters themselves.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        parts = [part for part in model.modules() if isinstance(part, Part)]
        stated = {tensor: how for part in parts[::-1] for tensor, how in part.changes().items()}
        fixed = {tensor for part in parts if not part.bears_on_presence for tensor in part.parameters()}
        curves = {tensor for part in parts if isinstance(part, Curve) for tensor in part.parameters()}
        learned = {name: each for name, each in model.named_parameters() if each.requires_grad and each not in curves}
        self._held = list(learned)
        self._changes = {name: stated.get(each, Change()) for name, each in learned.items() if each not in fixed}
        self._of_facts = [f"terms.{at}" for at, term in enumerate(model.terms) if term.roles]
        unshown = ("intercept", "background.", *(f"{term}." for term in self._of_facts))
        changed = {_key(name): learned[name] for name in self._changes}
        self.part = nn.ParameterDict({key: torch.zeros_like(each) for key, each in changed.items()})
        self.nothing = nn.ParameterDict(
            {_key(n): torch.zeros_like(learned[n]) for n in self._changes if self._of_facts and n.startswith(unshown)}
        )
        self.level, self.frailty, self.of_nothing = Curve(), Curve(), nn.Parameter(torch.zeros(2))
        self.tilt, self.commonness = Curve(), nn.Buffer(torch.zeros(len(model.items)))
        self.tightness = nn.Buffer(torch.ones(len(Question)))

    @property
    def learned(self) -> list[Question]:
        """The questions that training asks, beside that of finished rows."""
        return [Question.PART, Question.NOTHING][: 1 + bool(self._of_facts)]

    @property
    def trained(self) -> bool:
        """Whether it has learned from parts of rows."""
        return bool(self.level.change.any())

    def asked(self, model: Module, batch: Batch) -> tuple[Module, Batch]:
        """The model with its parameters for a batch's question, and the batch. Facts alone ask of nothing shown."""
        unshown = batch.empty and batch.facts is not None and self._of_facts
        if unshown and batch.question != Question.NOTHING and self.trained:
            batch = replace(batch, question=Question.NOTHING)
        return self._under(model, batch.question) if batch.open else model, batch

    def scale(self, batch: Contexts) -> tuple[Tensor, Tensor]:
        """(pools,) each: the log mean and the log frailty of the scale of a row that is not finished."""
        if batch.question == Question.PART:
            return self.level(batch), self.frailty(batch)
        level, frailty = (STRIDE * self.of_nothing)[:, None].expand(2, len(batch.pool_size))
        return level + 1, frailty

    def shift(self, batch: Contexts) -> Tensor:
        """(targets,): in a part of a row, the log scale leans toward common items by a curve in the part's size."""
        return batch.inner(self.commonness, self.tilt(batch))

    def log_priors(self, model: Any, batch: Batch) -> Iterator[Tensor]:
        """Of what the question of a batch of open rows adds."""
        if batch.question == Question.NOTHING:
            yield model.shares(self.nothing["intercept"]) - self.of_nothing.square().sum() / 2
            yield self._under(model, batch.question).log_prior_of(batch, ("background", *self._of_facts))
            return
        yield model.shares(self.part["intercept"])
        curves = [each for each in model.modules() if isinstance(each, Curve) and each is not model.frailty]
        yield from (-each.roughness() for each in curves)
        # Each item's vectors were fitted to these very rows, which tempts a gain to undo their prior. A fall in the
        # frailty would do the same, since it brings the likeliest items nearer to certain.
        gains = [each.change for each in curves if isinstance(each, Gain)]
        yield normal_prior(len(model.items), STRIDE * torch.cat([*gains, self.frailty.change.clamp(max=0)]))
        tables = [(self.part[_key(name)], how.precision) for name, how in self._changes.items()]
        priors = [normal_prior(precision, table) for table, precision in tables if table.dim() and precision]
        yield self.tightness[Question.PART] * torch.stack(priors).sum()

    def tuned_priors(self, model: Any) -> Iterator[Tuned]:
        """That of all the changes in parts of rows, and that of each term in rows that show nothing."""
        tables = [
            each for key, each in self.part.items() if each.shape[:1] == model.intercept.shape and key != "intercept"
        ]
        yield Tuned(Question.PART, self.tightness[Question.PART], tables, tables)
        for path in self._of_facts:
            if (tightness := getattr(model.get_submodule(path), "tightness", None)) is not None:
                own = {
                    k: each
                    for k, each in self.nothing.items()
                    if k.startswith(_key(path + ".")) and k.endswith("table")
                }
                values = [each + model.get_parameter(_name(key)) for key, each in own.items()]
                yield Tuned(Question.NOTHING, tightness[Question.NOTHING], [*own.values()], values)

    @torch.no_grad()
    def start(self, data: Dataset, counts: Tensor) -> None:
        """From the rows and the items' counts: their shares, and a level at which a part expects what comes."""
        for changes in filter(None, [self.part, self.nothing]):
            changes["intercept"].copy_((counts / (len(data) + 1)).log())
        # Rare items all have the same, or the tilt could undo the prior on their intercepts.
        self.commonness.copy_((counts.log() - counts @ counts.log() / counts.sum()).clamp(min=-1))
        more, rows = (np.arange(data.lengths.max() + 1) - KNOTS.numpy()[:, None]).clip(0), np.bincount(data.lengths)
        rest = (more @ rows + 1) / ((more > 0) @ rows + 1)
        self.level.start.copy_(torch.from_numpy(np.log(rest / data.lengths.mean()) + 1) - (1 + KNOTS.sqrt()).log())
        self.frailty.start.copy_(_FIRST_FRAILTY - KNOTS.log() / 2)

    @torch.no_grad()
    def place(self, shares: Tensor) -> None:
        """Takes the (items,) shares of the rows that would hold each item that is known by its features alone."""
        for changes in filter(None, [self.part, self.nothing]):
            changes["intercept"].copy_(torch.where(shares > 0, shares.log(), changes["intercept"]))

    def _under(self, model: Module, question: Question) -> Module:
        values = {name: attrgetter(name)(model).detach() for name in self._held}
        for key, change in (self.part if question == Question.PART else self.nothing).items():
            how = self._changes[name := _name(key)]
            value = change + values[name] if how.inherits else change
            values[name] = value if how.share == 1 else how.share * value
        return replaced(model, values)


def _key(name: str) -> str:
    return name.replace(".", "/")


def _name(key: str) -> str:
    return key.replace("/", ".")
