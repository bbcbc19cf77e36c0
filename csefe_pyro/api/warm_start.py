"""Carries a fit over to new data, which may have new items."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch import nn

from csefe_pyro.api.facts import catalogue
from csefe_pyro.api.presets import PRESETS
from csefe_pyro.data.catalogue import places
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.tokens import tokens_of
from csefe_pyro.errors import InputError
from csefe_pyro.inference.record import Record
from csefe_pyro.model.base import Model
from csefe_pyro.model.terms.direct import partners_as_in
from csefe_pyro.storage.migrations.open_rows import OpenRows
from csefe_pyro.storage.registry import find


def widened(old: Record, data: Dataset, chosen: dict[str, Any], preset: str | None) -> Model:
    """A model like the old one, for its items and then those of ``data`` or of its item table that it lacks."""
    for name, value in (PRESETS.get(preset or "", {}) | chosen).items():
        if isinstance(value, dict):
            continue
        is_part = name in ("prior", "likelihood", "pooling") and not isinstance(value, int | float)
        wanted = find(name, value).name if is_part else value
        if wanted != old.options.get(name, wanted):
            flag = f"`{name}=`" if name in chosen else f"`preset={preset!r}`"
            raise InputError(
                f"A warm start keeps the model as it was, with {name} {old.options[name]}, but "
                f"{flag} asks for {wanted}. Leave that out, or train from the beginning."
            )
    table = data.facts.item_table
    described = None if table is None else old.model.item_features
    items = catalogue(data) if described else data.items
    new = items[places(items, old.model.items) < 0]
    settings = old.model.settings | {"items": old.model.items.append(new) if len(new) else old.model.items}
    if table is not None and described and len(new):
        held = tokens_of(table, settings["items"], described.tokens)[1]
        more = described.with_items(held, len(old.model.items))
        settings["terms"] = [more if term.name == more.name else term for term in settings["terms"]]
    with partners_as_in(old.model.state_dict()):
        model = type(old.model)(**copy.deepcopy(settings)).to(old.model.rho.device, old.model.rho.dtype)
    model.latent_vectors = old.model.latent_vectors
    return model


@torch.no_grad()
def carry_over(old: nn.Module, new: nn.Module) -> None:
    """Copies every weight. A table with a line for each item keeps the starting values of the new items."""
    weights = new.state_dict()
    for name, tensor in old.state_dict().items():
        if not (name.startswith("questions.") and type(old.questions) is not type(new.questions)):
            (weights[name][: len(tensor)] if tensor.dim() else weights[name]).copy_(tensor)


def keep_open_rows(old: Record, model: Model) -> None:
    """For a refresh of a run whose open rows cannot train. A few new rows could not teach what they know."""
    if isinstance(old.model.questions, OpenRows) and old.model.answers_open_rows:
        model.questions = old.model.questions.widened(
            model.questions.part["intercept"][len(old.model.items) :].detach()
        )
        model.to(model.rho.device)
