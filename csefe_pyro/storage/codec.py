"""Turns settings, parts and optimiser state into JSON with tensors beside it, and back, with no pickle."""

from __future__ import annotations

import inspect
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyro.distributions
from torch import Tensor
from torch.distributions import Distribution, transforms

from csefe_pyro.errors import InputError
from csefe_pyro.model.parts import Part
from csefe_pyro.storage import registry

_NOT_SETTINGS = ("self", "validate_args", "cache_size")
_ATTRIBUTES = {"base_distribution": "base_dist"}
# A distribution takes exactly one of each of these groups of arguments, and shows them all.
_ALTERNATIVES = {"scale_tril": ("covariance_matrix", "precision_matrix"), "logits": ("probs",)}


def encode(value: Any, tensors: dict[str, Tensor], path: str) -> Any:
    """JSON for ``value``. Its tensors go into ``tensors``, under names that start with ``path``.

    What JSON lacks is an object with the one key ``$`` to say what it is, and others to hold it.
    """
    if isinstance(value, np.generic | np.ndarray | pd.Index):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$": "float", "text": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Tensor):
        # Only tensors that share memory are copied, since safetensors refuses those.
        place = value.untyped_storage().data_ptr()
        shared = any(each.untyped_storage().data_ptr() == place for each in tensors.values())
        tensors[path] = value.detach().to("cpu", copy=shared).contiguous()
        return {"$": "tensor", "name": path}
    if isinstance(value, list | tuple | range):
        parts = [encode(part, tensors, f"{path}.{at}") for at, part in enumerate(value)]
        return {"$": "tuple", "parts": parts} if isinstance(value, tuple) else parts
    if isinstance(value, Mapping):
        entries = {key: encode(part, tensors, f"{path}.{key}".lstrip(".")) for key, part in value.items()}
        if all(isinstance(key, str) and key != "$" for key in value):
            return entries
        return {"$": "dict", "entries": [list(entry) for entry in entries.items()]}
    if isinstance(value, Part):
        return _encode_part(value, tensors, path)
    if isinstance(value, Distribution):
        return _encode_distribution(value, tensors, path)
    raise InputError(
        f"The setting {path} cannot be saved, because it is a {type(value).__name__}. A part's constructor "
        "may take numbers, text, lists, tensors and other parts."
    )


def decode(value: Any, tensors: Mapping[str, Tensor], custom: Mapping[str, Any]) -> Any:
    """The inverse of ``encode``. Only the library's classes are built, and those that ``custom`` gives by kind."""
    if isinstance(value, list):
        return [decode(part, tensors, custom) for part in value]
    if not isinstance(value, dict):
        return value
    if value.get("$") == "distribution" and value["class"] is None:
        return _given(custom, "vector_prior", value["text"])
    fields = {key: decode(part, tensors, custom) for key, part in value.items()}
    match fields.get("$"):
        case "float":
            return float(fields["text"])
        case "tensor":
            return tensors[fields["name"]]
        case "tuple":
            return tuple(fields["parts"])
        case "dict":
            return dict(fields["entries"])
        case "part":
            return _part_class(fields, custom)(**fields["settings"])
        case "distribution":
            return _distribution_classes()[fields["class"]](**fields["settings"])
    return fields


def _encode_part(part: Part, tensors: dict[str, Tensor], path: str) -> dict[str, Any]:
    kind, settings = registry.kind_of(part), dict(part.settings)
    if kind == "model":
        # Defaults are spelled out, so that a saved run does not depend on them.
        settings |= {
            name: getattr(part, name) for name in ("items", "likelihood", "prior", "latent_vectors") if name in settings
        }
    own = registry.shipped(kind).get(part.name) is not type(part)
    name = type(part).__name__ if own else part.name
    return {
        "$": "part",
        "kind": kind,
        "name": name,
        "custom": own,
        "settings": encode(settings, tensors, path),
    }


def _part_class(fields: dict[str, Any], custom: Mapping[str, Any]) -> type[Part]:
    kind, name = fields["kind"], fields["name"]
    if not fields["custom"]:
        return registry.shipped(kind)[name]
    given = _given(custom, kind, name)
    classes = [registry.find(kind, one) for one in (given if isinstance(given, list | tuple) else [given])]
    found = {part.__name__: part for part in classes}
    if name not in found:
        raise InputError(f"This run was trained with the {kind} {name}, not {' or '.join(found)}.")
    return found[name]


def _given(custom: Mapping[str, Any], kind: str, name: str) -> Any:
    if custom.get(kind) is None:
        way = (
            "`vector_prior=`"
            if kind == "vector_prior"
            else f"`{kind}{'s' * (kind in ('term', 'caller'))}='FILE.py:{name}'`"
        )
        raise InputError(
            f"This run was trained with a {kind} of your own, {name}, and a saved run never executes code by "
            f"itself. Name it again, with {way}."
        )
    return custom[kind]


def _distribution_classes() -> dict[str, type]:
    """Pyro's distributions and torch's transforms, by name."""
    named = vars(transforms) | vars(pyro.distributions)
    kinds = Distribution, transforms.Transform
    return {name: found for name, found in named.items() if isinstance(found, type) and issubclass(found, kinds)}


def _encode_distribution(value: Distribution, tensors: dict[str, Tensor], path: str) -> dict[str, Any]:
    """A distribution is kept by its arguments, if they rebuild it. Any other is only described."""
    own: dict[str, Tensor] = {}
    try:
        encoded = _by_arguments(value, own, path)
        decode(encoded, own, {})
    except (AttributeError, TypeError, ValueError):
        return {"$": "distribution", "class": None, "text": type(value).__name__}
    tensors |= own
    return encoded


def _by_arguments(value: Any, tensors: dict[str, Tensor], path: str) -> Any:
    """JSON for a distribution or a transform, from the attributes that its constructor's arguments name."""
    if isinstance(value, list):
        return [_by_arguments(part, tensors, f"{path}.{at}") for at, part in enumerate(value)]
    if not isinstance(value, Distribution | transforms.Transform):
        return encode(value, tensors, path)
    family = type(value)
    if family.__name__ not in _distribution_classes() or not family.__module__.startswith(("pyro.", "torch.")):
        raise TypeError(f"{family.__name__} is not one of Pyro's.")
    names = [name for name in inspect.signature(family.__init__).parameters if name not in _NOT_SETTINGS]
    for kept, others in _ALTERNATIVES.items():
        names = [name for name in names if kept not in names or name not in others]
    settings = {
        name: _by_arguments(getattr(value, _ATTRIBUTES.get(name, name)), tensors, f"{path}.{name}") for name in names
    }
    return {"$": "distribution", "class": family.__name__, "settings": settings}
