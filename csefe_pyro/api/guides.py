"""The guides that ``fit`` trains: one over the selections, and one over any global latents."""

from __future__ import annotations

import copy
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.infer.autoguide import AutoGuideList, AutoNormal
from torch import nn

from csefe_pyro.api.warm_start import carry_over
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.distributions.answering import plain_torch
from csefe_pyro.distributions.supports import NON_EMPTY
from csefe_pyro.errors import InputError
from csefe_pyro.guide.base import Guide
from csefe_pyro.guide.foreign import PyroGuide, autoguides_of, part_of
from csefe_pyro.guide.latents import Latents, check_autoguide, latent_guide
from csefe_pyro.inference.record import Record
from csefe_pyro.model.base import Model
from csefe_pyro.model.inspection import Sites, inspect_sites, stray_parameters
from csefe_pyro.model.parts import Part
from csefe_pyro.model.sites import keep_parameters, unrecorded
from csefe_pyro.storage.registry import build, shipped


def attach_guides(record: Record, guide: Any, latents: Latents | None, train: Dataset, old: Record | None) -> None:
    """Gives a record the guide that was asked for, else the warm start's, else the default for its prior."""
    model = record.model
    if record.settings.objective == "marginal":
        if guide is not None:
            raise InputError(
                "The marginal objective draws from the prior, and uses no guide. Leave out `guide=`, or use "
                "`objective='elbo'` or `objective='importance'`."
            )
        record.latents = _over_latents(record, latents, None, old)
        return
    part = _part(guide, record, train, old)
    if isinstance(guide, AutoGuideList):
        for autoguide in autoguides_of(guide):
            check_autoguide(autoguide)
        _try_out(guide, part, model)
        for autoguide in autoguides_of(guide):
            keep_parameters(autoguide)
        record.guide = guide
        return
    if part.samples_vectors and not model.latent_vectors:
        model.latent_vectors = True
        record.notes.append(f"Made the model's vectors latent, because the {part.name} guide samples them.")
    record.guide = bound = part.bind(model)
    bound.latents = _over_latents(record, latents or next(iter(autoguides_of(guide)), None), part, old)
    if type(part) not in shipped("guide").values():
        _try_out(bound, part, model)


def _try_out(guide: PyroGuide, part: Guide, model: Model) -> None:
    """Runs a guide once, which makes an autoguide's parameters, and refuses any that a run would not keep."""
    with unrecorded(), pyro.get_param_store().scope(), plain_torch(), torch.no_grad():
        nodes = poutine.trace(guide).get_trace(model.probe()).nodes
        owned = nn.ModuleList([model, part, *autoguides_of(guide)]).parameters()
        Sites(stray_parameters=stray_parameters(nodes, owned)).refuse_stray_parameters()


def _part(guide: Any, record: Record, train: Dataset, old: Record | None) -> Guide:
    model = record.model
    chosen = part_of(guide) or guide
    if callable(chosen) and not isinstance(chosen, Part | type):
        raise InputError(
            "fit trains and saves a cs.Guide, alone or inside an AutoGuideList, and not a plain function. Subclass "
            "cs.Guide, or train the function in an SVI loop of your own and ask cs.Fit(model, guide)."
        )
    infers = model.likelihood.varies and not (model.likelihood.chooses and (model.exact_presence or not model.window))
    default = "binning" if model.prior.support == NON_EMPTY and infers else "prior"
    part = build("guide", chosen or (old and old.part) or default)
    inherited = old.part if old and type(old.part) is type(part) and not isinstance(guide, AutoGuideList) else None
    if inherited is not None:
        part = copy.deepcopy(inherited)
    elif part.trained:
        record.notes.append(f"The {part.name} guide was already trained, and goes on from there.")
    longest = int(train.lengths.max()) if model.window is None else sum(model.window)
    if part.max_context is not None and longest > part.max_context:
        raise InputError(
            f"The {part.name} guide takes contexts of at most {part.max_context} items, but the longest row has "
            f"{longest}. Use the binning or tilted guide, or the marginal objective."
        )
    Guide.bind(part, model)
    part.prepare(train)
    if inherited is not None:
        carry_over(inherited, part)
    return part


def _over_latents(record: Record, latents: Latents | None, part: Guide | None, old: Record | None) -> Any:
    """The autoguide over the global latents that ``part`` does not sample, if there are any."""
    sampled = ("rho", "alpha") if part is not None and part.samples_vectors else ()
    names = [name for name in inspect_sites(record.model).latents if name not in sampled]
    if latents is None and names:
        record.notes.append(f"AutoNormal infers the global latents: {', '.join(names)}.")
    if latents is None and not names:
        return None
    start = old.ensemble().centre.draws[0] if old is not None and old.sites.latents else None
    return latent_guide(record.model, latents or AutoNormal, sampled, start)
