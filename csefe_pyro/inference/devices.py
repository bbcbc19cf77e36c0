"""Which device a fit trains or answers on."""

from __future__ import annotations

import torch

from csefe_pyro.errors import InputError


def choose_device(name: str | torch.device | None) -> torch.device:
    """The device asked for, if this machine has it. By default, CUDA when present."""
    if name is None or name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdigit()):
        raise InputError(f"The device is auto, cpu, cuda or cuda:N, not {name!r}.")
    if kind == "cpu":
        return torch.device("cpu")
    if int(index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"Device {name} was asked for, but this PyTorch build sees {torch.cuda.device_count()} CUDA "
            "devices. Use `device='cpu'`, or install a CUDA build of torch on a machine with an NVIDIA GPU."
        )
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())
