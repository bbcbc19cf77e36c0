"""A fit in formats that other programs read."""

from __future__ import annotations

import csv
import io
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from csefe_pyro.api.codec import encode
from csefe_pyro.api.storage import write_whole
from csefe_pyro.errors import InputError

if TYPE_CHECKING:
    from csefe_pyro.api.fitted import Fit

# A spreadsheet takes a cell that starts with one of these for a formula, or hides the quote.
_UNSAFE_STARTS = ("=", "+", "-", "@", "'")


def export(fit: Fit, path: Path, by: str, space: str, overwrite: bool) -> None:
    """Writes the format that the path's ending names."""
    match path.suffix.lower():
        case ".npz":
            data = _arrays(fit)
        case ".csv":
            data = _table(fit)
        case ".txt" | ".vec" | ".w2v":
            data = _word2vec(fit, by, space)
        case _:
            raise InputError(f"Cannot tell a format from {path.name}. End it in .npz, .csv, or .txt for word2vec.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or replace it with --overwrite.")
    write_whole(path, data)


def _arrays(fit: Fit) -> bytes:
    arrays: dict[str, Any] = {name: value for name, value in fit.options.items() if value is not None}
    arrays["items"] = np.array([str(item) for item in fit.model.items])
    if hasattr(fit.model.prior, "pi"):
        arrays["pi"] = fit.model.prior.pi
    tensors = dict(fit.model.state_dict())
    parts = {"model": fit.model, "guide": fit.guide and fit.guide.part}
    if fit.guide is not None:
        tensors |= fit.guide.part.state_dict(prefix="guide.")
    arrays["parts"] = json.dumps(encode(parts, tensors, "parts"))
    buffer = io.BytesIO()
    np.savez(buffer, **arrays | {name: tensor.cpu().numpy() for name, tensor in tensors.items()})
    return buffer.getvalue()


def _table(fit: Fit) -> bytes:
    frame = fit.vectors("rho").add_prefix("rho_").join(fit.vectors("alpha").add_prefix("alpha_"))
    frame.insert(0, "intercept", fit.model.intercept.detach().cpu().numpy())
    if fit.names:
        frame.insert(0, "name", [_as_text(fit.names.get(str(item), "")) for item in frame.index])
    return frame.rename(index=_as_text).to_csv(quoting=csv.QUOTE_NONNUMERIC).encode()


def _as_text(label: str | int) -> str | int:
    return f"'{label}" if isinstance(label, str) and label.lstrip().startswith(_UNSAFE_STARTS) else label


def _word2vec(fit: Fit, by: str, space: str) -> bytes:
    vectors = fit.vectors(by)
    labels = [str(item) for item in vectors.index]
    if len(space) != 1 or space.isspace():
        raise InputError(f"--space takes one character that is not white space, not {space!r}.")
    spaced = any(" " in label for label in labels)
    for label in labels:
        if "\n" in label or "\r" in label:
            raise InputError(f"word2vec text cannot hold the line break in {label!r}. Export to .csv or .npz.")
        if spaced and space in label:
            raise InputError(
                f"word2vec text cannot hold spaces, and writing them as {space!r} could not be undone, because "
                f"{label!r} already has one. Choose another character with --space."
            )
    lines = [f"{len(labels)} {vectors.shape[1]}"]
    for label, vector in zip(labels, vectors.to_numpy(), strict=True):
        lines.append(" ".join([label.replace(" ", space), *map(str, vector)]))
    return "\n".join([*lines, ""]).encode()
