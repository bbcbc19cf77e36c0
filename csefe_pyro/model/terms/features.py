"""The terms through which a row's features, date and exposure raise or lower each item's predictor."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from csefe_pyro.batching.contexts import Contexts, Question
from csefe_pyro.batching.row_facts import RowFacts
from csefe_pyro.data.relevance import relevance
from csefe_pyro.data.scales import Scale
from csefe_pyro.model.parts import Part
from csefe_pyro.model.per_item import PerItem
from csefe_pyro.model.terms.term import Term

if TYPE_CHECKING:
    from csefe_pyro.data.dataset import Dataset

_MOST_RANK = 32
# The prior precision of a level's vector, or of the step from one ordered level to the next.
_PRECISIONS = {"category": 10.0, "season": 5.0, "number": 30.0, "trend": 30.0, "surface": 0.5}


class RowFeatures(Term):
    """Each level of a feature has a vector, and a row's vectors are summed. The term is the inner product of that
    sum with the target's own vector, and is centred, so that a missing value stands for the training rows' average.

    The numbers also add a vector together: a smooth function of all their ranks, from ``waves`` random cosines and as
    many sines. So one number's effect can depend on another's, and all items share the shapes that they respond to.

    :param scales: the kind, the column and the levels of each feature. ``cs.fit`` finds them in the data.
    """

    name = "row-features"

    def __init__(self, scales: Sequence[Sequence[Any]], spread: float = 0.3, waves: int = 64) -> None:
        super().__init__()
        self.scales = [Scale(kind, column, tuple(levels)) for kind, column, levels in scales]
        sizes = [len(scale.levels) for scale in self.scales]
        rank, self._starts = min(_MOST_RANK, sum(sizes)), np.cumsum([0, *sizes]).tolist()
        self.response = PerItem(rank, scale=spread)
        # The last entry of a vector counts for all items alike.
        self.vectors = nn.Parameter(torch.zeros(sum(sizes), rank + 1))
        self.shares = nn.Buffer(torch.zeros(sum(sizes)))
        numbers = [scale for scale in self.scales if scale.kind == "number" and len(scale.levels) > 1]
        self.surface = _Surface(numbers, waves, rank + 1) if numbers and waves else None
        self.tightness, self.relevance = nn.Buffer(torch.ones(len(Question))), nn.Buffer(torch.ones(len(sizes)))
        """The second multiplies each feature's vectors, and so the spread of their prior."""

    @property
    def roles(self) -> dict[str, str]:
        return {scale.column: "time" if scale.of_time else "feature" for scale in self.scales}

    def labels(self, facts: RowFacts) -> dict[Hashable, np.ndarray]:
        columns = {scale: scale.values(facts.facts) for scale in self.scales}
        return {scale: scale.labels(values) for scale, values in columns.items() if values is not None}

    @torch.no_grad()
    def prepare(self, data: Dataset) -> None:
        for at, (scale, span) in enumerate(self._spans()):
            if (values := scale.values(data.facts)) is not None:
                levels, weights = scale.encode(values)
                counts = np.bincount(levels.ravel(), weights.ravel(), len(scale.levels))
                self.shares[span] = torch.from_numpy(counts / max(1, counts.sum()))
                self.relevance[at] = relevance(scale, levels, weights, data.matrix)

    def forward(self, batch: Contexts) -> Tensor:
        summed = batch.of_rows(partial(self._summed, batch.facts))
        return batch.inner(self.response.table, summed[:, :-1], summed[:, -1])

    def log_priors(self, batch: Any = None) -> Iterator[Tensor]:
        for scale, span in self._spans():
            yield self.vectors[span].square().sum() * -0.5 * _PRECISIONS[scale.kind]

    def shares_by_scale(self) -> dict[Scale, np.ndarray]:
        """The share of the training rows at each level of each feature."""
        return {scale: self.shares[span].cpu().numpy() for scale, span in self._spans()}

    def _summed(self, facts: RowFacts | None, rows: Tensor) -> Tensor:
        summed = self.vectors.new_zeros(len(rows), self.vectors.shape[1])
        if self.surface is not None and facts is not None:
            of_numbers = [self.relevance[self.scales.index(scale)] for scale in self.surface.scales]
            summed = self.surface(facts, rows) * torch.stack(of_numbers).mean().sqrt()
        for at, (scale, span) in enumerate(self._spans()):
            if facts is not None and (found := facts.levels(scale)) is not None:
                vectors = self.vectors[span].cumsum(0) if scale.is_ordered else self.vectors[span]
                levels, weights = (table[rows] for table in found)
                centred = (vectors - self.shares[span] @ vectors) * self.relevance[at]
                summed = summed + embedding_bag(levels, centred, mode="sum", per_sample_weights=weights)
        return summed

    def _spans(self) -> Iterator[tuple[Scale, slice]]:
        return zip(self.scales, map(slice, self._starts, self._starts[1:]), strict=False)


