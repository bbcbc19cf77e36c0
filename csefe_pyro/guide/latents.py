"""A stock autoguide over a model's global latents."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.infer.autoguide import AutoGuide, AutoIAFNormal, AutoLaplaceApproximation, init_to_median, init_to_value
from pyro.poutine.guide import GuideMessenger
from torch import Tensor

from csefe_pyro.errors import InputError
from csefe_pyro.model.base import Model
from csefe_pyro.model.inspection import inspect_sites
from csefe_pyro.model.sites import keep_parameters, unrecorded

Latents = AutoGuide | Callable[..., AutoGuide]
"""An autoguide over the global sites, or its class, such as ``AutoNormal``."""


def latent_guide(
    model: Model, latents: Latents, but: Collection[str] = (), start: Mapping[str, Tensor] | None = None
) -> AutoGuide:
    """The autoguide with its parameters made. One that is built here covers all the global latents ``but`` some.
    It starts latent tables at the model's own, and the others at ``start`` or at their priors' medians."""
    names = [name for name in inspect_sites(model).latents if name not in but]
    if not names:
        raise InputError("The model has no global latents for `latents=` to infer. Give a part a PyroSample attribute.")
    guide: Any = latents
    if not isinstance(guide, AutoGuide | GuideMessenger):
        vectors = {name: model.get_parameter(name).detach().clone() for name in model.latent_tables}
        starts = {"init_loc_fn": init_to_value(values={**(start or {}), **vectors}, fallback=init_to_median)}
        takes_start = "init_loc_fn" in inspect.signature(guide).parameters and guide is not AutoIAFNormal
        guide = guide(poutine.block(model, expose=list(names)), **(starts if takes_start else {}))
    check_autoguide(guide)
    try:
        with unrecorded(), pyro.get_param_store().scope(), torch.no_grad():
            guide(model.probe())
    except (NotImplementedError, ValueError) as error:
        raise InputError(
            f"{type(guide).__name__} cannot infer the global latents {', '.join(names)}. Each must be continuous, and "
            f"an autoguide that you build must see those sites alone, through poutine.block. Pyro says: {error}"
        ) from error
    keep_parameters(guide)
    return guide


def check_autoguide(guide: Any) -> None:
    """Refuses the stock autoguides that would seem to train, and leave no posterior."""
    if isinstance(guide, GuideMessenger):
        raise InputError(
            f"{type(guide).__name__} runs the whole model itself, so it cannot stand beside the guide over the "
            "selections. Use AutoNormal, or AutoLowRankMultivariateNormal for latents that depend on one another."
        )
    if isinstance(guide, AutoLaplaceApproximation):
        raise InputError(
            "AutoLaplaceApproximation trains a point, and takes its spread from all the data in one batch, which "
            "training never has. Use AutoMultivariateNormal, or AutoDelta for the point alone."
        )
