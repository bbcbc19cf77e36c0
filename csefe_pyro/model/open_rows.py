"""What turns the causes model of whole rows into one of rows that are still being filled."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from csefe_pyro.batching.batch import Batch
from csefe_pyro.data.dataset import Dataset

MOST_SHOWN = 32
"""Training shows up to this many items of a row. The effects of size stay level beyond it."""
POOLING = 0.3
# Tables that start at this multiple of the closed model's, and learn it for each dimension.
_GAINS = {"alpha": 0.5, "prior.offers.table": 0.7}
# These mean something else in an open row, and owe nothing to the closed model's.
_ANEW = ("intercept", "size_slope.table", "size_slope.shared", "size_levels", "leak.table", "prior.salience.table")
_PRECISIONS = {
    "rho": 15.0,
    "alpha": 15.0,
    "themes.evidence.table": 30.0,
    "themes.effect.table": 30.0,
    "size_slope.table": 30.0,
    "intercept": 3.0,
    "leak.table": 3.0,
    "prior.salience.table": 3.0,
}
_OTHER_PRECISION = 2.5
# The shape of the gamma distribution of a row's scale, with one item shown, unless rows are much alike in length.
_SHAPE = 0.3


class OpenRows(nn.Module):
    """A change to each parameter of presence, with a normal prior, so that open rows borrow from whole ones.

    Nothing here learns while whole rows are fitted. It is trained afterwards, with the closed model held fixed.
    A model ``with_facts`` of its rows is also asked about rows that show nothing, which have intercepts of their own.
    """

    def __init__(self, closed: dict[str, Tensor], with_facts: bool = False) -> None:
        super().__init__()
        self.changes = nn.ParameterDict({_key(name): torch.zeros_like(table) for name, table in closed.items()})
        self.gains = nn.ParameterDict(
            {_key(name): torch.ones(closed[name].shape[1]) for name in _GAINS if name in closed}
        )
        self.by_size, self.power = nn.Parameter(torch.zeros(3)), nn.Parameter(torch.zeros(()))
        self.of_nothing = nn.Parameter(torch.zeros_like(closed["intercept"])) if with_facts else None
        self.level_of_nothing = nn.Parameter(torch.zeros(())) if with_facts else None
        self.calibration = nn.Parameter(torch.zeros(3, 3))
        self.log_shares = nn.Buffer(torch.zeros_like(closed["intercept"]))
        self.expected_shares = nn.Buffer(torch.zeros_like(closed["intercept"]), persistent=False)
        """Of the rows that would hold each item that is known by its features alone, and 0 for the others."""
        self.shape, self.trained = nn.Buffer(torch.tensor(_SHAPE)), nn.Buffer(torch.tensor(False))
        self.requires_grad_(False)

    @torch.no_grad()
    def restart(self, data: Dataset) -> None:
        """Forgets what was learned, and starts from the training rows' counts."""
        for parameter in self.parameters():
            parameter.zero_()
        for key, gain in self.gains.items():
            gain.fill_(_GAINS[_name(key)])
        self.power.fill_(0.3)
        shares = (np.bincount(data.matrix.indices, minlength=len(data.items)) + 0.5) / (len(data) + 1)
        self.log_shares.copy_(torch.from_numpy(np.log(shares))).clamp_(min=self.expected_shares.log())
        lengths = data.lengths[data.lengths > 0]
        self.shape.fill_(_SHAPE * max(1, 0.25 / (lengths.var() / lengths.mean() ** 2 + 0.001)))
        self.trained.fill_(False)

    def parameters_from(self, closed: dict[str, Tensor]) -> dict[str, Tensor]:
        """The open model's parameters, by their names in the closed one."""
        values = {}
        for key, change in self.changes.items():
            value = change if _name(key) in _ANEW else closed[_name(key)] + change
            values[_name(key)] = value * self.gains[key] if key in self.gains else value
        return values | {"intercept": values["intercept"] + self.log_shares}

    def log_priors(self) -> Iterator[Tensor]:
        """On the changes to tables and on the calibration. Single numbers have none."""
        yield self.calibration.square().sum() * -0.5
        if self.of_nothing is not None:
            yield self.of_nothing.square().sum() * -0.5 * _PRECISIONS["intercept"]
        for key, change in self.changes.items():
            if change.dim() and change.requires_grad:
                yield change.square().sum() * -0.5 * _PRECISIONS.get(_name(key), _OTHER_PRECISION)

    def log_scale(self, batch: Batch) -> Tensor:
        """What the number of items shown adds to every target's log rate."""
        log_size = _shown(batch).log() - 1
        level = self.by_size[0] + self.by_size[1] * log_size + 0.3 * self.by_size[2] * log_size.square()
        if self.of_nothing is None or self.level_of_nothing is None:
            return level
        return level + (batch.context_size == 0) * (self.of_nothing[batch.item] + self.level_of_nothing)

    def saturated(self, rate: Tensor, batch: Batch) -> Tensor:
        """Minus the log probability of absence, from the sum of the rates.

        How much more the row will hold is unknown, and scales every rate. Averaging over a gamma distribution of that
        scale keeps a strong call from being a certainty. ``calibration`` then bends the result to held-out rows.
        """
        shown = _shown(batch)
        shape = self.shape * shown.sqrt()
        hazard = shape * (rate / shape).log1p()
        if not (self.calibration.requires_grad or self.calibration.any()):
            return hazard
        level, slope, bend = (
            torch.stack([torch.ones_like(shown), shown.log() - 1, 1 / shown], -1) @ self.calibration
        ).unbind(-1)
        chance = -(-hazard).expm1()
        # Within these bounds a higher rate still gives a higher probability.
        return hazard * torch.addcmul(level, torch.addcmul(slope.tanh(), 0.8 * bend.tanh(), chance), chance).exp()


def _shown(batch: Batch) -> Tensor:
    return batch.context_size.clamp(1, MOST_SHOWN)


def _key(name: str) -> str:
    return name.replace(".", "/")


def _name(key: str) -> str:
    return key.replace("/", ".")
