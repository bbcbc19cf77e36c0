"""Runs a model on two tiny batches to see which Pyro sites it has, and refuses those that nothing could honour."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from pyro import poutine
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from csefe_pyro.distributions.answering import plain_torch
from csefe_pyro.errors import InputError
from csefe_pyro.model.base import Model
from csefe_pyro.model.latents import at_medians, latent_attributes
from csefe_pyro.model.parts import overrides
from csefe_pyro.model.sites import PLATES, is_global, own_parameter, unrecorded

_TARGET_SITES = ("present", "selection", "value")
_AS_ATTRIBUTE = (
    "A latent for the whole data set is an attribute of its part, as in self.pi = PyroSample(Beta(2.0, 2.0))."
)
_AS_PENALTY = "A factor for the whole data set goes in its part's log_priors."


@dataclass(frozen=True)
class Sites:
    """What a model's Pyro program has beside its targets' sites."""

    latents: tuple[str, ...] = ()
    """The global latents."""
    stray_parameters: tuple[str, ...] = ()
    """The ``pyro.param`` sites that are no module's parameters."""
    calls_pyro: bool = False
    """Whether its conditional can only be had under a Pyro handler."""

    def refuse_stray_parameters(self) -> None:
        """They live in Pyro's global store, which neither ``fit`` nor a saved run shares."""
        if self.stray_parameters:
            raise InputError(
                f"A part calls pyro.param({self.stray_parameters[0]!r}), which no module owns, so validation, "
                "answers and saved runs would not have its trained value. Make it an nn.Parameter attribute of the "
                "part, and apply any constraint in forward."
            )


def inspect_sites(model: Model) -> Sites:
    """Raises an ``InputError`` for a site that could be neither summed out nor counted once."""
    if not (model.has_own_parts or model.latent_tables or latent_attributes(model) or overrides(model, "forward")):
        return Sites()
    if model.exact_presence and overrides(model, "forward"):
        raise InputError(
            f"{type(model).__name__} has a forward of its own, which answers cannot follow under causes. "
            "Override rate or log_scale instead, or give the model other terms, callers or another likelihood."
        )
    if model.exact_presence and overrides(model.prior, "forward"):
        raise InputError(
            f"{type(model.prior).__name__} has a forward of its own, but under causes the prior over selections "
            "follows from the rates. Override links instead."
        )
    _check_terms(at_medians(model))
    small, large = (_trace(model, rows) for rows in (1, 2))
    for name in ("selection", "value")[model.exact_presence and model.likelihood.chooses :]:
        if name not in small or not _in_plate(small[name]):
            raise InputError(f'The model must sample "{name}" inside the plate "targets", as cs.CSEFE.forward does.')
    extra = {name: site for name, site in small.items() if site["type"] == "sample" and name not in _TARGET_SITES}
    for name, site in extra.items():
        if _in_plate(site) or name not in large or site["fn"].shape() != large[name]["fn"].shape():
            raise InputError(
                f"The model has the site {name} for each target, which no answer would sum out or count. Put a "
                f"target's own randomness into the likelihood's distribution, as a mixture. {_AS_ATTRIBUTE} "
                f"{_AS_PENALTY}"
            )
    latents = tuple(name for name, site in extra.items() if is_global(site))
    if extra.keys() - {"parameter_prior", *model.latent_tables, *latent_attributes(model)}:
        _refuse_late_sites(model, latents)
    values = [name for name, site in small.items() if site["type"] == "param"]
    stray = stray_parameters(small, model.parameters())
    others = [name for name in [*extra, *values] if name != "parameter_prior" and not name.startswith("csefe_model.")]
    return Sites(latents, stray, bool(others) or bool(latent_attributes(model)) or overrides(model, "forward"))


def stray_parameters(nodes: Mapping[str, Any], owned: Iterable[Tensor]) -> tuple[str, ...]:
    """The ``pyro.param`` sites of a trace that are none of the ``owned`` parameters."""
    known = set(map(id, owned))

    def is_known(site: Any) -> bool:
        unconstrained = getattr(site["value"], "unconstrained", lambda: None)()
        return bool(known & set(map(id, [site["value"], unconstrained, own_parameter(site)])))

    return tuple(name for name, site in nodes.items() if site["type"] == "param" and not is_known(site))


def _check_terms(model: Model) -> None:
    batch = model.probe(3).contexts
    with unrecorded(), plain_torch(), torch.no_grad():
        figures = [("term", term, term(batch)) for term in model.terms]
        log_scale = torch.zeros_like(batch.context_size)
        figures += [("caller", caller, caller.call_rate(batch, log_scale)) for caller in getattr(model, "callers", ())]
    for kind, part, figure in figures:
        if (shape := tuple(torch.as_tensor(figure).shape)) not in ((), (1,), (len(batch),)):
            raise InputError(
                f"The {kind} {type(part).__name__} must return one number for each target, but for {len(batch)} "
                f"targets it gave the shape {shape}."
            )
        if kind == "caller" and (torch.as_tensor(figure) < 0).any():
            raise InputError(f"The caller {type(part).__name__} gave a rate below zero. Return a rate, not its log.")


def _refuse_late_sites(model: Model, latents: tuple[str, ...]) -> None:
    """Answers call some methods on their own, where a site would be drawn from its prior and not from the guide."""
    batch, fixed = model.probe(), at_medians(model)
    late = [name for name in latents if name not in (*model.latent_tables, *latent_attributes(model))]
    if not model.exact_presence:
        with unrecorded(), plain_torch(), torch.no_grad(), poutine.trace() as tracer:
            fixed.scores(batch.contexts, model.rho, model.alpha)
            fixed.prior.size_log_prob(batch.context_size, batch.width)
        late = [name for name, site in tracer.trace.nodes.items() if site["type"] == "sample"]
    if late:
        raise InputError(
            f"The site {late[0]} is sampled in a method that answers call on its own, out of the guide's reach. "
            f"{_AS_ATTRIBUTE}"
        )


def _trace(model: Model, rows: int) -> dict[str, Any]:
    with unrecorded(), plain_torch(), torch.no_grad():
        try:
            nodes = poutine.trace(model).get_trace(model.probe(rows)).nodes
        except RuntimeError as error:
            if "Multiple sample sites" not in str(error):
                raise
            raise InputError(
                f"{str(error).splitlines()[0]}: its part runs more than once in a step. {_AS_ATTRIBUTE} {_AS_PENALTY}"
            ) from error
    return {
        name: site
        for name, site in nodes.items()
        if site["type"] == "param" or (site["type"] == "sample" and not site_is_subsample(site))
    }


def _in_plate(site: Any) -> bool:
    return any(frame.name in PLATES for frame in site["cond_indep_stack"])