class _Surface(Part):
    """A Gaussian process over the ranks of some numbers, in random Fourier features (Rahimi and Recht 2007)."""

    def __init__(self, scales: Sequence[Scale], waves: int, dim: int) -> None:
        super().__init__()
        self.scales = scales
        # Ranks run from -1/2 to 1/2, so two random rows lie about a length scale apart.
        self.frequencies = nn.Buffer(torch.randn(len(scales), waves) * (12 / len(scales)) ** 0.5)
        self.centre, self.weights = nn.Buffer(torch.zeros(2 * waves)), nn.Parameter(torch.zeros(2 * waves, dim))

    @torch.no_grad()
    def prepare(self, data: Dataset) -> None:
        rows = torch.arange(0, len(data), -(-len(data) // 10_000), device=self.centre.device)
        self.centre.copy_(self._waves(RowFacts(data, self.centre.device, self.centre.dtype), rows)[0].mean(0))

    def forward(self, facts: RowFacts, rows: Tensor) -> Tensor:
        """(rows, dim), and zero where every number is missing."""
        waves, known = self._waves(facts, rows)
        return (waves - self.centre) * known[:, None] @ self.weights

    def log_priors(self, batch: Any = None) -> Iterator[Tensor]:
        yield self.weights.square().sum() * -0.5 * _PRECISIONS["surface"]

    def _waves(self, facts: RowFacts, rows: Tensor) -> tuple[Tensor, Tensor]:
        """(rows, 2 * waves), averaged over the ranks of any missing number; and (rows,), whether any is known."""
        ranks, known = (self.centre.new_zeros(len(rows), len(self.scales)) for _ in range(2))
        for at, scale in enumerate(self.scales):
            if (found := facts.levels(scale)) is not None:
                levels, weights = (table[rows] for table in found)
                known[:, at] = weights.sum(1)
                ranks[:, at] = ((levels / (len(scale.levels) - 1) - 0.5) * weights).sum(1)
        phases, damping = ranks @ self.frequencies, ((known - 1) @ self.frequencies.square() / 24).exp()
        return torch.cat([phases.cos() * damping, phases.sin() * damping], 1) * phases.shape[1] ** -0.5, known.amax(1)


class Exposure(Term):
    """``power`` times the log of a row's exposure, around its mean. Under causes that multiplies every rate."""

    name = "exposure"

    def __init__(self, column: str) -> None:
        super().__init__()
        self.column, self.power, self.centre = column, nn.Parameter(torch.tensor(0.5)), nn.Buffer(torch.zeros(()))

    @property
    def roles(self) -> dict[str, str]:
        return {self.column: "exposure"}

    def labels(self, facts: RowFacts) -> dict[Hashable, np.ndarray]:
        if (exposure := facts.facts.exposure) is None:
            return {}
        return {"exposure": np.array([f"{self.column}={each:g}" if each > 0 else "" for each in exposure], object)}

    @torch.no_grad()
    def prepare(self, data: Dataset) -> None:
        if (exposure := data.facts.exposure) is not None:
            self.centre.copy_(torch.from_numpy(exposure).log().nanmean().nan_to_num())

    def forward(self, batch: Contexts) -> Tensor:
        logs = None if batch.facts is None else batch.facts.log_exposure()
        if logs is None:
            return torch.zeros_like(batch.context_size)
        return batch.spread(self.power * (logs[batch.row] - self.centre).nan_to_num())
