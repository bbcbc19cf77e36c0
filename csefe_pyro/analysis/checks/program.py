"""A fit and some rows as a Pyro program that stock ``Predictive`` and ``NUTS`` get right."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import pandas as pd
import pyro
import torch
from pyro.distributions import Delta, TorchDistribution
from torch import Tensor
from torch.distributions import constraints
from torch.nn.functional import softplus

from csefe_pyro.batching.lists import ListBatcher
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.distributions.answering import plain_torch
from csefe_pyro.distributions.randomness import OwnRandomNumbers
from csefe_pyro.errors import InputError
from csefe_pyro.inference.record import Record
from csefe_pyro.model.conditional import Conditional
from csefe_pyro.model.parts import overrides
from csefe_pyro.model.substitution import replaced

_MOST_PAIRS = 20_000_000
_SELECTIONS = 256


class Program:
    """See ``cs.program``."""

    observed: Tensor
    """(targets,): the values in the data."""
    targets: pd.MultiIndex
    """The row and the item of each."""
    estimates: dict[str, Tensor]
    """The fit's value for each sample site but ``value``, to start a sampler from."""

    def __init__(self, record: Record, data: Dataset, latent: Sequence[str]) -> None:
        model, centre = record.model, record.as_trained().centre
        parameters = {name: value.detach() for name, value in model.named_parameters()}
        if overrides(model, "forward"):
            raise InputError("This model has a `forward` of its own, which is its Pyro program. Use that.")
        if unknown := [name for name in latent if name not in {*parameters, *record.sites.latents}]:
            raise InputError(f"The model has no parameter {unknown[0]}. It has {', '.join(parameters)}.")
        if (pairs := len(data) * len(data.items) * int(data.lengths.max())) > _MOST_PAIRS:
            raise InputError(
                f"A program holds every target at once, and these rows make {pairs:,} pairs of a target and a context "
                f"item. Give fewer or shorter rows, for at most {_MOST_PAIRS:,}."
            )
        self._batch = batch = next(
            ListBatcher(model.rows(data), pairs=2**40, zero_weight=1, all_zeros=True).epoch(0)
        ).unpadded()
        drawn = dict(next(iter(centre.draws), {}))
        self._flat = {name: parameters[name] for name in latent if name not in drawn}
        self._zero_weight, self.estimates, self.observed = model.zero_weight, self._flat | drawn, batch.value
        # A sampler needs the whole gradient, of which training leaves a part out.
        exact: dict[str, Any] = {"feedback": True} if hasattr(model, "feedback") else {}
        self._model = replaced(model, parameters | exact)
        rows, items = data.rows[batch.spread(batch.row).cpu().numpy()], data.items[batch.item.cpu().numpy()]
        self.targets = pd.MultiIndex.from_arrays([rows.to_flat_index(), items], names=["row", "item"])

    def __call__(self, observe: bool = True) -> Tensor:
        """With ``observe=False`` the values are drawn, for ``Predictive``."""
        # Each site is flat, and its prior comes as a factor, since a prior may tie several together.
        flat = {
            name: pyro.sample(name, Delta(value, event_dim=value.dim()).mask(False)).reshape(value.shape)
            for name, value in self._flat.items()
        }
        model = replaced(self._model, flat).with_globals()
        if flat:
            pyro.factor("parameter_prior", model.log_prior(self._batch))
        with plain_torch():
            values = _Values(model.conditional(self._batch), self._zero_weight)
            return pyro.sample("value", values, obs=self.observed if observe else None)


class _Values(TorchDistribution):
    """All the targets' values as one event, with the selection summed out and the zero weight undone."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.independent(constraints.nonnegative, 1)

    def __init__(self, conditional: Conditional, zero_weight: float) -> None:
        self.conditional, self.zero_weight = conditional, zero_weight
        super().__init__(event_shape=conditional.batch.value.shape, validate_args=False)

    @torch.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.conditional.replicate(math.prod(sample_shape), self.zero_weight).view(self.shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        """Of the observed values alone, which the conditional holds."""
        if not torch.equal(value, self.conditional.batch.value):
            raise NotImplementedError("Only the observed values have a log probability here.")
        # The same draws each time keep the potential a function of the parameters.
        with plain_torch(), OwnRandomNumbers(0):
            total = self.conditional.log_marginal(_SELECTIONS).sum()
        if self.zero_weight == 1:
            return total
        with plain_torch(), OwnRandomNumbers(0):
            logit, shift = self.conditional.presence_logit(_SELECTIONS), math.log(self.zero_weight)
        return total + ((value > 0) * shift + softplus(logit) - softplus(logit + shift)).sum()
