"""A logistic regression for each item on the features of rows, to set beside the model."""

from __future__ import annotations

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from csefe_pyro.batching.rows import Rows
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.facts import Facts
from csefe_pyro.data.scales import dates_of, numbers_of, scales_of

_RIDGE = 4.0
# It is fitted to rows with about this many cells, and knows so many of a feature's commonest categories.
_CELLS, _MOST_CATEGORIES = 10_000_000, 200


class Regression:
    """It sees each category and month, and each number and its square: the log exposure and the time among them.

    Numbers are standardised, and every weight but the intercept has a normal prior of precision 4.
    """

    def __init__(self, train: Dataset) -> None:
        some = np.sort(np.random.default_rng(0).permutation(len(train))[: _CELLS // len(train.items)])
        self._kinds = {scale.column: scale.kind for scale in scales_of(train.facts) if not scale.of_time}
        numbers, categories = self._columns(train.facts.take(some), len(some))
        self._mean, self._spread = numbers.mean(), numbers.std(ddof=0)
        self._latest = numbers.get("time", pd.Series(dtype=float)).max()
        self._levels = {name: column.value_counts().index[:_MOST_CATEGORIES] for name, column in categories.items()}
        unobserved = Rows.of(train).unobserved(some[:, None], np.arange(len(train.items)))
        self._weights = _fitted(
            self.design(train.facts.take(some), len(some)),
            torch.from_numpy(train.matrix[some].toarray() > 0).float(),
            None if unobserved is None else torch.from_numpy(~unobserved).float(),
        )

    def design(self, facts: Facts, rows: int) -> Tensor:
        """(rows, inputs). A missing number stands at the mean, and a later time than training had at the latest."""
        numbers, categories = self._columns(facts, rows)
        numbers = numbers.reindex(columns=self._mean.index)
        if "time" in numbers:
            numbers["time"] = numbers["time"].clip(upper=self._latest)
        standard = ((numbers - self._mean) / self._spread.where(self._spread > 0)).to_numpy(float)
        categories = categories.reindex(columns=list(self._levels))
        ones = [own.get_indexer(categories[name])[:, None] == np.arange(len(own)) for name, own in self._levels.items()]
        columns = [np.ones((rows, 1)), np.nan_to_num(standard), np.nan_to_num(standard**2, nan=1.0), *ones]
        return torch.from_numpy(np.hstack(columns)).float()

    def logits(self, design: Tensor, items: np.ndarray | slice = slice(None)) -> Tensor:
        """(rows, n), from some lines of a ``design``."""
        return design @ self._weights[:, items]

    def _columns(self, facts: Facts, rows: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        numbers, categories = (pd.DataFrame(index=range(rows)) for _ in range(2))
        for name, values in facts.features.items():
            if self._kinds.get(name) == "number":
                numbers[f"feature {name}"] = numbers_of(values)
            elif name in self._kinds:
                categories[f"feature {name}"] = values
        if facts.exposure is not None:
            numbers["exposure"] = np.log(facts.exposure)
        if facts.time is not None:
            numbers["time"] = facts.time
            categories["month"] = np.where(np.isnan(facts.time), 0, dates_of(np.nan_to_num(facts.time)).month)
        return numbers, categories


@torch.enable_grad()
def _fitted(design: Tensor, present: Tensor, looked: Tensor | None) -> Tensor:
    """(inputs, items), by L-BFGS on all items at once, in coordinates that even out their curvatures."""
    share = (present.sum(0) + 0.5) / (len(present) + 1)
    centre = design[:, 1:].mean(0)
    centred = torch.cat([design[:, :1], design[:, 1:] - centre], 1)
    curvatures, axes = torch.linalg.eigh(centred.T @ centred)
    steps = (curvatures.clamp(min=0)[:, None] * share * (1 - share) + _RIDGE).rsqrt()
    free = torch.zeros_like(steps, requires_grad=True)
    optim = torch.optim.LBFGS([free], max_iter=40, history_size=10, line_search_fn="strong_wolfe")

    def weights() -> Tensor:
        intercept, slopes = (axes @ (free * steps)).tensor_split([1])
        return torch.cat([intercept + share.logit() - centre @ slopes, slopes])

    def loss() -> Tensor:
        optim.zero_grad()
        now = weights()
        value = binary_cross_entropy_with_logits(design @ now, present, looked, reduction="sum")
        value = value + _RIDGE / 2 * now[1:].square().sum()
        value.backward()
        return value

    optim.step(loss)
    return weights().detach()
