"""A mean-field guide in which each item of the context attends to the others. Its cost is quadratic in their number."""

import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

import csefe_pyro as cs


class AttentionGuide(cs.Guide):
    """One layer of self-attention over the inputs of ``deep_sets.py``. The output is an offset on the prior's logit."""

    def __init__(self, hidden: int = 16) -> None:
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(7, hidden), nn.ReLU())
        self.project = nn.Linear(hidden, 3 * hidden)
        self.decode, self.output = nn.Linear(2 * hidden, hidden), nn.Linear(hidden, 1)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, evidence: cs.Evidence) -> cs.SubsetDistribution:
        batch, scores = evidence.batch, evidence.scores
        alone = evidence.log_likelihood(evidence.intercepts + scores.T).T.masked_fill(~batch.mask, -torch.inf)
        alone = (alone - alone.amax(-1, keepdim=True)).masked_fill(~batch.mask, 0)
        of_target = [batch.value, evidence.typical_predictor, evidence.slope, batch.context_size.log()]
        inputs = [alone, scores - evidence.mean_score[:, None], evidence.prior_logits, *(x[:, None] for x in of_target)]

        codes = self.encode(torch.stack(torch.broadcast_tensors(*inputs), -1).asinh())  # (targets, width, hidden)
        query, key, value = self.project(codes).chunk(3, -1)
        seen = scaled_dot_product_attention(query, key, value, attn_mask=batch.mask[:, None])
        offsets = self.output(self.decode(torch.cat([codes, seen], -1)).relu())[..., 0]
        return cs.ConstrainedBernoulli(evidence.prior_logits + offsets, batch.mask)
