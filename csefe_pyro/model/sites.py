"""How a module's parameters and global latents become Pyro sites, and how other values take their place."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from typing import Any, TypeVar

import pyro
from pyro import poutine
from pyro.distributions import TorchDistribution
from pyro.distributions.torch_distribution import TorchDistributionMixin
from pyro.nn import PyroModule, PyroSample
from pyro.poutine.messenger import Messenger
from pyro.poutine.plate_messenger import PlateMessenger
from pyro.poutine.runtime import _PYRO_STACK, Message
from pyro.poutine.util import site_is_subsample
from torch import Tensor, nn

from csefe_pyro.batching.batch import Batch
from csefe_pyro.distributions.base import OneDraw
from csefe_pyro.errors import InputError

PLATES = ("targets", "nonzeros")
"""The plates over a batch's targets. Every other site is global."""
PYRO_LOCK = threading.RLock()
"""Pyro has one stack of handlers and one parameter store for all threads. The library holds this to use them."""
Module = TypeVar("Module", bound=nn.Module)


@contextmanager
def plate(name: str, batch: Batch, declare: bool = True) -> Iterator[None]:
    """The plate over a batch's targets, in which each counts for its weight in the whole data set.

    ``AutoGuideList`` declares every plate of the model, so our guides do not ``declare`` it again.
    """
    with nullcontext() if declare else poutine.block():
        targets = pyro.plate(name, len(batch), dim=-1)
    with targets, poutine.scale(scale=batch.scale * batch.weight):
        yield


def register(prefix: str, module: Module) -> Module:
    """Shows SVI a module's parameters, and returns the module with any that a handler has replaced.

    ``pyro.module`` keeps whichever module took a name first, so that a second model in a process never
    trains. Here the caller takes the names over.
    """
    store, changed = pyro.get_param_store(), {}
    for name, parameter in module.named_parameters():
        if parameter.requires_grad:
            site = f"{prefix}.{name}"
            if site in store and store[site] is not parameter:
                del store[site]
            if not parameter.is_contiguous():
                parameter.data = parameter.data.contiguous()  # The store would train a copy.
            if (value := pyro.param(site, parameter)) is not parameter:
                changed[name] = value
    return replaced(module, changed)


def keep_parameters(autoguide: PyroModule) -> None:
    """Makes an autoguide take its names in the store over too, where it would take on another's parameters."""
    if _release_names not in autoguide._forward_pre_hooks.values():
        autoguide.register_forward_pre_hook(_release_names)


def _release_names(autoguide: Any, arguments: Any) -> None:
    store = pyro.get_param_store()
    for name, parameter in autoguide.named_parameters():
        site = f"{autoguide._pyro_name}.{name.removesuffix('_unconstrained')}"
        if store._params.get(site, parameter) is not parameter:
            del store[site]


def replaced(module: Module, values: Mapping[str, Tensor]) -> Module:
    """A module that shares all with this one but the attributes that ``values`` names, such as ``prior.pi``."""
    if not values:
        return module
    copies = {id(child): object.__new__(type(child)) for child in module.modules()}
    for child in module.modules():
        children = {name: copies.get(id(each)) for name, each in child._modules.items()}
        vars(copies[id(child)]).update(vars(child), _modules=children, _parameters=dict(child._parameters))
    copied: Any = copies[id(module)]
    for name, value in values.items():
        path, _, attribute = name.rpartition(".")
        owner = copied.get_submodule(path)
        (owner._parameters if attribute in owner._parameters else vars(owner))[attribute] = value
    return copied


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


def own_parameter(site: Message) -> nn.Parameter | None:
    """The module's parameter that a ``pyro.param`` site shows, whatever the store holds under its name."""
    given = site["args"][1:2] if site["type"] == "param" else ()
    return given[0] if given and isinstance(given[0], nn.Parameter) else None


def is_global(site: Message) -> bool:
    """Whether a site is a latent variable that belongs to no target."""
    sampled = site["type"] == "sample" and not site["is_observed"] and not site_is_subsample(site)
    return sampled and not any(frame.name in PLATES for frame in site["cond_indep_stack"])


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
