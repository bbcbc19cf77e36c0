"""Each way in which a researcher might change a model."""

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.nn import PyroModule, PyroSample
from torch import nn

import csefe_pyro as cs


class Squashing:
    def scores(self, batch, rho, alpha):
        scores = super().scores(batch, rho, alpha)
        scores.dense = 2 * scores.dense.tanh() - 0.5
        return scores


class Shifting:
    def intercepts(self, batch):
        return super().intercepts(batch) - batch.context_size / 3


class OwnScores(Squashing, cs.CSEFE): ...


class OwnScoresCauses(Squashing, cs.Causes): ...


class OwnIntercepts(Shifting, cs.CSEFE): ...


class OwnInterceptsCauses(Shifting, cs.Causes): ...


class OwnRate(cs.Causes):
    def rate(self, batch):
        return super().rate(batch).sqrt()


class OwnForward(cs.CSEFE):
    """Another prior and the highest selected score, said in ``forward`` alone."""

    def forward(self, batch, observe=True):
        scores = self.scores(batch, *self.vectors(batch)).dense
        with pyro.plate("targets", len(batch), dim=-1), poutine.scale(scale=batch.scale * batch.weight):
            selection = pyro.sample("selection", cs.ConstrainedBernoulli(scores - 1, batch.mask))
            predictor = self.intercepts(batch) + (scores - 100 * (1 - selection)).amax(-1) + self.noise()
            return pyro.sample("value", self.likelihood(predictor, batch), obs=batch.value if observe else None)

    def noise(self):
        return 0.0


class NoisyTargets(OwnForward):
    def noise(self):
        return pyro.sample("noise", dist.Normal(0.0, 1.0))


class LatentInForward(OwnForward):
    def forward(self, batch, observe=True):
        pi = pyro.sample("pi", dist.Beta(2.0, 2.0))
        conditional = self.conditional(batch)
        with pyro.plate("targets", len(batch), dim=-1), poutine.scale(scale=batch.scale * batch.weight):
            selection = pyro.sample("selection", cs.ConstrainedBernoulli(pi.logit().expand(1), batch.mask))
            return pyro.sample("value", conditional.value(selection), obs=batch.value if observe else None)


class Distance(cs.Scorer):
    def forward(self, batch, rho, alpha):
        return 1 - (rho[:, None] - alpha[batch.pool]).square().sum(-1) / 4


class Crowding(cs.Term):
    def __init__(self):
        super().__init__()
        self.slope = cs.PerItem()

    def forward(self, batch):
        return self.slope.of_targets(batch) / batch.context_size.clamp(min=1)


class LatentTerm(cs.Term):
    def __init__(self):
        super().__init__()
        self.weights = PyroSample(dist.Normal(torch.zeros(2), 1.0))

    def forward(self, batch):
        return self.weights[0] + self.weights[1] * batch.context_size / 4


class BayesianLayer(cs.Term):
    def __init__(self):
        super().__init__()
        self.layer = PyroModule[nn.Linear](1, 1)
        self.layer.weight = PyroSample(dist.Normal(torch.zeros(1, 1), 1.0).to_event(2))

    def forward(self, batch):
        return self.layer(batch.context_size[:, None] / 4)[:, 0]


class LatentScorer(cs.Scorer):
    gain = PyroSample(dist.LogNormal(0.0, 0.5))

    def forward(self, batch, rho, alpha):
        return self.gain * batch.dot(rho, alpha)


class InheritedScorer(LatentScorer): ...


class LatentPooling(cs.Pooling):
    def __init__(self):
        super().__init__()
        self.power = PyroSample(dist.Beta(2.0, 2.0))

    def forward(self, scores, selection, batch):
        return (scores * selection).sum(-1) / selection.sum(-1) ** self.power


class ZeroInflated(cs.Likelihood):
    gate = 0.2

    def forward(self, predictor, batch):
        return dist.ZeroInflatedNegativeBinomial(2.0, logits=predictor, gate=self.gate * torch.ones(()))


class LatentGate(ZeroInflated):
    def __init__(self):
        super().__init__()
        self.gate = PyroSample(dist.Beta(2.0, 6.0))


class LatentCallers(cs.Callers):
    def __init__(self):
        super().__init__(rank=2)
        self.spread = PyroSample(dist.LogNormal(0.0, 0.3))
        self.shift = PyroSample(lambda self: dist.Normal(0.0, self.spread))

    def links(self, batch):
        return super().links(batch) + self.shift


class LatentAmounts(cs.AmountLikelihood):
    def __init__(self):
        super().__init__()
        self.spread = PyroSample(dist.LogNormal(0.0, 0.3))

    def forward(self, predictor, batch):
        return dist.LogNormal(predictor, self.spread)


class SamplingPrior(cs.Prior):
    def forward(self, batch):
        pi = pyro.sample("pi", dist.Beta(2.0, 2.0))
        return cs.ConstrainedBernoulli(pi.logit().expand(1), batch.mask)


class SaliencePrior(cs.Prior):
    """A latent for each of 7 items, in a plate, around a latent of its own."""

    def forward(self, batch):
        centre = pyro.sample("centre", dist.Normal(0.0, 1.0))
        with pyro.plate("items", 7):
            salience = pyro.sample("salience", dist.Normal(centre, 1.0))
        return cs.ConstrainedBernoulli(salience[batch.context_items], batch.mask)


class FactorPrior(cs.Prior):
    def __init__(self):
        super().__init__()
        self.logit, self.unused = nn.Parameter(torch.zeros(1)), nn.Parameter(torch.ones(()))

    def forward(self, batch):
        pyro.factor("pull", -3 * self.unused)
        return cs.ConstrainedBernoulli(self.logit, batch.mask)


class ParamPrior(cs.Prior):
    def forward(self, batch):
        pi = pyro.param("pi", torch.tensor([0.5]), constraint=dist.constraints.unit_interval)
        return cs.ConstrainedBernoulli(pi.logit(), batch.mask)


class ByAmount:
    def forward(self, batch):
        return cs.ConstrainedBernoulli(batch.pool_values[batch.pool] - 2, batch.mask)


class MixedInPrior(ByAmount, cs.ConstrainedBernoulliPrior): ...
