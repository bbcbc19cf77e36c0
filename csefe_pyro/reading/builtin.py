"""The data that comes with the package."""

from importlib import resources

from csefe_pyro.data.dataset import Dataset
from csefe_pyro.reading.files import read


def trips() -> Dataset:
    """20,000 real shopping trips by product category, short ones included. Values are units bought.

    They are a sample of 84.51's Complete Journey (CC0); ``trips.md`` beside this file has the credit.
    """
    with resources.as_file(resources.files("csefe_pyro.data") / "trips.csv.xz") as path:
        return read(path)
