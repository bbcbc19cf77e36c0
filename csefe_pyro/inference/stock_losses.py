"""Refuses, before training, those of Pyro's own losses that cannot train these models."""

from __future__ import annotations

import copy
from typing import Any

import torch
from pyro import infer

from csefe_pyro.batching.batch import Batch
from csefe_pyro.distributions.validation import unvalidated
from csefe_pyro.errors import InputError
from csefe_pyro.model.base import Model
from csefe_pyro.model.sites import unrecorded

_UNSUITED: dict[tuple[type, ...], str] = {
    (infer.ReweightedWakeSleep, infer.RenyiELBO, infer.TraceTailAdaptive_ELBO): (
        "weights the draws of a whole batch as one, and each target needs weights of its own. Use cs.ImportanceLoss, "
        "which gives it those."
    ),
    (infer.TraceMeanField_ELBO, infer.Trace_MMD, infer.EnergyDistance): (
        "needs reparameterized draws, and a selection is discrete. Use cs.ELBO or TraceGraph_ELBO."
    ),
    (infer.JitTrace_ELBO, infer.JitTraceGraph_ELBO, infer.JitTraceEnum_ELBO): (
        "traces a program whose arguments are tensors of fixed shapes, and batches vary. Use the loss without Jit."
    ),
}


def check_loss(loss: Any, model: Model, guide: Any, batch: Batch) -> None:
    """One of Pyro's losses that is not known to be unsuited is tried on the batch."""
    if isinstance(loss, type):
        raise InputError(f"`loss=` takes a loss that is built, such as {loss.__name__}(), and not its class.")
    name = type(loss).__name__
    for kinds, why in _UNSUITED.items():
        if isinstance(loss, kinds):
            raise InputError(f"{name} cannot train this model: it {why}")
    if not type(loss).__module__.startswith("pyro."):
        return
    if guide is None:
        raise InputError(f"{name} needs a guide, and `objective='marginal'` has none. Leave one of them out.")
    try:
        with unrecorded(), unvalidated(), torch.no_grad():
            copy.copy(loss).loss(model, guide, batch)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{name} cannot train this model. Use cs.ELBO. Pyro says: {error!r}") from error
