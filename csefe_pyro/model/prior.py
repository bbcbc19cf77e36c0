"""A prior over which context items a target depends on."""

from __future__ import annotations

from torch import Tensor

from csefe_pyro.batching.contexts import Contexts
from csefe_pyro.distributions.subsets import SubsetDistribution
from csefe_pyro.distributions.supports import NON_EMPTY, Subsets
from csefe_pyro.model.parts import Part


class Prior(Part):
    """A prior over selections. Write ``forward``.

    ``support`` is the ``Subsets`` that have mass. A guide may be paired with it only if the guide
    has the same support, or follows the prior's.
    """

    support: Subsets = NON_EMPTY

    def forward(self, batch: Contexts) -> SubsetDistribution:
        """The distribution of the selections: batch shape (targets,), event shape (width,)."""
        raise NotImplementedError

    def size_log_prob(self, context_size: Tensor, width: int) -> Tensor | None:
        """A shortcut for priors that depend on nothing but the sizes of the context and the selection.

        Given (n,) context sizes, it returns the (n, width) log probabilities that 1 to ``width`` items
        are selected. A row's targets can then share their draws.
        """
        return None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # A new forward is a new distribution, of which an inherited shortcut knows nothing.
        nearest = next(vars(each) for each in cls.__mro__ if {"size_log_prob", "forward"} & vars(each).keys())
        if "size_log_prob" not in nearest:
            cls.size_log_prob = Prior.size_log_prob  # type: ignore[method-assign]
