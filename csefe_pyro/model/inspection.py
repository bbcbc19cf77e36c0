"""Runs a model on two tiny batches to see which Pyro sites it has, and refuses those that nothing could honour."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.infer.autoguide.initialization import InitMessenger, init_to_median
from pyro.poutine.util import site_is_subsample
from scipy import sparse
from torch import Tensor

from csefe_pyro.batching.batch import Batch
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.distributions.answering import plain_torch
from csefe_pyro.distributions.randomness import OwnRandomNumbers
from csefe_pyro.errors import InputError
from csefe_pyro.model.csefe import CSEFE, overrides
from csefe_pyro.model.sites import PLATES, PYRO_LOCK, is_global, latent_attributes, own_parameter, with_latents_drawn

_TARGET_SITES = ("present", "selection", "value")
_AS_ATTRIBUTE = (
    "A latent for the whole data set is an attribute of its part, as in self.pi = PyroSample(Beta(2.0, 2.0))."
)
_AS_PENALTY = "A factor for the whole data set goes in the model's log_priors."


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


def probe(model: CSEFE, rows: int = 1) -> Batch:
    """A tiny batch for the model: in each row the first two items, both of value 1, are the targets."""
    width = min(2, len(model.items))
    cells = np.ones(rows * width), np.tile(np.arange(width), rows), np.arange(rows + 1) * width
    data = Dataset(sparse.csr_array(cells, shape=(rows, len(model.items))), range(rows), model.items)
    pools = model.rows(data).pools(np.arange(rows))
    place = torch.arange(rows * width, device=pools.pool_items.device)
    slot = place % width
    return pools.with_targets(place // width, slot, pools.pool_values.flatten(), left_out=slot, depth=width)


@contextmanager
def aside(state: Mapping[str, Any] | None = None) -> Iterator[None]:
    """For running a Pyro program without a mark on the parameter store, the random state or a running handler.

    The program sees the store's parameters, and before them those of another store's ``state``.
    """
    store = pyro.get_param_store()
    with PYRO_LOCK:
        merged: Any = {key: own | (state or {}).get(key, {}) for key, own in store.get_state().items()}
        with store.scope(merged), poutine.block(), OwnRandomNumbers(0):
            yield


def at_medians(model: CSEFE) -> CSEFE:
    """The model with each ``PyroSample`` attribute at about its prior's median."""
    if not latent_attributes(model):
        return model
    with aside(), InitMessenger(init_to_median):
        return with_latents_drawn(model)


def inspect_sites(model: CSEFE) -> Sites:
    """Raises an ``InputError`` for a site that could be neither summed out nor counted once."""
    shipped = all(type(part).__module__.startswith(("csefe_pyro.", "torch.nn.")) for part in model.modules())
    if shipped and not (model.latent_vectors or latent_attributes(model) or overrides(model, "forward")):
        return Sites()
    if model.exact_presence and overrides(model, "forward"):
        raise InputError(
            f"{type(model).__name__} has a forward of its own, which answers cannot follow under causes. "
            "Override scores or intercepts instead, or give the model other terms, callers or another likelihood."
        )
    if model.exact_presence and overrides(model.prior, "forward"):
        raise InputError(
            f"{type(model.prior).__name__} has a forward of its own, but under causes the prior over selections "
            "follows from the rates. Override links instead."
        )
    _check_terms(at_medians(model))
    small, large = (_trace(model, rows) for rows in (1, 2))
    for name in ("selection", "value"):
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
    if extra.keys() - {"parameter_prior", "rho", "alpha", *latent_attributes(model)}:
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


def _check_terms(model: CSEFE) -> None:
    batch = probe(model, 3)
    for term in model.terms:
        with aside(), plain_torch(), torch.no_grad():
            shape = tuple(torch.as_tensor(term(batch)).shape)
        if shape not in ((), (1,), (len(batch),)):
            raise InputError(
                f"The term {type(term).__name__} must return one number for each target, but for {len(batch)} "
                f"targets its forward gave the shape {shape}."
            )


def _refuse_late_sites(model: CSEFE, latents: tuple[str, ...]) -> None:
    """Answers call some methods on their own, where a site would be drawn from its prior and not from the guide."""
    batch, fixed = probe(model), at_medians(model)
    late = [name for name in latents if name not in ("rho", "alpha", *latent_attributes(model))]
    if not model.exact_presence:
        with aside(), plain_torch(), torch.no_grad(), poutine.trace() as tracer:
            fixed.scores(batch, model.rho, model.alpha)
            fixed.prior.size_log_prob(batch.context_size, batch.width)
        late = [name for name, site in tracer.trace.nodes.items() if site["type"] == "sample"]
    if late:
        raise InputError(
            f"The site {late[0]} is sampled in a method that answers call on its own, out of the guide's reach. "
            f"{_AS_ATTRIBUTE}"
        )


def _trace(model: CSEFE, rows: int) -> dict[str, Any]:
    with aside(), plain_torch(), torch.no_grad():
        try:
            nodes = poutine.trace(model).get_trace(probe(model, rows)).nodes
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
