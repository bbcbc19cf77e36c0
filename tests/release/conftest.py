import pytest

import csefe_pyro as cs
from tests.release.freeze import FROZEN


@pytest.fixture(scope="session")
def train():
    return cs.read(FROZEN / "train.csv")


@pytest.fixture(scope="session")
def valid():
    return cs.read(FROZEN / "valid.csv")
