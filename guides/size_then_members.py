"""A guide that is not mean-field: it draws how many items are selected, and then which.

The predictor averages the selected scores, so an item's score matters less the more items share the
selection. Independent bits cannot say that. Here each item has one logit for each size.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, softplus

import csefe_pyro as cs


class SizeThenMembers(cs.SubsetDistribution):
    """``q(b)`` is proportional to ``exp(sum_k b_k logits[size of b, k])``.

    ``logits`` is (targets, sizes, width), for sizes 1, 2 and so on. The last line also serves all larger
    sizes, so the cost is linear in the width. Sampling and the normaliser are exact.
    """

    def __init__(self, logits: Tensor, context: Tensor) -> None:
        super().__init__(context)
        self.logits = logits.clamp(-30, 30) * context[:, None]
        self.sizes = logits.shape[1]
        odds = self.logits.double().exp() * context[:, None]
        # ending[n][t, s, k] sums, over the sets of n + 1 slots that end at slot k, the product of line s's odds.
        self.ending = [odds]
        for _ in range(1, self.sizes):
            self.ending.append(odds * pad(self.ending[-1].cumsum(-1), (1, -1)))
        # A selection of the last size is its first members, then free bits. Those multiply its mass by
        # (1 + odds) each, which could overflow: the product over all slots is kept apart, as a log.
        log_free = (softplus(self.logits[:, -1].double()) * context).cumsum(-1)
        exact = [ending[:, size] for size, ending in enumerate(self.ending[:-1])]
        self.last = torch.stack([*exact, self.ending[-1][:, -1] * (-log_free).exp()], 1)
        mass = self.last.sum(-1)
        log_mass = torch.where(mass > 0, mass.clamp(min=1e-300).log(), -torch.inf)
        self.size_logits = log_mass + pad(log_free[:, -1:], (self.sizes - 1, 0))

    def draw(self, shape: torch.Size) -> Tensor:
        targets, slots = (torch.arange(length, device=self.logits.device) for length in shape[-2:])
        line = pick(self.size_logits.softmax(-1).expand(*shape[:-1], -1))
        member = pick(self.last[targets, line])[..., None]
        free = (torch.rand(shape, device=slots.device) < self.logits[:, -1].sigmoid()) & self.context
        selection = (slots == member) | (free & (slots > member) & (line == self.sizes - 1)[..., None])
        for earlier in reversed(range(self.sizes - 1)):
            needed = (line > earlier)[..., None]
            drawn = pick(self.ending[earlier][targets, line] * (slots < member))[..., None]
            member = torch.where(needed, drawn, member)
            selection |= slots == member
        return selection.to(self.logits.dtype)

    def log_mass(self, value: Tensor) -> Tensor:
        by_size = torch.einsum("...tw,tsw->...ts", value.to(self.logits.dtype), self.logits)
        line = value.sum(-1).long().clamp(1, self.sizes).expand(by_size.shape[:-1]) - 1
        return by_size.gather(-1, line[..., None])[..., 0] - self.size_logits.logsumexp(-1).to(by_size.dtype)


def pick(weights: Tensor) -> Tensor:
    """An index along the last dimension, drawn in proportion to the weights."""
    return (weights / torch.empty_like(weights).exponential_()).argmax(-1)


class SizeThenMembersGuide(cs.Guide):
    """The network and the inputs of ``deep_sets.py``, with an output for each of ``sizes`` sizes.

    The outputs are offsets on the prior's logit, and start at zero.
    """

    def __init__(self, hidden: int = 32, sizes: int = 3) -> None:
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(3, hidden), nn.ReLU())
        self.summarise = nn.Sequential(nn.Linear(hidden + 4, hidden), nn.ReLU(), nn.Linear(hidden, hidden))
        self.own = nn.Linear(hidden, hidden)
        self.output = nn.Linear(hidden, sizes)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, evidence: cs.Evidence) -> cs.SubsetDistribution:
        batch, scores = evidence.batch, evidence.scores
        # How well each item would explain the value alone, against the best of them.
        alone = evidence.log_likelihood(evidence.intercepts + scores.T).T.masked_fill(~batch.mask, -torch.inf)
        alone = (alone - alone.amax(-1, keepdim=True)).masked_fill(~batch.mask, 0)
        of_items = [alone, scores - evidence.mean_score[:, None], evidence.prior_logits.expand_as(scores)]
        of_target = [batch.value, evidence.typical_predictor, evidence.slope, batch.context_size.log()]

        codes = self.encode(torch.stack(of_items, -1).asinh())  # (targets, width, hidden)
        average = (codes * batch.mask[..., None]).sum(1) / batch.context_size[:, None]
        summary = self.summarise(torch.cat([average, torch.stack(of_target, -1).asinh()], -1))
        offsets = self.output((self.own(codes) + summary[:, None]).relu()).mT  # (targets, sizes, width)
        # Dividing by the size makes a selection's offset the mean of its members', as its predictor is.
        sizes = torch.arange(1, offsets.shape[1] + 1, device=offsets.device)[:, None]
        return SizeThenMembers(evidence.prior_logits[:, None] + offsets / sizes, batch.mask)
