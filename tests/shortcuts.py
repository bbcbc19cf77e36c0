"""Less of the work that a test does not look at. Each is a decorator, for a test or a fixture."""

from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def rough_posterior():
    """A posterior of few short refits, for tests that need intervals but not their width."""
    with patch.multiple("csefe_pyro.inference.bootstrap", DRAWS=4, _FEWEST_STEPS=10):
        yield
