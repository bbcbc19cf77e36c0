"""Small trained runs, which the tests of answers share and must not change."""

from functools import cache

import csefe_pyro as cs
from tests.simulate import themed_baskets

ROWS = themed_baskets(500, themes=4, size=6)
HELD_OUT = themed_baskets(40, themes=4, size=6, seed=2)


@cache
def trained(preset):
    epochs = 16 if preset == "recommended" else 2
    return cs.fit(ROWS, preset=preset, dim=6, epochs=epochs, device="cpu", progress=False)


def as_baskets(data):
    """Each row as a dict from item to value, by the row's label."""
    return {row: dict(zip(lines.item, lines.value, strict=True)) for row, lines in data.to_frame().groupby("row")}
