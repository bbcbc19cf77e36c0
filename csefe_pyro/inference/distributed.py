"""Data-parallel SVI: each process takes its own batches, and all take the same averaged step."""

from __future__ import annotations

import atexit
import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import pyro
import torch
from pyro.optim import PyroOptim
from torch import Tensor, distributed

from csefe_pyro.errors import InputError
from csefe_pyro.phrases import counted


@dataclass(frozen=True)
class Team:
    """This process's place among those that train together."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls, device: torch.device, asked: object = None) -> Team:
        """Joins the processes that ``torchrun`` started, over NCCL on GPUs and gloo on CPU. Else a team of one.

        :param asked: the device as the user named it.
        """
        launched = "TORCHELASTIC_RUN_ID" in os.environ or (distributed.is_available() and distributed.is_initialized())
        if launched and device.type == "cuda" and "LOCAL_RANK" in os.environ:
            device = _own_gpu(device, named=":" in str(asked))
            torch.cuda.set_device(device)
        if "TORCHELASTIC_RUN_ID" in os.environ and not distributed.is_initialized():
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
            atexit.register(distributed.destroy_process_group)
        if not (distributed.is_available() and distributed.is_initialized()):
            return cls(device)
        return cls(device, distributed.get_rank(), distributed.get_world_size())

    @staticmethod
    def process_leads() -> bool:
        """Whether this process is the one that writes, be it alone or the first that ``torchrun`` started."""
        if distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank() == 0
        return "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["RANK"] == "0"

    @property
    def leads(self) -> bool:
        """Whether this is the one process that writes and speaks."""
        return self.rank == 0

    def total(self, *numbers: float) -> list[float]:
        """Each number, summed over the processes."""
        if self.size == 1:
            return list(numbers)
        sums = torch.tensor(numbers, dtype=torch.float64, device=self.device)
        distributed.all_reduce(sums)
        return sums.tolist()

    def on_leader(self, work: Callable[[], Any]) -> Any:
        """Runs ``work`` in the leader alone, and gives every process its result or its ``InputError``."""
        found = None
        if self.leads:
            try:
                found = work()
            except InputError as error:
                found = error
        found = self.from_leader(found)
        if isinstance(found, InputError):
            raise found
        return found

    def from_leader(self, value: Any) -> Any:
        """The leader's value, in every process."""
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box, device=self.device)
        return box[0]


def _own_gpu(device: torch.device, named: bool) -> torch.device:
    """The GPU of this process, among those of its machine."""
    place = int(os.environ["LOCAL_RANK"])
    processes, gpus = int(os.environ.get("LOCAL_WORLD_SIZE", place + 1)), torch.cuda.device_count()
    if processes > gpus:
        raise InputError(
            f"{processes} processes were started on a machine with {counted(gpus, 'GPU')}, and each needs its own. "
            f"Give torchrun --nproc-per-node {gpus}, or use `device='cpu'`."
        )
    if named and os.environ.get("LOCAL_WORLD_SIZE") == "1":
        return device
    if named:
        warnings.warn(
            f"`device='{device}'` is not followed: under torchrun, process N of a machine takes its GPU N. To choose "
            "the GPUs, set the environment variable CUDA_VISIBLE_DEVICES.",
            stacklevel=4,
        )
    return torch.device("cuda", place)


class AveragedGradients(PyroOptim):
    """Averages the gradients over the processes, then lets ``inner`` take the step.

    ``DistributedDataParallel`` cannot do this: SVI never calls its wrapper. A process that has run out of
    batches sets ``idle``, and adds nothing.
    """

    def __init__(self, inner: PyroOptim) -> None:
        super().__init__(inner.pt_optim_constructor, {})
        self.inner, self.idle = inner, False

    def __call__(self, params: Iterable[Tensor], *args: Any, **kwargs: Any) -> None:
        # SVI hands over a set, whose order differs between processes.
        ordered = sorted(params, key=lambda parameter: str(pyro.get_param_store().param_name(parameter)))
        share = 0.0 if self.idle else 1 / distributed.get_world_size()
        # A batch may teach a part nothing, as one with no value to explain does the guide. All must still send alike.
        taught = torch.tensor([each.grad is not None for each in ordered], dtype=torch.int32, device=ordered[0].device)
        distributed.all_reduce(taught)
        sent = [parameter for parameter, count in zip(ordered, taught.tolist(), strict=True) if count]
        if sent:
            gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in sent]
            flat = torch.cat([gradient.reshape(-1) for gradient in gradients]).mul_(share)
            distributed.all_reduce(flat)
            for parameter, part in zip(sent, flat.split([each.numel() for each in sent]), strict=True):
                parameter.grad = part.view_as(parameter)
        self.inner(ordered, *args, **kwargs)
