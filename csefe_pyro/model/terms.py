"""The parts of the predictor: terms that are added to it, the scorer, and the pooling."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeVar

from torch import Tensor, nn

from csefe_pyro.batching.batch import Batch
from csefe_pyro.model.parts import Part, outdated


class Term(Part):
    """One more term of the predictor, which no selection changes. Write ``forward``.

    Set ``broadcasts`` if ``forward`` only combines ``batch.context_size``, ``PerItem.of_targets`` and tables
    indexed by ``batch.pool``, element by element. It can then take a grid, which the causes model needs to be fast.

    >>> class Crowding(cs.Term):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.slope = cs.PerItem()
    ...
    ...     def forward(self, batch):
    ...         return self.slope.of_targets(batch) / batch.context_size.clamp(min=1)
    >>> model = cs.CSEFE(["tea", "milk"], terms=[Crowding()])
    """

    broadcasts = False

    def forward(self, batch: Batch) -> Tensor:
        """(targets,)."""
        raise NotImplementedError

    def log_priors(self) -> Iterator[Tensor]:
        """The log priors on any parameters that are not ``PerItem``. Each counts once for the whole data set."""
        return iter(())

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if outdated(cls, "broadcasts"):
            cls.broadcasts = False


Kind = TypeVar("Kind", bound=Term)


def terms_of(model: nn.Module, kind: type[Kind]) -> list[Kind]:
    """Those of a model's ``terms`` that are of some kind."""
    return [term for term in model._modules["terms"].children() if isinstance(term, kind)]  # type: ignore[union-attr]


class Scorer(Part):
    """Scores each context item for each target, in place of the inner product. Write ``forward``."""

    def forward(self, batch: Batch, rho: Tensor, alpha: Tensor) -> Tensor:
        """(targets, width), from the targets' (targets, dim) ``rho`` and the pools' (pools, width, dim) ``alpha``.

        ``alpha`` is already multiplied by the context values, and ``batch.dot(rho, alpha)`` is the paper's score.
        """
        raise NotImplementedError


class Pooling(Part):
    """Turns the selected scores into one number, in place of their sum over a power of their count.

    Write ``forward``.
    """

    def forward(self, scores: Tensor, selection: Tensor, batch: Batch) -> Tensor:
        """(..., targets), from (targets, width) scores and a (..., targets, width) selection of zeros and ones."""
        raise NotImplementedError
