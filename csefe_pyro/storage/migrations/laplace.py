"""The normal posterior of runs in formats 2 and 3, which gives the draws that it gave."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

# Draws are kept in half precision up to this many numbers, and past it made again each time.
_KEPT_NUMBERS = 200_000_000
_OPEN_INTERCEPT = "questions.part.intercept"


@dataclass(frozen=True)
class Block:
    """Some parameters side by side as one (lines, width) table. A line is usually all that belongs to one item.

    Lines are independent. They share their axes, along which the prior has precision 1, and each has a curvature
    of its own along each axis.
    """

    columns: list[tuple[str, int, int]]
    """Each parameter's name, and the span of its columns that is here."""
    axes: Tensor
    """(width, width): takes a line along the axes to a line of the table."""
    curvature: Tensor
    """(lines, width)."""
    noise: Tensor
    """(width, width): a root of the covariance of the rows' scores, where the curvature is 1."""
    bias: Tensor
    """(width, width): a root of the second moment of the true lines, which the penalty pulls to zero."""

    def error(self, rng: np.random.Generator) -> Tensor:
        """(lines, width): a draw of how far the estimates are from the truth."""
        first, second = torch.from_numpy(rng.standard_normal((2, *self.curvature.shape), np.float32)).to(self.axes)
        return (self.curvature.sqrt() * (first @ self.noise) + second @ self.bias) / (self.curvature + 1) @ self.axes


def _add_columns(values: Mapping[str, Tensor], columns: list[tuple[str, int, int]], table: Tensor) -> None:
    """Adds a block's (lines, width) table to its parameters, in place."""
    parts = table.split([last - first for _, first, last in columns], 1)
    for (name, first, last), part in zip(columns, parts, strict=True):
        values[name].view(len(part), -1)[:, first:last].add_(part.to(values[name]))


@dataclass(frozen=True)
class Gaussian:
    """The posterior, as offsets from the point estimates. Its draws come in opposite pairs, and follow from a seed."""

    blocks: list[Block]
    shift: Tensor
    """(items,): what the centre adds to the intercepts."""
    count: int
    """The number of draws that answers use."""
    seed: int
    open_shift: Tensor | None = None
    """(items,): what the centre adds to the intercepts of open rows, if the model has those."""
    _kept: dict[int, list[Tensor]] = field(default_factory=dict, repr=False, compare=False)

    def centre(self, estimates: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The mean of the posterior."""
        values = {name: estimates[name].detach() for block in self.blocks for name, _, _ in block.columns}
        for name, shift in [("intercept", self.shift), (_OPEN_INTERCEPT, self.open_shift)]:
            if shift is not None:
                values[name] = estimates[name].detach() + shift.to(estimates[name])
        return values

    def draw(self, estimates: Mapping[str, Tensor], number: int) -> dict[str, Tensor]:
        """The same values for the same ``number``, which may be any from 0 up."""
        values = {name: value.clone() for name, value in self.centre(estimates).items()}
        for block, error in zip(self.blocks, self._errors(number // 2), strict=True):
            _add_columns(values, block.columns, -error if number % 2 else error)
        return values

    def _errors(self, pair: int) -> list[Tensor]:
        if pair in self._kept:
            return self._kept[pair]
        rng = np.random.default_rng([self.seed, pair])
        errors = [block.error(rng).half() for block in self.blocks]
        if 2 * pair < self.count and (pair + 1) * sum(error.numel() for error in errors) <= _KEPT_NUMBERS:
            self._kept[pair] = errors
        return errors

    def state(self) -> dict[str, Any]:
        """What a saved run holds."""
        blocks = [vars(block) for block in self.blocks]
        return {
            "blocks": blocks,
            "shift": self.shift,
            "count": self.count,
            "seed": self.seed,
            "open_shift": self.open_shift,
        }

    @classmethod
    def of_state(cls, state: Mapping[str, Any], device: torch.device) -> Gaussian:
        """The inverse of ``state``."""
        blocks = [
            Block(block["columns"], **{name: value.to(device) for name, value in block.items() if name != "columns"})
            for block in state["blocks"]
        ]
        return cls(blocks, state["shift"].to(device), state["count"], state["seed"], state["open_shift"])
