"""Parts written in each way that release 0.1.0 taught. They stand for users' files, so they are never updated."""

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.distributions import Geometric, Normal

import csefe_pyro as cs


class OneSlot(cs.SubsetDistribution):
    def __init__(self, context):
        super().__init__(context=context, validate_args=None)

    def draw(self, shape):
        keys = torch.rand(shape) - 2.0 * ~self.context
        return torch.nn.functional.one_hot(keys.argmax(-1), shape[-1]).to(keys.dtype)

    def log_mass(self, value):
        return torch.where(value.sum(-1) == 1, -self.context.sum(-1).log(), -torch.inf)


class PickOne(cs.Prior):
    """A distribution of its own, a support in words, and the shortcut."""

    support = "subsets of one item"

    def forward(self, batch):
        return OneSlot(batch.mask)

    def size_log_prob(self, context_size, width):
        return (torch.arange(width) == 0).to(context_size.dtype).log().expand(len(context_size), -1)


class CommonFirst(cs.ConstrainedBernoulliPrior):
    """Adds to its parent's logit, from a learned table and from a fixed one that ``prepare`` fills."""

    def __init__(self, beta=5.0, pi=0.5):
        super().__init__(beta, pi)
        self.bulk = cs.PerItem(dim=None, scale=0.5, around=0.0)
        self.rows = cs.PerItem().requires_grad_(False)

    def prepare(self, data):
        self.rows.table.copy_(torch.from_numpy(np.bincount(data.matrix.indices, minlength=len(data.items)) / len(data)))

    def forward(self, batch):
        bulk = self.bulk.of_targets(batch=batch)[:, None] * batch.pool_values[batch.pool].log1p()
        offsets = bulk + self.rows.of_pools(batch=batch)[batch.pool]
        logits = self.logit(context_size=batch.context_size)[:, None] + offsets
        return cs.ConstrainedBernoulli(logits=logits, context=batch.mask, validate_args=None)


class Failures(cs.Likelihood):
    """A stock Pyro distribution."""

    takes = "whole numbers"

    def forward(self, predictor, batch):
        return Geometric(logits=-predictor)


class Weighing(cs.Guide):
    """Weighs each thing that the evidence offers."""

    support = "any non-empty subset"
    max_context = None

    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.zeros(3))

    def forward(self, evidence):
        alone = evidence.log_likelihood(predictor=evidence.intercepts + evidence.scores.T).T
        pull = evidence.slope[:, None] * (evidence.scores - evidence.mean_score[:, None])
        signs = torch.stack([alone, pull, evidence.typical_predictor[:, None].expand_as(pull)], -1).tanh()
        return cs.ConstrainedBernoulli(evidence.prior_logits + signs @ self.weights, evidence.batch.mask)


class Blurring(cs.BinningGuide):
    """A guide over the vectors too, which tells the model so as it is bound."""

    def __init__(self):
        super().__init__()
        self.log_scale = torch.nn.ModuleDict()

    def bind(self, model):
        model.latent_vectors = True
        for site in sorted({"rho", "alpha"} - set(self.log_scale)):
            self.log_scale[site] = cs.PerItem(model.rho.shape[1])
        return super().bind(model)

    def vectors(self, model, batch):
        normals = {site: Normal(getattr(model, site), self.log_scale[site].table.exp() / 10) for site in self.log_scale}
        return tuple(pyro.sample(site, cs.OneDraw(base=normals[site])) for site in ("rho", "alpha"))


class Softened(cs.CSEFE):
    """Its own ``forward``, from the documented pieces, with the change made in ``scores``."""

    def __init__(self, items, dim=3, likelihood=None, prior=None):
        super().__init__(items, dim, likelihood, prior)
        self.gain = torch.nn.Parameter(torch.ones(()))

    def scores(self, batch, rho, alpha):
        changed = super().scores(batch, rho, alpha)
        changed.dense = self.gain * changed.dense.asinh()
        return changed

    def forward(self, batch, observe=True):
        dense = self.scores(batch, *self.vectors(batch)).dense
        with pyro.plate("targets", len(batch), dim=-1), poutine.scale(scale=batch.weight * batch.scale):
            chosen = pyro.sample("selection", self.prior(batch))
            law = self.likelihood(self.intercepts(batch) + (chosen * dense).sum(-1) / chosen.sum(-1), batch)
            return pyro.sample("value", law, obs=batch.value if observe else None)
