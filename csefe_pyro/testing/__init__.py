"""Checks for a prior, a guide or a likelihood of your own.

Each takes a part, its class, or ``"FILE.py:CLASS"``, and raises an ``AssertionError`` that says what is wrong.
It works on a copy whose weights are moved off their starting values, and leaves the random state as it was.
"""

from csefe_pyro.testing.guides import check_guide
from csefe_pyro.testing.likelihoods import check_likelihood
from csefe_pyro.testing.priors import check_prior

__all__ = ["check_guide", "check_likelihood", "check_prior"]
