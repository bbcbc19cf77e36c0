"""A guide that is not mean-field, at a cost that is linear in the context's size."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, softplus

from csefe_pyro.distributions.base import masked
from csefe_pyro.distributions.subsets import SubsetDistribution
from csefe_pyro.guide.base import Guide, network, squashed
from csefe_pyro.guide.evidence import Evidence

_LIMIT = 30.0
# The two gates must come near 1, which a network's small steps would take too long to reach.
_STRIDE = 8.0


class FirstThenRest(SubsetDistribution):
    """The first slot that is selected has a categorical law. Given that slot f, each later slot k is a free bit with
    the logit ``own[k] + shift[f] + query[k] * key[f]``. Every argument is (targets, width)."""

    def __init__(self, first: Tensor, own: Tensor, shift: Tensor, query: Tensor, key: Tensor, context: Tensor) -> None:
        super().__init__(context)
        self._log_first = first.masked_fill(~context, -1e30).log_softmax(-1)
        self._own, self._shift, self._query, self._key = own, shift, query, key

    def draw(self, shape: torch.Size) -> Tensor:
        noise = torch.rand(shape, dtype=self._own.dtype, device=self._own.device)
        ends = self._log_first.exp().cumsum(-1)
        # The first slot's noise is free to choose it, since no slot comes before that one.
        first = (ends < noise[..., :1] * ends[:, -1:]).sum(-1, keepdim=True)
        logits, later = self._given(first)
        return masked(noise.lt_(logits.sigmoid()), later).scatter_(-1, first, 1.0)

    def log_mass(self, value: Tensor) -> Tensor:
        value = value.to(self._own).expand(*value.shape[:-2], *self._own.shape)
        logits, later = self._given(first := value.argmax(-1, keepdim=True))
        rest = masked(value * logits - softplus(logits), later).sum(-1)
        return rest + self._log_first.expand(value.shape).gather(-1, first)[..., 0]

    def _given(self, first: Tensor) -> tuple[Tensor, Tensor]:
        """(..., targets, width): each slot's logit given the (..., targets, 1) first one, and whether it is later."""
        shift, key = (each.expand(*first.shape[:-1], -1).gather(-1, first) for each in (self._shift, self._key))
        later = (torch.arange(self._own.shape[-1], device=first.device) > first) & self.context
        return (self._own + shift).addcmul(self._query, key), later


class AutoregressiveGuide(Guide):
    """Draws the first selected item of the context, and then the later ones given that one.

    A selection's scores are averaged, so what a second item adds depends on the first. Independent bits cannot say
    that. A network gives each item five numbers, from how well it alone would explain the value and from a mean over
    the context. They are offsets on the prior, so an untrained guide is the prior.

    :param hidden: the units of the network for each item.
    """

    name = "autoregressive"
    depends_on_order = True

    def __init__(self, hidden: int = 12) -> None:
        super().__init__()
        self.of_target = nn.Sequential(nn.Linear(9, 32), nn.ReLU(), nn.Linear(32, hidden + 2))
        self.of_item, self.output = nn.Linear(4, hidden, bias=False), network([hidden, 5])
        self.gate = nn.Parameter(torch.zeros(2))

    def forward(self, evidence: Evidence) -> SubsetDistribution:
        batch, mask, prior = evidence.batch, evidence.batch.mask, evidence.prior_logits.expand_as(evidence.scores)
        with torch.no_grad():
            alone, centred = _alone(evidence), masked(evidence.scores - evidence.mean_score[:, None], mask)
            odds = masked((prior + alone).clamp(max=_LIMIT).exp(), mask)
            later = (odds.sum(-1, keepdim=True) - odds.cumsum(-1)).clamp(min=0).log1p()
            spreads = [(each.square().sum(-1) / batch.context_size).sqrt() for each in (alone, centred)]
            shared = [batch.value, evidence.typical_predictor, evidence.slope, batch.context_size.log(), *spreads]
            shared += [evidence.mean_prior_logit, alone.sum(-1) / batch.context_size, odds.sum(-1).log1p()]
            inputs = torch.stack([alone.asinh(), centred.asinh(), prior.asinh(), later], -1)
        of_target = self.of_target(squashed(shared))
        first, own, shift, query, key = self.output((self.of_item(inputs) + of_target[:, None, 2:]).relu_()).unbind(-1)
        # Each of the two laws starts as the prior, and may lean toward the items that explain the value.
        lean = _STRIDE * self.gate * (1 + of_target[:, :2])
        own = (prior + own).addcmul(lean[:, :1], alone).clamp(-_LIMIT, _LIMIT)
        before = masked(softplus(own), mask).cumsum(-1)
        first = (first + own - before).addcmul(lean[:, 1:], alone)
        return FirstThenRest(first, own, shift, query + inputs[..., 1], key, mask)


def _alone(evidence: Evidence) -> Tensor:
    """(targets, width): the log-likelihood with each item alone, less its mean under the prior."""
    if evidence.conditional.signals is not None:
        return evidence.signals.sinh()
    alone, mask = evidence.log_likelihood(evidence.intercepts + evidence.scores.T).T, evidence.batch.mask
    shares = logsigmoid(evidence.prior_logits).expand_as(alone).masked_fill(~mask, -torch.inf).log_softmax(-1)
    return masked((alone - (alone + shares).logsumexp(-1, keepdim=True)).nan_to_num().clamp(-_LIMIT, _LIMIT), mask)
