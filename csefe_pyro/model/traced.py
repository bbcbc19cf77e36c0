"""The conditional of any model: its own, or, where its ``forward`` is a researcher's, the one that its trace shows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pyro.poutine.messenger import Messenger
from pyro.poutine.runtime import Message
from torch import Tensor
from torch.distributions import Distribution

from csefe_pyro.batching.batch import Batch
from csefe_pyro.model.base import Model, as_it_stands
from csefe_pyro.model.conditional import Conditional
from csefe_pyro.model.latents import Given
from csefe_pyro.model.parts import overrides


def conditional_given(model: Model, batch: Batch, values: Mapping[str, Tensor]) -> Conditional:
    """The conditional at these values of the global latents, out of sight of any Pyro handler that is running."""
    with Given(values):
        model = model.with_globals()
        own = model.conditional(batch)
    return TracedConditional(model, own, values) if overrides(model, "forward") else own


class TracedConditional(Conditional):
    """Takes the prior and the values from runs of ``forward``, and so has no shortcut.

    ``intercepts``, ``scores`` and ``predictor`` are those of the model's methods. They only inform guides.
    """

    def __init__(self, model: Model, own: Conditional, values: Mapping[str, Tensor]) -> None:
        self._model, self._values, self.batch = model, values, own.batch
        prior = self._run(own.batch.mask.to(own.batch.value.dtype))["selection"]
        super().__init__(own.batch, prior, own.intercepts, own.scores, own.likelihood)

    def value(self, selection: Any) -> Distribution:
        return self._run(selection.expand(*selection.shape[:-2], *self.batch.mask.shape))["value"]

    def _run(self, selection: Tensor) -> dict[str, Any]:
        with Given(self._values), as_it_stands(), _Selecting(selection) as run:
            self._model.forward(self.batch)
        return run.distributions


class _Selecting(Messenger):
    """Gives the site ``selection`` its value, and keeps each site's distribution."""

    def __init__(self, selection: Tensor) -> None:
        super().__init__()
        self.selection = selection
        self.distributions: dict[str, Any] = {}

    def _pyro_sample(self, msg: Message) -> None:
        self.distributions[str(msg["name"])] = msg["fn"]
        if msg["name"] == "selection":
            msg["value"] = self.selection
