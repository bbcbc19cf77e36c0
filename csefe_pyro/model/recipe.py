"""What differs between models in training, as plain data."""

from __future__ import annotations

import math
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
    momentum: float = 0.9
    """Adam's first beta."""
    memory: float = math.inf
    """Adam's mean of squared gradients looks back over this share of the steps so far, but over 6 to 100 of them."""
    likelihood_rates: tuple[float, float] = 1.0, 1.0
    """The multiples of the learning rate for the likelihood's shared parameters, and for its ``PerItem`` tables."""
    running_mean: bool = False
    """Whether the weights are averaged back over earlier epochs, and not over each epoch's second half."""
    min_gain: float = 2e-4
    """A smaller gain in the validation log-likelihood is not progress."""
    errors: float = 0.0
    """Nor is a gain of fewer standard errors than this."""
    steps_an_error: int = 300
    """A gain is noise too if it would take so many steps at that pace to add up to the validation score's own error."""
    fewest_steps: int = 0
    """No epoch that ends within this many steps on finished rows counts as a stall."""
    extra_halvings: int = 2
    """A lucky epoch at a high learning rate can stand for a while. The rate gets so many more halvings to pass it."""

    def betas(self, steps: int) -> tuple[float, float]:
        """Those of Adam, for an epoch that ends after so many steps."""
        return self.momentum, 1 - 1 / min(100, max(6, self.memory * steps))
