"""Links for the causes model under a sparse hierarchical prior, which switches off what the data does not need."""

import torch
from pyro.distributions import HalfCauchy
from pyro.nn import PyroSample

import csefe_pyro as cs


class SparseLinks(cs.Callers):
    """Each dimension of the callers' vectors has a latent scale, and their saliences have one more.

    A half-Cauchy prior holds most of those scales near zero, and lets a few be large.
    """

    def __init__(self, rank: int = 16, spread: float = 0.5) -> None:
        super().__init__(rank)
        self.offers = cs.PerItem(rank, scale=PyroSample(HalfCauchy(torch.full((rank,), spread))))
        self.salience = cs.PerItem(scale=PyroSample(HalfCauchy(spread)))
