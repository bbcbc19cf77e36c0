"""The studies. Each returns plain figures."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import csefe_pyro as cs
from csefe_pyro.data.dataset import with_facts
from experiments.prices.shop import Shop

Figures = dict[str, Any]


def without_cells(data: cs.Dataset) -> cs.Dataset:
    """The same rows, with no facts of cells."""
    return with_facts(data, replace(data.facts, cell_features={}))


def errors(shop: Shop, fit: cs.Fit) -> Figures:
    """How far a fit's elasticities are from a shop's true ones. A pair that is not listed counts as zero."""
    truth = shop.elasticities()
    found = fit.effects("price", range(shop.items - 1)).reindex(truth.index, fill_value=0.0)
    item, other = (truth.index.get_level_values(level).to_numpy() for level in ("item", "other"))
    own, calls = item == other, (item < shop.pairs) & (other == item + shop.pairs)
    back, error = (other < shop.pairs) & (item == other + shop.pairs), found["effect"] - truth
    figures = {
        "own_error": error[own].abs().mean(),
        "caller_error": (error / truth)[calls].abs().mean(),
        "largest_caller_error": (error / truth)[calls].abs().max(),
        "largest_backward": error[back].abs().max(),
        "largest_stranger": error[~(own | calls | back)].abs().max(),
    }
    if shop.seasonal:
        figures["seasonal_bias"] = error[own & shop.is_seasonal[item]].mean()
    if "low" in found:
        figures["own_coverage"] = truth.between(found["low"], found["high"])[own].mean()
    return {name: float(figure) for name, figure in figures.items()}
