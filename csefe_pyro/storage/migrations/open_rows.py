"""The open questions of runs in formats 2 and 3, which answer as they did and never train."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from csefe_pyro.batching.batch import Batch
from csefe_pyro.batching.contexts import Contexts, Question
from csefe_pyro.model.substitution import replaced

NO_FRAILTY = -20.0
"""A log frailty that leaves a rate as it is."""
# These meant something else in an open row, and owed nothing to their values in finished ones.
_NOT_INHERITED = re.compile(r"intercept|size_effect\..*|background\.leak\.table|prior\.(salience\.table|_power)")


class OpenRows(nn.Module):
    """Takes the place of a model's ``Questions``, from the saved tensors that had its name."""

    learned = ()
    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __init__(self, saved: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.part, self.gains, self.nothing = (nn.ParameterDict() for _ in range(3))
        for name, tensor in saved.items():
            if "." in name:
                getattr(self, name.partition(".")[0])[name.partition(".")[2]] = nn.Parameter(tensor.clone(), False)
            else:
                self.register_buffer(name, tensor.clone())

    @property
    def trained(self) -> bool:
        return bool(self.was_trained)

    def asked(self, closed: Any, batch: Batch) -> tuple[Any, Batch]:
        unshown = batch.facts is not None and batch.empty
        if not (batch.open or (unshown and self.trained)):
            return closed, batch
        values: dict[str, Any] = {} if isinstance(closed.pooling, nn.Module) else {"pooling": self.pooling}
        for key, change in self.part.items():
            name = key.replace("/", ".")
            value = change if _NOT_INHERITED.fullmatch(name) else attrgetter(name)(closed) + change
            values[name] = value * self.gains[key] if key in self.gains else value
        values["intercept"], prefix = values["intercept"] + self.log_shares, ""
        if unshown and hasattr(self, "next_level"):
            for key, change in self.nothing.items():
                values[key.replace("/", ".")] = values[key.replace("/", ".")] + change
            values["intercept"], prefix = values["intercept"] + self.next_intercept + self.next_level, "next_"
        opened = replaced(closed, values)
        opened.terms = nn.ModuleList([*opened.terms, self])
        vars(opened)["rate"] = partial(self._rate, closed, copy(opened), prefix)
        return opened, replace(batch, question=Question.PART)

    def scale(self, batch: Contexts) -> tuple[Tensor, Tensor]:
        return 0 * batch.pool_size, torch.full_like(batch.pool_size, NO_FRAILTY)

    def shift(self, batch: Contexts) -> float:
        return 0.0

    def forward(self, batch: Contexts) -> Tensor:
        """As a term: what the number of items shown adds to each log rate."""
        log_size = self._shown(batch).log() - 1
        level = self.by_size[0] + self.by_size[1] * log_size + self.curvature * self.by_size[2] * log_size.square()
        if not hasattr(self, "of_nothing"):
            return batch.spread(level)
        nothing = (batch.pool_size == 0).to(level.dtype)
        return batch.inner(self.of_nothing, nothing, level + nothing * self.level_of_nothing)

    def amount_shift(self, batch: Contexts) -> None:
        """As a term, it says nothing of amounts."""

    def tuned_priors(self, model: Any) -> Iterator[Any]:
        return iter(())

    def place(self, shares: Tensor) -> None:
        self.log_shares.copy_(torch.where(shares > 0, shares.log(), self.log_shares))

    def widened(self, log_shares: Tensor) -> Self:
        """For some more items, which have these (new,) log shares of the rows."""
        saved, old = self.state_dict(), len(self.log_shares)
        for name, tensor in saved.items():
            if re.search(r"(table|rho|alpha|intercept|^of_nothing)$", name) and not name.startswith("gains"):
                saved[name] = pad(tensor, (0, 0) * (tensor.dim() - 1) + (0, len(log_shares)))
        saved["log_shares"] = torch.cat([self.log_shares[:old], log_shares.to(self.log_shares)])
        return type(self)(saved)

    def _rate(self, closed: Any, opened: Any, prefix: str, batch: Contexts) -> Tensor:
        """In a long context the open rates move toward the closed ones. Their sum is saturated, and then calibrated."""
        shown, share = self._shown(batch), (batch.pool_size / self.long).log2().clamp(0, 1)
        rate = opened.rate(batch)
        if batch.width > self.long:
            short, long = (each.clamp(min=1e-30).log() for each in (rate, closed.rate(batch)))
            rate = (short.lerp(long, batch.spread(share)) + batch.spread(share * shown.log())).exp()
        shape, calibration = getattr(self, f"{prefix}shape") * shown.sqrt(), getattr(self, f"{prefix}calibration")
        level = share * (self.of_long[0] + self.of_long[1] * (shown.log() - 3))
        hazard = batch.spread(shape) * (rate * batch.spread(level.exp() / shape)).log1p()
        level, slope, bend = (
            torch.stack([torch.ones_like(shown), shown.log() - 1, 1 / shown, share], -1) @ calibration
        ).T
        level, slope, bend = map(batch.spread, (level, slope.tanh(), 0.8 * bend.tanh()))
        chance = -(-hazard).expm1()
        return hazard * level.addcmul(slope.addcmul(bend, chance), chance).exp()

    def _shown(self, batch: Contexts) -> Tensor:
        return batch.pool_size.clamp(min=1).minimum(self.most_shown)


def restore_open_rows(model: Any, weights: Mapping[str, Tensor]) -> None:
    """Gives a model that was built anew the open rows among its saved weights, if those are of this kind."""
    prefix = "model.questions."
    if f"{prefix}log_shares" in weights:
        saved = {name.removeprefix(prefix): each for name, each in weights.items() if name.startswith(prefix)}
        model.questions = OpenRows(saved)
