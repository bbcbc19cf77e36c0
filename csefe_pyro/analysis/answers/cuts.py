"""What every ranking shares: which items may appear, the cut to the top, and intervals."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from csefe_pyro.errors import InputError

_FEWEST_TO_SIFT = 100_000


@dataclass(frozen=True)
class Cut:
    """Which entries of a ranking are wanted."""

    top: int | None = 10
    allowed: np.ndarray | None = None
    """The positions of the items that may appear, in rising order. All by default."""
    order: str | None = None
    """``lift`` or ``low``, in place of the ranking's own figure."""
    level: float | None = None
    """The share of the posterior between ``low`` and ``high``, if intervals are wanted."""

    def __post_init__(self) -> None:
        if self.top is not None and self.top < 1:
            raise InputError(f"`top=` must be at least 1, not {self.top}.")
        if self.order == "low" and self.level is None:
            raise InputError("`order='low'` needs intervals. Pass `uncertainty=True` to cs.fit or to fit.finish.")

    def candidates(self, items: int) -> np.ndarray:
        """(n,): the allowed positions among so many items."""
        return np.arange(items) if self.allowed is None else self.allowed

    def best(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """The line and the column, each (found,), of each line's top (lines, n) keys. Minus infinity never appears."""
        keys, columns = top_of(keys, min(self.top or keys.shape[1], keys.shape[1]))
        line, rank = (keys > -torch.inf).nonzero().T
        return line, columns[line, rank]

    def interval(
        self, draws: Iterable[Tensor], estimate: Tensor, within: tuple[float, float] | None = None
    ) -> dict[str, Tensor]:
        """``low`` and ``high`` over draws of one shape. Nothing, and no work, if no interval is wanted.

        A level that lies past the outermost draws is reached by stretching those, as for a normal distribution.
        A few extreme draws can carry their mean past either end, so the interval reaches out to hold the ``estimate``.
        It stays ``within`` any bounds that the figure has.
        """
        if self.level is None:
            return {}
        stacked = torch.stack(list(draws)).sort(0).values
        # The i-th of n sorted draws has i / (n + 1) of the posterior below it, on average.
        ends = (np.array([1 - self.level, 1 + self.level]) / 2 * (len(stacked) + 1) - 1).clip(0, len(stacked) - 1)
        low, high = (stacked[int(end)].lerp(stacked[int(np.ceil(end))], float(end % 1)) for end in ends)
        stretch = NormalDist().inv_cdf((1 + self.level) / 2) / NormalDist().inv_cdf(len(stacked) / (len(stacked) + 1))
        if stretch > 1:
            beyond = ((high - low) * (stretch - 1) / 2).nan_to_num()
            low, high = ((low - beyond, high + beyond)[end].clamp(*within or (-math.inf, math.inf)) for end in (0, 1))
        return {"low": low.minimum(estimate), "high": high.maximum(estimate)}


def top_of(keys: Tensor, top: int) -> tuple[Tensor, Tensor]:
    """``keys.topk(top)`` for (lines, n) keys, but faster where they are many.

    The columns are dealt into groups. The top keys lie in the groups with the top maxima, which are cheap to find.
    """
    lines, width = keys.shape
    size = math.isqrt(width // max(1, top))
    if size < 4 or keys.numel() < _FEWEST_TO_SIFT:
        return keys.topk(top)
    groups, places = width // size, torch.arange(width, device=keys.device)
    dealt = size * groups
    best = keys[:, :dealt].unflatten(1, (size, groups)).amax(1).topk(top, sorted=False).indices
    columns = torch.cat([(best[..., None] + places[:dealt:groups]).flatten(1), places[dealt:].expand(lines, -1)], 1)
    found, among = keys.gather(1, columns).topk(top)
    return found, columns.gather(1, among)


def columns_of(tensors: dict[str, Tensor]) -> dict[str, np.ndarray]:
    """Tensors as columns for a frame: figures in double precision, and positions as they are."""
    return {name: (each.double() if each.is_floating_point() else each).cpu().numpy() for name, each in tensors.items()}
