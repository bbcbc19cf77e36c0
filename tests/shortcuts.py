"""Less of the work that a test does not look at. Each is a decorator, for a test or a fixture."""

from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def rough_posterior():
    """A posterior of few draws and few random gradients, for tests that need intervals but not their width."""
    sizes = {"_FEWEST_DRAWS": 8, "_MOST_DRAWS": 8, "_FOR_AXES": 4, "_FOR_CURVATURE": 12, "_FOR_ROWS": 6}
    with patch.multiple("csefe_pyro.inference.posterior.laplace", **sizes):
        yield
