"""A mean-field guide that learns its summary of the context, where the binning guide has a histogram."""

import torch
from torch import nn

import csefe_pyro as cs


class DeepSetsGuide(cs.Guide):
    """Encodes each context item, averages the codes, and decodes each item beside that average.

    The output is an offset on the prior's logit, and starts at zero.
    """

    def __init__(self, hidden: int = 32) -> None:
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(3, hidden), nn.ReLU())
        self.summarise = nn.Sequential(nn.Linear(hidden + 4, hidden), nn.ReLU(), nn.Linear(hidden, hidden))
        self.own = nn.Linear(hidden, hidden)
        self.output = nn.Linear(hidden, 1)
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
        offsets = self.output((self.own(codes) + summary[:, None]).relu())[..., 0]
        return cs.ConstrainedBernoulli(evidence.prior_logits + offsets, batch.mask)
