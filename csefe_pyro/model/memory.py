"""Refuses what cannot fit in memory, before any of it is allocated."""

from __future__ import annotations

import os
from pathlib import Path

import psutil
import torch

from csefe_pyro.errors import InputError

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def check_room(what: str, numbers: float, way_out: str, device: torch.device | None = None) -> None:
    """``numbers`` is a lower bound on the floats that ``what`` holds at once, so nothing that could run is refused."""
    if device is not None and device.type == "cuda":
        room, owner = torch.cuda.get_device_properties(device).total_memory, "the GPU"
    else:
        room, owner = min([psutil.virtual_memory().total, *_container_limits()]), "this process"
    needed = numbers * torch.get_default_dtype().itemsize
    if needed > room:
        raise InputError(
            f"{what} would take at least {needed / 1e9:,.1f} GB, and {owner} can have {room / 1e9:,.1f} GB. {way_out}"
        )


def check_vectors(items: int, dim: int) -> None:
    """For a model's ``rho`` and ``alpha``."""
    check_room(f"Vectors of {dim:,} dimensions for {items:,} items", 2 * items * int(dim), "Lower `dim=`.")


def _container_limits() -> list[int]:
    """The limits, in bytes, of this process's Linux control groups and of those that enclose them."""
    files = []
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []:
        _, controller, group = line.split(":", 2)
        if controller in ("", "memory"):  # The second version of control groups, or the first.
            name, own = "memory.limit_in_bytes" if controller else "memory.max", Path(group.lstrip("/"))
            files += [_GROUPS / controller / folder / name for folder in (own, *own.parents)]
    limits = [file.read_text().strip() for file in files if os.access(file, os.R_OK)]
    return [int(limit) for limit in limits if limit.isdigit()]
