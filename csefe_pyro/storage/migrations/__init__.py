"""Brings the contents of a run in an earlier format up to the present one."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import torch

from csefe_pyro.model.base import VECTORS_ALONE
from csefe_pyro.storage.migrations.open_rows import NO_FRAILTY

# Formats 1 and 2 named some tensors otherwise. Within the key of a ParameterDict, a slash stands for a dot.
_RENAMED = {
    r"\bsize_slope([./])": r"size_effect\1slope\1",
    r"\bsize_centre\b": "size_effect.centre",
    r"changes\.size_levels\b": "changes.size_effect/levels",
    r"\bsize_levels\b": "size_effect.levels",
    r"\bleak([./])table": r"background\1leak\1table",
    r"\bprofile_map\b": "profiles.map",
    r"\bopen_rows\.power\b": "open_rows.changes.prior/_power",
}
# Formats 2 and 3 had two modules where there is now one. See ``OpenRows``.
_QUESTIONS = {
    r"\bopen_rows\.changes\.": "questions.part.",
    r"\bopen_rows\.trained\b": "questions.was_trained",
    r"\bopen_rows\.": "questions.",
    r"\bnext_rows\.changes\.": "questions.nothing.",
    r"\bnext_rows\.": "questions.next_",
}
# These numbers were in the code then, or did not exist, which a zero says.
_FIXED = {
    r"size_effect\.shortfall": 0.0,
    r"size_effect\.min_row_items": 1,
    r"profiles\.rest": 0.0,
    r"terms\.\d+\.(appetite|lately|guest_level|of_guests\.table)": 0.0,
    r"tables\.terms/\d+/of_guests/table": 0.0,
    r"themes\.power": 0.35,
    r"prior\._power": 0.5,
    r"prior\._margin": float("-inf"),
    r"prior\._common": 0,
    r"(prior\._|background\.)offset": -1.0,
    r"gain\.start|(gain|frailty)\.change": 0.0,
    r"shares\.beyond_half\.table": 0.0,
    r"tightness|relevance": 1.0,
}
_FIXED_IN_OPEN_ROWS = {"most_shown": 32, "long": float("inf"), "of_long": [0.0, 0.0], "pooling": 0.3, "curvature": 0.3}
_FIXED_SETTINGS = {
    "history": {"half_lives": [1.0, 5.0, float("inf")], "rank": 32, "spread": 0.25, "dilution": 0.5, "caution": 2.0}
    | {"tie": 0.0, "hidden": 0},
    "row-features": {"waves": 0},
}


def with_fixed_settings(encoded: Any) -> Any:
    """Encoded contents in which each shipped part also has the settings that were in the code then."""
    if isinstance(encoded, list):
        return [with_fixed_settings(each) for each in encoded]
    if not isinstance(encoded, dict):
        return encoded
    encoded = {key: with_fixed_settings(each) for key, each in encoded.items()}
    if encoded.get("$") == "part" and not encoded["custom"]:
        encoded["settings"] = _FIXED_SETTINGS.get(encoded["name"], {}) | encoded["settings"]
    return encoded


def migrated(contents: dict[str, Any], format: int) -> dict[str, Any]:
    """The decoded contents of a run in an earlier format."""
    run: dict[str, Any] = dict.fromkeys(("draws", "support", "sketch", "gaussian", "refits")) | contents
    names = _QUESTIONS if format == 3 else _RENAMED | _QUESTIONS
    run |= {key: _renamed(run[key], names) for key in ("weights", "draws", "gaussian") if key in run}
    if "training" in run:
        run["training"] = None  # Its weights serve as a warm start.
    weights = run.get("weights", {})
    if format < 3 and (name := "model.questions.calibration") in weights:
        weights[name] = torch.nn.functional.pad(weights[name], (0, 0, 0, 1))  # None for long contexts.
        weights |= {f"model.questions.{name}": torch.tensor(each) for name, each in _FIXED_IN_OPEN_ROWS.items()}
    if "model" not in run:
        return run
    # Format 1 left it to the guide to say that the vectors were latent. No other table was.
    if run["model"].latent_vectors or (run["guide"] is not None and run["guide"].samples_vectors):
        run["model"].latent_vectors = VECTORS_ALONE
    # With counted links the sum of the rates was the odds of presence.
    frailty = {r"frailty\.start": 0.0 if "model.counted.level" in weights else NO_FRAILTY}
    for name, tensor in run["model"].state_dict(prefix="model.").items():
        for pattern, number in (_FIXED | frailty).items():
            if re.search(rf"\.({pattern})$", name) and not name.startswith("model.questions."):
                weights.setdefault(name, torch.full_like(tensor, number))
    weights.setdefault("model._extra_state", torch.tensor(run["settings"]["zero_weight"], dtype=torch.float64))
    return run


def _renamed(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, Mapping):
        return {_renamed(key, names): _renamed(each, names) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_renamed(each, names) for each in value)
    for pattern, new in names.items() if isinstance(value, str) else ():
        value = re.sub(pattern, new, value)
    return value
