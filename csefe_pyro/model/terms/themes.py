"""A term for what a row is about, where the pooled score is too blunt."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from csefe_pyro.batching.contexts import Contexts, Question
from csefe_pyro.model.curve import Gain
from csefe_pyro.model.per_item import PerItem
from csefe_pyro.model.terms.term import Term


class Themes(Term):
    """Each of ``count`` themes is switched on by enough of its items, and then raises or lowers each target.

    The term is ``<effect_j, relu(sum_k evidence_k / C ** power + threshold)>``. Both tables have normal priors, so
    with few rows it stays near zero.
    """

    name = "themes"

    def __init__(self, count: int = 32, power: float = 0.35) -> None:
        super().__init__()
        self.evidence, self.effect = (PerItem(count, scale=15**-0.5) for _ in range(2))
        self.evidence.doubt = 0.0  # Other themes would take longer to learn than a refit has.
        self.threshold, self.power = nn.Parameter(torch.zeros(count)), nn.Buffer(torch.tensor(power))
        self.gain, self.tightness = Gain(), nn.Buffer(torch.ones(len(Question)))

    def forward(self, batch: Contexts) -> Tensor:
        if batch.question == Question.NOTHING:
            return self.power.new_zeros(())
        share = self.gain(batch) * batch.pool_size.clamp(min=1) ** -self.power
        themes = self.threshold.addcmul(batch.context_sum(self.evidence.table), share[:, None]).relu_()
        return batch.inner(self.effect.table, themes)
