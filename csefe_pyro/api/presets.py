"""The presets, and the model that a preset and the user's choices make for some data."""

from __future__ import annotations

import copy
import inspect
import math
from typing import Any

import numpy as np

from csefe_pyro.api.facts import catalogue, terms_for
from csefe_pyro.data.catalogue import is_collection
from csefe_pyro.data.dataset import Dataset
from csefe_pyro.data.value_kinds import holds_choices, pick_likelihood
from csefe_pyro.errors import InputError
from csefe_pyro.model.base import Model
from csefe_pyro.model.categorical import Categorical
from csefe_pyro.model.causes.amounts import AmountLikelihood
from csefe_pyro.model.causes.callers import Callers
from csefe_pyro.model.causes.causes import Causes
from csefe_pyro.model.normal import Normal
from csefe_pyro.model.paper.csefe import CSEFE
from csefe_pyro.model.parts import Part
from csefe_pyro.phrases import shown
from csefe_pyro.storage.registry import build, find, shipped

MODEL_OPTIONS = (
    "dim", "likelihood", "trials", "prior", "beta", "penalty", "pooling", "size_effect", "context_values",
    "terms", "callers", "scorer", "partners", "feedback", "latent_vectors", "window",
)  # fmt: skip
PRESETS: dict[str, dict[str, Any]] = {
    "recommended": {"prior": "callers"},
    "pooled": {
        "dim": 50,
        "likelihood": {"presence": "bernoulli", "ratings": "hurdle", "counts": "hurdle", "amounts": "hurdle-lognormal"},
        "prior": "constrained",
        "beta": math.inf,
        "pi": 0.95,
        "penalty": 4.0,
        "pooling": 0.65,
        "size_effect": True,
        "context_values": "presence",
    },
    "paper": {"dim": 50, "likelihood": "poisson", "prior": "constrained", "beta": 5.0},
}
"""A likelihood that is left out is picked from the values, and a dict translates that pick."""
_BY_LIKELIHOOD: dict[str, dict[str, Any]] = {
    "categorical": {"dim": 100, "pooling": 0.5, "size_effect": False},
    "normal": {"pooling": 0.0, "size_effect": False, "context_values": "raw", "penalty": 1.0, "pi": 0.99},
}
"""What these likelihoods change in a preset. The paper's keeps its own settings."""
# The last item of a long row should count for nearly as much as that of a short one.
_POOLING_OF_SEQUENCES = 0.2
_TEXT_WINDOW, _LONGEST_WINDOW = (5, 5), 20
_TRAINING: dict[str, dict[str, Any]] = {"pooled": {"zero_weight": 1.0, "learning_rate": 0.03}}
# More items get more themes, up to this many items. Past it the themes' tables would be half of a fit's memory.
_MOST_ITEMS_FOR_THEMES = 6_000
# Past so many items, only the commonest items' links are learned, and the others' are counted. In a large
# catalogue more learned callers cost time, and gain next to nothing.
_MOST_LEARNED, _FEWEST_LEARNED = 2000, 24


