"""Checks for a prior, a guide, a likelihood or a model of your own.

Each takes a part, its class, or ``"FILE.py:CLASS"``, and raises an ``AssertionError`` that says all that is wrong.
It works on a copy whose weights are moved off their starting values, and leaves the random state as it was.
Each ends with a short ``cs.fit``, some answers and a reload, so that what passes can be trained.
"""

from csefe_pyro.testing.capture import check_capture
from csefe_pyro.testing.guides import check_guide
from csefe_pyro.testing.likelihoods import check_likelihood
from csefe_pyro.testing.models import check_model
from csefe_pyro.testing.priors import check_prior
from csefe_pyro.testing.variance import gradient_variance

__all__ = ["check_capture", "check_guide", "check_likelihood", "check_model", "check_prior", "gradient_variance"]
