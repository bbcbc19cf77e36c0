"""What wraps the causes model of whole rows, to make one of rows that are still being filled."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np
import pyro
import torch
from torch import Tensor, nn

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.contexts import Contexts
from csefe_pyro.batching.tally import Tally
from csefe_pyro.distributions.present import Present
from csefe_pyro.model import sites
from csefe_pyro.model.base import Model
from csefe_pyro.model.parts import Opening, Part
from csefe_pyro.model.scores import Pooling
from csefe_pyro.model.substitution import Module, replaced

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset


class OpenRows(nn.Module):
    """A change to each parameter of presence, with a normal prior, so that open rows borrow from whole ones.

    Each part says how its parameters change, in its ``openings``. Nothing here learns while whole rows are fitted. It
    is trained afterwards, with the closed model held fixed. A model that reads facts of its rows is also asked about
    rows that show nothing, which have intercepts of their own.

    A long context says most of what its row is like, and what it lacks says much too. So past ``long`` items the
    rates move toward the closed model's, at a learned level, and from twice as many they are in proportion.

    :param most_shown: calibration shows up to this many items of a row. The effects of size stay level beyond it.
    :param pooling: the power that takes the closed model's place.
    :param curvature: multiplies the weight of the squared log size.
    :param shape: of the gamma distribution of a row's scale, with one item shown, unless rows are alike in length.
    """

    def __init__(
        self,
        closed: Model,
        most_shown: int = 256,
        long: float = 12.0,
        pooling: float = 0.3,
        curvature: float = 0.3,
        shape: float = 0.3,
    ) -> None:
        super().__init__()
        self._openings, self._least_shape = _openings(closed), shape
        values = {name: attrgetter(name)(closed) for name in self._openings}
        self.changes = nn.ParameterDict({_key(name): torch.zeros_like(value) for name, value in values.items()})
        self.gains = nn.ParameterDict(
            {_key(name): torch.ones(values[name].shape[1]) for name, how in self._openings.items() if how.gain}
        )
        self.by_size, self.calibration = nn.Parameter(torch.zeros(3)), nn.Parameter(torch.zeros(4, 3))
        self.of_long, self.long = nn.Parameter(torch.zeros(2)), nn.Buffer(torch.tensor(long))
        with_facts = any(term.roles for term in closed.all_terms)
        self.of_nothing = nn.Parameter(torch.zeros_like(closed.intercept)) if with_facts else None
        self.level_of_nothing = nn.Parameter(torch.zeros(())) if with_facts else None
        self.log_shares = nn.Buffer(torch.zeros_like(closed.intercept))
        self.expected_shares = nn.Buffer(torch.zeros_like(closed.intercept), persistent=False)
        """Of the rows that would hold each item that is known by its features alone, and 0 for the others."""
        self.most_shown, self.pooling, self.curvature, self.shape, self.trained = (
            nn.Buffer(torch.tensor(each)) for each in (most_shown, pooling, curvature, shape, False)
        )
        self.requires_grad_(False)

    def around(self, closed: Module) -> Module:
        """The closed model with its parameters changed, and with this as one more term."""
        values: dict[str, Any] = {}
        for name, how in self._openings.items():
            value = self.changes[_key(name)]
            value = attrgetter(name)(closed) + value if how.start is None else value
            values[name] = value * self.gains[_key(name)] if how.gain else value
        values["intercept"] = values["intercept"] + self.log_shares
        if not isinstance(closed.pooling, Pooling):
            values["pooling"] = self.pooling
        opened: Any = replaced(closed, values)
        opened.terms = nn.ModuleList([*opened.terms, self])
        vars(opened)["rate"] = partial(self._rate, closed, copy(opened))
        return opened

    def forward(self, batch: Contexts) -> Tensor:
        """(targets,): what the number of items shown adds to each log rate."""
        log_size = self._shown(batch.pool_size).log() - 1
        level = self.by_size[0] + self.by_size[1] * log_size + self.curvature * self.by_size[2] * log_size.square()
        if self.of_nothing is None or self.level_of_nothing is None:
            return batch.spread(level)
        nothing = (batch.pool_size == 0).to(level.dtype)
        return batch.inner(self.of_nothing, nothing, level + nothing * self.level_of_nothing)

    def amount_shift(self, batch: Contexts) -> None:
        """As a term, it says nothing of amounts."""

    def saturated(self, rate: Tensor, batch: Contexts) -> Tensor:
        """(targets,): minus the log probability of absence, from the sum of the rates.

        How much more the row will hold is unknown, and scales every rate. Averaging over a gamma distribution of that
        scale keeps a strong call from being a certainty. ``calibration`` then bends the result to held-out rows.
        """
        return self._saturated(rate, batch.pool_size, batch.spread)

    def program(self, closed: Any, batch: Batch) -> None:
        """The Pyro program of parts of rows, in which the changes learn."""
        opening = sites.register("csefe_open_rows", self)
        pyro.factor("parameter_prior", torch.stack(list(opening._log_priors())).sum())
        rate = opening.around(closed).rate(batch.contexts)
        with sites.plate("targets", batch):
            pyro.sample("present", Present(opening.saturated(rate, batch.contexts)), obs=batch.present)

    def calibrating(self, tally: Tally) -> None:
        """The Pyro program of what comes after the sum of the rates."""
        opening = sites.register("csefe_open_rows", self)
        pyro.factor("parameter_prior", (opening.calibration.square().sum() + opening.of_long.square().sum()) * -0.5)
        hazard = opening._saturated(tally.rate, tally.shown, lambda of_sizes: of_sizes.index_select(0, tally.which))
        with pyro.plate("targets", len(hazard), dim=-1), pyro.poutine.scale(scale=tally.weight):
            pyro.sample("present", Present(hazard), obs=tally.present)

    def parts(
        self, closed: Any, data: Dataset, steps: int, max_zeros: int | None, seed: int, short: bool = False
    ) -> Iterator[Batch]:
        """Batches of random parts of rows, whose zeros count in full. ``short`` ones need no closed rates."""
        most = int(self.long if short else self.most_shown)
        return closed.batcher(data, min_batches=1, max_zeros=max_zeros).parts(steps, most, seed)

    @torch.no_grad()
    def restart(self, data: Dataset) -> None:
        """Forgets what was learned, and starts from the training rows' counts."""
        for parameter in self.parameters():
            parameter.zero_()
        for name, how in self._openings.items():
            self.changes[_key(name)].fill_(how.start or 0)
            if how.gain:
                self.gains[_key(name)].fill_(how.gain)
        shares = (np.bincount(data.matrix.indices, minlength=len(data.items)) + 0.5) / (len(data) + 1)
        self.recount(shares)
        lengths = data.lengths[data.lengths > 0]
        self.shape.fill_(self._least_shape * max(1, 0.25 / (lengths.var() / lengths.mean() ** 2 + 0.001)))
        self.trained.fill_(False)

    @torch.no_grad()
    def recount(self, shares: np.ndarray) -> None:
        """Follows a change in the (items,) shares of the rows that hold each item, and keeps what was learned."""
        self.log_shares.copy_(torch.from_numpy(np.log(shares))).clamp_(min=self.expected_shares.log())

    def _rate(self, closed: Any, opened: Any, batch: Contexts) -> Tensor:
        """(targets,): the sum of the open rates, or in a long context its weighted geometric mean with the closed."""
        if batch.width <= self.long:
            return opened.rate(batch)
        share, log_size = self._closed_share(batch.pool_size), self._shown(batch.pool_size).log()
        short, long = (model.rate(batch).clamp(min=1e-30).log() for model in (opened, closed))
        return (short.lerp(long, batch.spread(share)) + batch.spread(share * log_size)).exp()

    def _saturated(self, rate: Tensor, size: Tensor, spread: Callable[[Tensor], Tensor]) -> Tensor:
        """``spread`` takes a figure for each ``size`` of context to one for each rate."""
        shown, share = self._shown(size), self._closed_share(size)
        shape, level = self.shape * shown.sqrt(), share * (self.of_long[0] + self.of_long[1] * (shown.log() - 3))
        hazard = spread(shape) * (rate * spread(level.exp() / shape)).log1p()
        if not (self.calibration.requires_grad or self.calibration.any()):
            return hazard
        by_size = [torch.ones_like(shown), shown.log() - 1, 1 / shown, share]
        level, slope, bend = (torch.stack(by_size, -1) @ self.calibration).T
        # Within these bounds a higher rate still gives a higher probability.
        level, slope, bend = map(spread, (level, slope.tanh(), 0.8 * bend.tanh()))
        chance = -(-hazard).expm1()
        return hazard * level.addcmul(slope.addcmul(bend, chance), chance).exp()

    def _log_priors(self) -> Iterator[Tensor]:
        if self.of_nothing is not None:
            yield self.of_nothing.square().sum() * -0.5 * self._openings["intercept"].precision
        for name, how in self._openings.items():
            if (change := self.changes[_key(name)]).dim() and change.requires_grad:
                yield change.reshape(-1).dot(change.reshape(-1)) * (-0.5 * how.precision)

    def _closed_share(self, size: Tensor) -> Tensor:
        return (size / self.long).log2().clamp(0, 1)

    def _shown(self, size: Tensor) -> Tensor:
        return size.clamp(min=1).minimum(self.most_shown)


def _openings(closed: Model) -> dict[str, Opening]:
    """How each of a model's tensors changes, by its name. Those that stay as they are have no entry."""
    parts = [part for part in closed.modules() if isinstance(part, Part)]
    stated = {tensor: how for part in parts for tensor, how in part.openings().items()}
    fixed = {tensor for part in parts if not part.bears_on_presence for tensor in part.parameters()}
    tensors = [*closed.named_parameters(), *closed.named_buffers()]
    return {
        name: stated.get(tensor, Opening())
        for name, tensor in tensors
        if (tensor.requires_grad and tensor not in fixed) or (tensor in stated and not isinstance(tensor, nn.Parameter))
    }


def _key(name: str) -> str:
    return name.replace(".", "/")
