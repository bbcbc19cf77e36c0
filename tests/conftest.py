import gc
import importlib
import os
from unittest.mock import patch

# Before torch loads, and for the processes that tests start: the tests themselves run side by side.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import pyro
import pytest
import torch

import csefe_pyro as cs
from tests.simulate import themed_baskets


def pytest_configure():
    # ArviZ writes a file on a day's first import, and fails if two workers do so at once. This runs before they start.
    importlib.import_module("arviz")


def pytest_collection_finish():
    # Each full collection would otherwise walk every object of torch, pandas and ArviZ.
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def _fresh_pyro():
    pyro.clear_param_store()
    pyro.set_rng_seed(0)


@pytest.fixture(autouse=True, scope="session")
def _brief_checks_of_whole_rows():
    with patch("csefe_pyro.analysis.checks.whole_rows._SWEEPS", 2):
        yield


@pytest.fixture(scope="session")
def themed():
    """Training, validation and test baskets with planted themes."""
    return themed_baskets(1500, themes=6, size=6).split(valid=0.1, test=0.1)


@pytest.fixture(scope="session")
def themed_fit(themed):
    """The paper's model, trained on those. Tests must not change it."""
    return cs.fit(themed[0], valid=themed[1], preset="paper", dim=8, epochs=8, device="cpu", progress=False)
