"""Global latents: how they are found in a model's parts, sampled once for all particles, and given their values."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import pyro
from pyro import poutine
from pyro.distributions import TorchDistribution
from pyro.distributions.torch_distribution import TorchDistributionMixin
from pyro.infer.autoguide.initialization import InitMessenger, init_to_median
from pyro.nn import PyroSample
from pyro.poutine.messenger import Messenger
from pyro.poutine.plate_messenger import PlateMessenger
from pyro.poutine.runtime import _PYRO_STACK, Message
from pyro.poutine.util import site_is_subsample
from torch import Tensor, nn

from csefe_pyro.distributions.base import OneDraw
from csefe_pyro.errors import InputError
from csefe_pyro.model.sites import PLATES, PYRO_LOCK, is_global, own_parameter, unrecorded
from csefe_pyro.model.substitution import Module, replaced


def latent_attributes(module: nn.Module) -> dict[str, PyroSample]:
    """The ``PyroSample`` attributes anywhere inside a module, by the name of their site."""
    return {
        f"{path}.{name}".lstrip("."): value
        for path, child in module.named_modules()
        for name, value in (_class_latents(child.__class__) | vars(child)).items()
        if isinstance(value, PyroSample)
    }


@lru_cache(maxsize=256)
def _class_latents(cls: type) -> dict[str, PyroSample]:
    attributes = {name: value for each in reversed(cls.__mro__) for name, value in vars(each).items()}
    return {name: value for name, value in attributes.items() if isinstance(value, PyroSample)}


def with_latents_drawn(module: Module) -> Module:
    """Samples each ``PyroSample`` attribute. One that is a function of its part sees those before it."""
    for name, latent in latent_attributes(module).items():
        prior: Any = latent.prior
        if not hasattr(prior, "sample"):
            prior = prior(module.get_submodule(name.rpartition(".")[0]))
        if not isinstance(prior, Tensor | TorchDistributionMixin):
            raise InputError(f"The prior of {name} must be one of pyro.distributions, and not of torch.distributions.")
        module = replaced(module, {name: prior if isinstance(prior, Tensor) else pyro.sample(name, prior.to_event())})
    return module


def at_medians(module: Module) -> Module:
    """The module with each ``PyroSample`` attribute at about its prior's median."""
    if not latent_attributes(module):
        return module
    with unrecorded(), InitMessenger(init_to_median):
        return with_latents_drawn(module)


class SharedGlobals(Messenger):
    """Makes vectorized particles share one draw of each global latent, so that no part sees a particle dimension."""

    def __enter__(self) -> Any:
        self._has_particles = _has_particles()
        return super().__enter__()

    def _pyro_sample(self, msg: Message) -> None:
        if (
            self._has_particles
            and is_global(msg)
            and isinstance(msg["fn"], TorchDistribution | pyro.distributions.Distribution)
        ):
            if not isinstance(msg["fn"], OneDraw):
                msg["fn"] = OneDraw(msg["fn"])  # type: ignore[arg-type]
            msg["cond_indep_stack"] = ()

    def _pyro_post_sample(self, msg: Message) -> None:
        fn, value = msg["fn"], msg["value"]
        if isinstance(fn, OneDraw) and value is not None and value.dim() > fn.event_dim:
            raise _drawn_for_each_particle(msg)
        if msg["name"] in PLATES and site_is_subsample(msg):
            # An AutoGuideList keeps each plate at the size of its first batch, and the model replays that.
            msg["value"] = fn()


class Given(Messenger):
    """Gives the global sites their values, and hides everything from the handlers outside."""

    def __init__(self, values: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.values = values

    def __enter__(self) -> Any:
        PYRO_LOCK.acquire()
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        try:
            super().__exit__(*error)
        finally:
            PYRO_LOCK.release()

    def _process_message(self, msg: Message) -> None:
        msg["stop"] = True
        if (parameter := own_parameter(msg)) is not None:
            msg["value"] = parameter
        if is_global(msg):
            if msg["name"] not in self.values:
                raise InputError(
                    f"The model has the global latent {msg['name']}, and no guide has drawn it. Use "
                    "guide.bind(model, latents=AutoNormal), or sample that site before the selection in a guide of "
                    "your own, which must then run under SVI or poutine.trace."
                )
            msg["value"] = self.values[str(msg["name"])]


def drawn_so_far() -> dict[str, Tensor]:
    """The global latents that the guide now running has already sampled."""
    traces = [handler.trace for handler in _PYRO_STACK if isinstance(handler, poutine.trace_messenger.TraceMessenger)]
    sites: list[Any] = [site for trace in traces for site in trace.nodes.values()]
    sites = [site for site in sites if site["type"] == "sample" and is_global(site)]
    for site in sites:
        if _has_particles() and not isinstance(site["fn"], OneDraw):
            raise _drawn_for_each_particle(site)
    return {site["name"]: site["value"] for site in sites}


def _has_particles() -> bool:
    return any(isinstance(handler, PlateMessenger) for handler in _PYRO_STACK)


def _drawn_for_each_particle(site: Message) -> InputError:
    return InputError(
        f"The global site {site['name']} has a draw for each particle, and the model takes one for them all. Use "
        "guide.bind(model, latents=...), wrap its distribution in cs.OneDraw, train with cs.ELBO, or do not vectorize."
    )
