"""What answers need from a guide, be it one of ours, an ``AutoGuideList`` around one, or a plain function."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from pyro import poutine
from pyro.infer.autoguide import AutoCallable, AutoGuide, AutoGuideList, AutoMessenger

from csefe_pyro.batching.batch import Batch
from csefe_pyro.distributions.subsets import SubsetDistribution
from csefe_pyro.errors import InputError
from csefe_pyro.guide.base import BoundGuide, Guide
from csefe_pyro.guide.evidence import Evidence
from csefe_pyro.model.conditional import Conditional
from csefe_pyro.model.sites import unrecorded
from csefe_pyro.model.substitution import in_eval_mode

PyroGuide = Callable[..., Any]


def part_of(guide: PyroGuide | None) -> Guide | None:
    """The ``Guide`` inside a Pyro guide, if one is to be seen."""
    if isinstance(guide, AutoGuideList):
        return next(filter(None, map(part_of, guide)), None)
    inner = guide._guide if isinstance(guide, AutoCallable) else guide
    return inner.part if isinstance(inner, BoundGuide) else None


def autoguides_of(guide: PyroGuide | None) -> list[Any]:
    """The autoguides over global latents inside a Pyro guide."""
    if isinstance(guide, AutoGuideList):
        return [found for inner in guide for found in autoguides_of(inner)]
    if isinstance(guide, AutoCallable | BoundGuide):
        return autoguides_of(guide._guide if isinstance(guide, AutoCallable) else guide.latents)
    return [guide] if isinstance(guide, AutoGuide | AutoMessenger) else []


def name_of(guide: PyroGuide | None) -> str | None:
    """For summaries and messages."""
    part = part_of(guide)
    return None if guide is None else part.name if part else getattr(guide, "__name__", type(guide).__name__)


def proposal(
    guide: PyroGuide | None, batch: Batch, selecting: Conditional, store: Mapping[str, Any] | None = None
) -> SubsetDistribution:
    """The guide's distribution over the selections of a batch, or the prior where there is no guide."""
    if guide is None:
        return selecting.prior
    if isinstance(guide, BoundGuide):
        return guide.posterior(Evidence.of(selecting), in_eval_mode(guide.part))
    with unrecorded(store):
        site: Any = poutine.trace(guide).get_trace(batch).nodes.get("selection")
    if site is None:
        raise InputError(f'The guide {name_of(guide)} does not sample the site "selection".')
    return site["fn"]