def implied_by(train: Dataset, chosen: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    """The options that the kind of rows calls for, where the user has not chosen them."""
    found: dict[str, Any] = {}
    if train.ordered:
        before = min(_LONGEST_WINDOW, int(train.lengths.max()) - 1)
        found = {
            "likelihood": "categorical",
            "window": _TEXT_WINDOW if getattr(train, "is_text", False) else (before, 0),
        }
        if "window" not in chosen:
            notes.append(
                "A position sees the {} items before it and the {} after. `window=` sets that.".format(*found["window"])
            )
    elif holds_choices(train):
        found = {"likelihood": "categorical"}
        notes += ["Took each row as a choice of one item of many."] * ("likelihood" not in chosen)
    elif train.matrix.data.min(initial=0) < 0 or train.reading.get("negative") == "keep":
        found = {"likelihood": "normal"}
        notes += ["Picked the normal likelihood, because the values are signed."] * ("likelihood" not in chosen)
    elif train.facts.of_rows and (train.lengths == 1).mean() > 0.95:
        notes.append(
            f"Row {shown(train.rows[train.lengths.argmax()])} holds several items, so the rows are not taken as "
            "choices of one item of many, though nearly all hold one."
        )
    return found


def choose_preset(preset: str | None, model: Any, chosen: dict[str, Any], notes: list[str]) -> str:
    """The preset to build from and train by. If none is given, the model or the parts that are given decide."""
    if preset not in (None, *PRESETS):
        raise InputError(f"The preset is one of {', '.join(PRESETS)}, not {preset!r}.")
    if model is not None:
        causes = issubclass(find("model", model), Causes)
        if preset is not None and causes != (preset == "recommended"):
            raise InputError(f"The {preset} preset is not for a {find('model', model).__name__}. Leave `preset=` out.")
        return preset or ("recommended" if causes else "paper")
    bases = {"prior": Callers, "likelihood": AmountLikelihood | Categorical}
    foreign = [
        name for name, base in bases.items() if name in chosen and not issubclass(find(name, chosen[name]), base)
    ]
    foreign += ["beta"] * ("beta" in chosen)
    if not foreign or preset not in (None, "recommended"):
        return preset or "recommended"
    if preset is None and "likelihood" in chosen and find("likelihood", chosen["likelihood"]) is Normal:
        return "pooled"
    why = f"this {' and '.join(f'`{name}=`' for name in foreign)} belongs to it and not to the causes model"
    if preset is not None:
        raise InputError(f"Use `preset='pooled'` or `preset='paper'`, because {why.replace(' it ', ' those ')}.")
    preset = "pooled" if "likelihood" in foreign else "paper"
    notes.append(f"Used the {preset} preset, because {why}.")
    return preset


def training_settings(preset: str | None, model: Any) -> dict[str, Any]:
    """The model's own settings for training, and any that the preset changes."""
    recipe = model.recipe if isinstance(model, Model) else _family(preset, model).recipe
    return {
        **recipe.settings,
        **(_TRAINING.get(preset or "", {}) if getattr(model, "of_presence", True) is not False else {}),
    }


def _family(preset: str | None, model: Any) -> Any:
    return find("model", model or (Causes if preset == "recommended" else CSEFE))


def build_model(
    preset: str, chosen: dict[str, Any], train: Dataset, values: np.ndarray, seed: int, model: Any = None
) -> tuple[Model, list[str]]:
    """A new model from a preset and the ``MODEL_OPTIONS`` that override it, and notes on what was decided.

    ``values`` are all the non-zero values that the model must be able to produce. ``model`` names its class.
    """
    special = _BY_LIKELIHOOD.get(find("likelihood", chosen["likelihood"]).name, {}) if "likelihood" in chosen else {}
    if train.ordered and not getattr(train, "is_text", False):
        special = special and special | {"pooling": _POOLING_OF_SEQUENCES}
    options, notes = PRESETS[preset] | (special if preset != "paper" else {}) | chosen, []
    if not special and isinstance(translated := PRESETS[preset].get("likelihood", {}), dict):
        name, trials, reason = pick_likelihood(values, chosen.get("trials"), train.facts.heading)
        options["likelihood"] = chosen.get("likelihood", translated.get(name, name))
        if "likelihood" not in chosen:
            notes.append(f"Picked the {options['likelihood']} likelihood, because {reason}.")
        if options["likelihood"] in ("binomial", "beta-binomial", "ratings"):
            trials = int(np.ceil(values.max()))
        if trials is not None:
            options.setdefault("trials", trials)
    for kind, names in [("likelihood", ["trials"]), ("prior", ["beta", "pi"])]:
        part, arguments = options[kind], {name: options.pop(name) for name in names if name in options}
        taken = {} if isinstance(part, Part) else _taken(find(kind, part), arguments)
        # A copy, so that two fits never train one part.
        options[kind] = built = build(kind, copy.deepcopy(part), **taken)
        why = "came ready built" if isinstance(part, Part) else "does not take it"
        unused = [name for name in arguments if name in chosen and name not in taken]
        notes += [f"`{name}=` was not used: the {built.name} {kind} {why}." for name in unused]
        if type(built) not in shipped(kind).values():
            imposed = [name for name in taken if name not in chosen]
            notes += [f"The {preset} preset gave {built.name} {name}={taken[name]:g}." for name in imposed]
    if special and preset == "recommended" and chosen.get("prior", "callers") == "callers":
        del options["prior"]  # The model has its own default for choices.
    for kind in ("pooling", "scorer"):
        if not isinstance(options.get(kind, 0), int | float | np.number):
            options[kind] = build(kind, copy.deepcopy(options[kind]))
    for kind in ("term", "caller"):
        if (parts := options.get(f"{kind}s")) is not None:
            options[f"{kind}s"] = [
                build(kind, copy.deepcopy(each)) for each in (parts if is_collection(parts) else [parts])
            ]
    items = catalogue(train)
    if preset == "recommended" and not special:
        options["themes"] = 32 if len(items) > _MOST_ITEMS_FOR_THEMES else 32 * min(4, max(1, len(items) // 64))
        if len(items) > _MOST_LEARNED:
            options["learned_callers"] = max(_FEWEST_LEARNED, _MOST_LEARNED**3 // len(items) ** 2)
    if described := terms_for(train, items, notes):
        options["terms"] = [*options.get("terms", ()), *described]

    family = _family(preset, model)
    taken = _taken(family, options | {"seed": seed}, or_any=True)
    if refused := [name for name in [*chosen, "terms"] if name in options and name not in taken]:
        raise InputError(
            f"{family.__name__} does not take `{refused[0]}=`. Leave that out, or add it to its constructor."
        )
    return build("model", family, items, **taken), notes


def _taken(family: type[Part], arguments: dict[str, Any], or_any: bool = False) -> dict[str, Any]:
    """Those of the arguments that a constructor names. With ``or_any``, all of them if it takes any keyword."""
    takes = inspect.signature(family.__init__).parameters
    takes_any = or_any and any(parameter.kind is inspect.Parameter.VAR_KEYWORD for parameter in takes.values())
    return {name: value for name, value in arguments.items() if takes_any or name in takes}
