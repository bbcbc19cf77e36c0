"""Runs measurements in fresh processes, so that each has its own peak memory and thread count."""

from __future__ import annotations

import multiprocessing
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

# Workers are forked from a server that has already imported the library.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["experiments.speed.measures"])


def apart(measure: Callable[..., Any], *args: Any, threads: int = 1, processes: int = 1) -> Any:
    """The measure's result. Several ``processes`` take it together over gloo, and the first one's is returned."""
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(processes, _CONTEXT) as pool:
        meeting = (Path(folder) / "meeting").as_uri()
        jobs = [pool.submit(_work, measure, args, threads, rank, processes, meeting) for rank in range(processes)]
        return [job.result() for job in jobs][0]  # noqa: RUF015


def _work(measure: Callable[..., Any], args: tuple[Any, ...], threads: int, rank: int, size: int, meeting: str) -> Any:
    torch.set_num_threads(threads)
    if size > 1:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        torch.distributed.init_process_group("gloo", init_method=meeting, rank=rank, world_size=size)
    return measure(*args)
