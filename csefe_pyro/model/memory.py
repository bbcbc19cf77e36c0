"""Refuses what cannot fit in memory, before any of it is allocated."""

from __future__ import annotations

import psutil
import torch

from csefe_pyro.errors import InputError


def check_room(what: str, numbers: float, way_out: str, device: torch.device | None = None) -> None:
    """``numbers`` is a lower bound on the floats that ``what`` holds at once, so nothing that could run is refused."""
    if device is not None and device.type == "cuda":
        room, owner = torch.cuda.get_device_properties(device).total_memory, "the GPU"
    else:
        room, owner = psutil.virtual_memory().total, "this machine"
    needed = numbers * torch.get_default_dtype().itemsize
    if needed > room:
        raise InputError(
            f"{what} would take at least {needed / 1e9:,.0f} GB, and {owner} has {room / 1e9:,.0f} GB. {way_out}"
        )


def check_vectors(items: int, dim: int) -> None:
    """For a model's ``rho`` and ``alpha``."""
    check_room(f"Vectors of {dim:,} dimensions for {items:,} items", 2 * items * int(dim), "Lower `dim=`.")
