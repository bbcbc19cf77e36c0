"""The presets, and the model that a preset and the user's choices make for some data."""

from __future__ import annotations

import copy
import inspect
import math
from typing import Any

import numpy as np

from csefe_pyro.api.catalogue import find, shipped
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.value_kinds import pick_likelihood
from csefe_pyro.errors import InputError
from csefe_pyro.model.csefe import CSEFE
from csefe_pyro.model.parts import Part

MODEL_OPTIONS = (
    "dim", "likelihood", "trials", "prior", "beta", "penalty", "pooling", "size_effect", "context_values",
)  # fmt: skip
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {"dim": 50, "likelihood": "poisson", "prior": "constrained", "beta": 5.0},
    "recommended": {
        "dim": 50,
        "prior": "constrained",
        "beta": math.inf,
        "pi": 0.95,
        "penalty": 4.0,
        "pooling": 0.65,
        "size_effect": True,
        "context_values": "presence",
    },
}
PRESET_TRAINING: dict[str, dict[str, Any]] = {"paper": {}, "recommended": {"zero_weight": 1.0, "learning_rate": 0.03}}


def build_model(
    preset: str, chosen: dict[str, Any], train: Dataset, values: np.ndarray, seed: int
) -> tuple[CSEFE, list[str]]:
    """A new model from a preset and the ``MODEL_OPTIONS`` that override it, and notes on what was decided.

    ``values`` are all the non-zero values that the model must be able to produce.
    """
    options, notes = PRESETS[preset] | chosen, []
    if preset == "recommended":
        name, trials, reason = pick_likelihood(values)
        if "likelihood" not in options:
            notes.append(f"Picked the {name} likelihood, because {reason}.")
        if options.setdefault("likelihood", name) in ("binomial", "beta-binomial"):
            trials = int(np.ceil(values.max()))
        if trials is not None:
            options.setdefault("trials", trials)
    for kind, names in [("likelihood", ["trials"]), ("prior", ["beta", "pi"])]:
        part, arguments = options[kind], {name: options.pop(name) for name in names if name in options}
        takes = () if isinstance(part, Part) else inspect.signature(find(kind, part).__init__).parameters
        taken = {name: value for name, value in arguments.items() if name in takes}
        # A copy, so that two fits never train one part.
        options[kind] = built = build_part(kind, copy.deepcopy(part), **taken)
        why = "came ready built" if isinstance(part, Part) else "does not take it"
        unused = [name for name in arguments if name in chosen and name not in taken]
        notes += [f"--{name} was not used: the {built.name} {kind} {why}." for name in unused]
        if type(built) not in shipped(kind).values():
            imposed = [name for name in taken if name not in chosen]
            notes += [f"The {preset} preset gave {built.name} {name}={taken[name]:g}." for name in imposed]
    return CSEFE(train.items, **options, seed=seed), notes


def build_part(kind: str, choice: Any, **arguments: Any) -> Any:
    """The part that ``choice`` is, or names."""
    found = find(kind, choice)
    if isinstance(choice, Part):
        return choice
    try:
        inspect.signature(found.__init__).bind(None, **arguments)
    except TypeError as error:
        raise InputError(f"{found.__name__} cannot be built by name ({error}). Give that a default.") from error
    return found(**arguments)


def model_options(model: CSEFE) -> dict[str, Any]:
    """The ``MODEL_OPTIONS`` that describe a model. Those that it lacks are left out."""
    options = {
        "dim": model.rho.shape[1],
        "likelihood": model.likelihood.name,
        "trials": model.likelihood.settings.get("trials"),
        "prior": model.prior.name,
        "beta": model.prior.settings.get("beta"),
        "penalty": model.penalty,
        "pooling": model.pooling,
        "size_effect": model.size_slope is not None,
        "context_values": model.context_values,
    }
    return {name: value for name, value in options.items() if value is not None}
