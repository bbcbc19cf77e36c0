"""What differs between models in training, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Recipe:
    """A model supplies one, and the trainer follows it. The defaults suit the paper's model."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    """The options of ``cs.fit`` that it trains with, where they differ from the paper's."""
    untuned: tuple[str, ...] = ()
    """The options that ``cs.tune`` leaves alone."""
    dense_items: int = 4_000
    """Above this many items, a CPU updates a batch's own vectors faster than it does them all."""
    likelihood_rate: float = 1.0
    """The likelihood's multiple of the learning rate."""
    running_mean: bool = False
    """Whether the weights are averaged back over earlier epochs, and not over each epoch's second half."""
    min_gain: float = 2e-4
    """A smaller gain in the validation log-likelihood is not progress."""
    min_share: float = 0.0
    """Nor is less than this share of it, for an epoch of 30 steps or more. A shorter epoch needs less."""
    fewest_steps: int = 0
    """No epoch that ends within this many steps counts as a stall."""
    extra_halvings: int = 2
    """A lucky epoch at a high learning rate can stand for a while. The rate gets so many more halvings to pass it."""
