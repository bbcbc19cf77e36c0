"""The plates over a batch's targets, and how a module's parameters become Pyro sites."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import pyro
from pyro import poutine
from pyro.nn import PyroModule
from pyro.poutine.messenger import Messenger
from pyro.poutine.runtime import Message
from pyro.poutine.util import site_is_subsample
from torch import nn

from csefe_pyro.batching.batch import Batch
from csefe_pyro.distributions.randomness import OwnRandomNumbers
from csefe_pyro.model.substitution import Module, replaced

PLATES = ("targets", "nonzeros")
"""The plates over a batch's targets. Every other site is global."""
PYRO_LOCK = threading.RLock()
"""Pyro has one stack of handlers and one parameter store for all threads. The library holds this to use them."""
if hasattr(os, "register_at_fork"):
    # A fork waits for another thread's step. The child would otherwise get that step's handlers, and a held lock.
    os.register_at_fork(before=PYRO_LOCK.acquire, after_in_parent=PYRO_LOCK.release, after_in_child=PYRO_LOCK.release)


@contextmanager
def plate(name: str, batch: Batch, declare: bool = True) -> Iterator[None]:
    """The plate over a batch's targets, in which each counts for its weight in the whole data set.

    ``AutoGuideList`` declares every plate of the model, so our guides do not ``declare`` it again.
    """
    with nullcontext() if declare else poutine.block():
        targets = pyro.plate(name, len(batch), dim=-1, device=batch.layout.device)  # type: ignore[arg-type]
    with _Weighted(batch), targets:
        yield


class _Weighted(Messenger):
    """As ``poutine.scale``, but it takes the zeros that a grid has. A mask over a grid would cost far more."""

    def __init__(self, batch: Batch) -> None:
        super().__init__()
        self.batch = batch

    def _process_message(self, msg: Message) -> None:
        msg["scale"] = msg["scale"] * self.batch.scale * self.batch.weight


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


def own_parameter(site: Message) -> nn.Parameter | None:
    """The module's parameter that a ``pyro.param`` site shows, whatever the store holds under its name."""
    given = site["args"][1:2] if site["type"] == "param" else ()
    return given[0] if given and isinstance(given[0], nn.Parameter) else None


def is_global(site: Message) -> bool:
    """Whether a site is a latent variable that belongs to no target."""
    sampled = site["type"] == "sample" and not site["is_observed"] and not site_is_subsample(site)
    return sampled and not any(frame.name in PLATES for frame in site["cond_indep_stack"])


@contextmanager
def unrecorded(state: Mapping[str, Any] | None = None) -> Iterator[None]:
    """For running a Pyro program without a mark on the parameter store, the random state or a running handler.

    The program sees the store's parameters, and before them those of another store's ``state``.
    """
    store = pyro.get_param_store()
    with PYRO_LOCK:
        merged: Any = {key: own | (state or {}).get(key, {}) for key, own in store.get_state().items()}
        with store.scope(merged), poutine.block(), OwnRandomNumbers(0):
            yield
