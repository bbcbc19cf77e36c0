"""A fit in formats that other programs read."""

from __future__ import annotations

import csv
import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from csefe_pyro.analysis.answers import neighbours
from csefe_pyro.errors import InputError
from csefe_pyro.inference.record import Record
from csefe_pyro.storage.codec import encode
from csefe_pyro.storage.files import check_free, write_whole
from csefe_pyro.storage.tables import as_text


def export(record: Record, path: Path, by: str | None, space: str, overwrite: bool) -> None:
    """Writes the format that the path's ending names."""
    match path.suffix.lower():
        case ".npz":
            data = _arrays(record)
        case ".csv":
            data = _table(record, by)
        case ".txt" | ".vec" | ".w2v":
            data = _word2vec(record, by, space)
        case _:
            raise InputError(f"Cannot tell a format from {path.name}. End it in .npz, .csv, or .txt for word2vec.")
    check_free(path, overwrite)
    write_whole(path, data, overwrite)


def vectors(record: Record, by: str | None) -> pd.DataFrame:
    """A copy of the vectors, one line for each item."""
    table = neighbours.table(record.point_model(), by).cpu().numpy()
    return pd.DataFrame(table, index=record.model.items.rename("item"), copy=True)


def _arrays(record: Record) -> bytes:
    arrays: dict[str, Any] = {name: value for name, value in record.options.items() if value is not None}
    arrays["items"] = np.array([str(item) for item in record.model.items])
    if (name := neighbours.vector_name(record.model, None)) != "rho":
        arrays[name] = vectors(record, name).to_numpy()
    if (pi := record.pi) is not None:
        arrays["pi"] = pi
    tensors = dict(record.point_model().state_dict())
    parts = {"model": record.model, "guide": record.part}
    if record.part is not None:
        tensors |= record.part.state_dict(prefix="guide.")
    arrays["parts"] = json.dumps(encode(parts, tensors, "parts"))
    buffer = io.BytesIO()
    np.savez(buffer, **arrays | {name: tensor.cpu().numpy() for name, tensor in tensors.items()})
    return buffer.getvalue()


def _table(record: Record, by: str | None) -> bytes:
    frame = vectors(record, "rho").add_prefix("rho_").join(vectors(record, "alpha").add_prefix("alpha_"))
    if by not in (None, "rho", "alpha"):
        frame = frame.join(vectors(record, by).add_prefix(f"{by}_"))
    frame.insert(0, "intercept", record.model.intercept.detach().cpu().numpy())
    if record.names:
        frame.insert(0, "name", [as_text(record.names.get(str(item), "")) for item in frame.index])
    return frame.rename(index=as_text).to_csv(quoting=csv.QUOTE_NONNUMERIC).encode()


def _word2vec(record: Record, by: str | None, space: str) -> bytes:
    table = vectors(record, by)
    labels = [str(item) for item in table.index]
    if len(space) != 1 or space.isspace():
        raise InputError(f"`space=` takes one character that is not white space, not {space!r}.")
    spaced = any(" " in label for label in labels)
    for label in labels:
        if "\n" in label or "\r" in label:
            raise InputError(f"word2vec text cannot hold the line break in {label!r}. Export to .csv or .npz.")
        if spaced and space in label:
            raise InputError(
                f"word2vec text cannot hold spaces, and writing them as {space!r} could not be undone, because "
                f"{label!r} already has one. Choose another character with `space=`."
            )
    lines = [f"{len(labels)} {table.shape[1]}"]
    for label, vector in zip(labels, table.to_numpy(), strict=True):
        lines.append(" ".join([label.replace(" ", space), *map(str, vector)]))
    return "\n".join([*lines, ""]).encode()
