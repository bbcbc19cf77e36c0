"""Brings the contents of a run in an earlier format up to the present one."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import torch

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
# These numbers were in the code then, or did not exist, which a zero says.
_FIXED = {
    r"size_effect[./]shortfall": 0.0,
    r"profiles\.rest": 0.0,
    r"(changes\.terms/\d+/|terms\.\d+\.)(appetite|lately)": 0.0,
    r"next_rows\.(changes\..*|intercept|level)": 0.0,
    r"themes\.power": 0.35,
    r"prior\._power": 0.5,
    r"prior\._margin": float("-inf"),
    r"prior\._common": 0,
    r"(prior\._|background\.)offset": -1.0,
    r"open_rows\.most_shown": 32,
    r"open_rows\.long": float("inf"),
    r"open_rows\.of_long": 0.0,
    r"open_rows\.(pooling|curvature)": 0.3,
}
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


def migrated(contents: dict[str, Any]) -> dict[str, Any]:
    """The decoded contents of a run in format 1 or 2."""
    run: dict[str, Any] = dict.fromkeys(("draws", "support", "sketch", "gaussian")) | contents
    run |= {key: _renamed(run[key]) for key in ("weights", "draws", "gaussian", "training") if key in run}
    if run.get("training"):
        # The last step's weights were a list in another order, so the run goes on from their running mean.
        run["training"]["latest"] = None
    if "model.size_effect.centre" in run.get("weights", {}):
        run["weights"]["model.size_effect.min_row_items"] = torch.tensor(1)  # No rows were taken to be cut short.
    for weights in (run.get("weights", {}), (run.get("training") or {}).get("weights", {})):
        if (name := "model.open_rows.calibration") in weights:
            weights[name] = torch.nn.functional.pad(weights[name], (0, 0, 0, 1))  # None for long contexts.
    run.get("identity", {}).pop("terms", None)
    if "model" not in run:
        return run
    if run["guide"] is not None and run["guide"].samples_vectors:
        run["model"].latent_vectors = True  # Format 1 left that to the guide.
    for name, tensor in run["model"].state_dict(prefix="model.").items():
        for pattern, number in _FIXED.items():
            if re.search(rf"\.{pattern}$", name):
                run["weights"].setdefault(name, torch.full_like(tensor, number))
    if run["model"].next_rows is not None:
        for name in ("shape", "calibration", "trained"):  # Rows that showed nothing were open rows like any other.
            run["weights"][f"model.next_rows.{name}"] = run["weights"][f"model.open_rows.{name}"].clone()
    run["weights"]["model._extra_state"] = torch.tensor(run["settings"]["zero_weight"], dtype=torch.float64)
    return run


def _renamed(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {_renamed(key): _renamed(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_renamed, value))
    for pattern, new in _RENAMED.items() if isinstance(value, str) else ():
        value = re.sub(pattern, new, value)
    return value
