"""A normal guide over the vectors, beside the binning guide over the selections."""

from typing import Any

import pandas as pd
import pyro
from pyro.distributions import Normal
from torch import Tensor, nn

import csefe_pyro as cs


class NormalVectorsGuide(cs.BinningGuide):
    """Each entry of ``rho`` and ``alpha`` is normal around the model's own, with a learned spread.

    All the particles of a step share one draw of the vectors, so the scores are computed once.
    Answers average over draws. The model needs ``latent_vectors=True``, which ``cs.fit`` sees to.
    """

    def __init__(self, start: float = 0.1) -> None:
        super().__init__()
        self.start = start
        self.log_spread = nn.ModuleDict()

    def bind(self, model: cs.Model, latents: Any = None) -> cs.BoundGuide:
        for name in ("rho", "alpha"):
            if name not in self.log_spread:
                self.log_spread[name] = cs.PerItem(model.rho.shape[1])
        return super().bind(model, latents)

    def vectors(self, model: cs.Model, batch: cs.Batch) -> tuple[Tensor, Tensor]:
        rho = pyro.sample("rho", cs.OneDraw(Normal(model.rho, self.spread("rho"))))
        alpha = pyro.sample("alpha", cs.OneDraw(Normal(model.alpha, self.spread("alpha"))))
        return rho, alpha

    def uncertainty(self, items: pd.Index) -> pd.DataFrame:
        """For the model's items, the mean spread of the entries of each one's ``rho`` and ``alpha``."""
        spreads = {name: self.spread(name).detach().mean(-1).cpu().numpy() for name in self.log_spread}
        return pd.DataFrame(spreads, index=items)

    def spread(self, name: str) -> Tensor:
        """(items, dim): the standard deviations of ``rho`` or ``alpha``."""
        return self.start * self.log_spread.get_parameter(f"{name}.table").exp()
