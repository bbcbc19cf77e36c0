"""Each function takes one measurement, in a process of its own.

Run as a script, this file serves them for whichever checkout of the library is on the path. So what another checkout
is asked for, ``epoch`` and the whole fits, uses the released interface alone, and rows arrive as matrices or frames.
"""

from __future__ import annotations

import multiprocessing
import os
import pickle
import resource
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch
from scipy import sparse

import csefe_pyro as cs

Options = dict[str, Any]
Figures = dict[str, float]
_MOST_RANKED = 200_000_000


def epoch(train: sparse.csr_array, options: Options, epochs: int) -> Figures:
    """The median of some epochs."""
    data = _warmed_up(train, options)
    history = cs.fit(data, epochs=epochs, progress=False, **options).history
    seconds = history["cpu_seconds" if options["device"] == "cpu" else "seconds"].median()
    return {"rows_per_second": len(data) / seconds, "wall": history["seconds"].median(), "memory": _peak_memory()}


def whole_fit(
    train: sparse.csr_array, valid: sparse.csr_array, test: sparse.csr_array, options: Options, out: str
) -> Figures:
    """All of ``cs.fit``, until it stops by itself. The run is then saved in ``out``, and scored."""
    data, held_out = _warmed_up(train, options), cs.Dataset.from_sparse(valid)
    fit, seconds = _timed(lambda: cs.fit(data, valid=held_out, progress=False, **options), options)
    found = {"epochs": len(fit.history), "seconds": seconds, "memory": _peak_memory()}
    fit.save(out)
    return found | {"recall": _recall(fit, test)}


def fit_with_history(train: pd.DataFrame, valid: pd.DataFrame, options: Options) -> Figures:
    """The same for frames with the columns row, item, value, owner and time."""
    _warm_up(options)
    data, held_out = (cs.Dataset.from_frame(frame, owner="owner", time="time") for frame in (train, valid))
    fit, seconds = _timed(lambda: cs.fit(data, valid=held_out.after(data), progress=False, **options), options)
    return {"epochs": len(fit.history), "seconds": seconds, "memory": _peak_memory()}


def reference(train: sparse.csr_array, options: Options, seconds: float) -> Figures:
    """The paper's algorithm as written."""
    rate = import_module("experiments.speed.dense").rows_per_second(cs.Dataset.from_sparse(train), options, seconds)
    return {"rows_per_second": rate, "memory": _peak_memory()}


def answers(run: str, rows: sparse.csr_array, repeats: int) -> Figures:
    """The top ten for all the rows, for one basket at a time, and from a shell."""
    timing, fit, data = import_module("experiments.speed.answers"), cs.load(run, device="cpu"), _with_items(rows)
    baskets = [data.items[data.matrix[[row]].indices].tolist() for row in range(min(100, len(data)))]
    figures = timing.bulk(fit, data, repeats) | timing.one_basket(fit, baskets, repeats)
    return figures | timing.from_a_shell(run, baskets[0], repeats)


def replayed_step() -> Figures:
    """The host's own work for a step: a fit to tiny batches on a CPU, whose replays do nothing and go unchecked."""
    capture = import_module("csefe_pyro.inference.capture")
    options: Options = {"dim": 2, "batch_pairs": 1400, "learning_rate": 1e-6, "device": "cpu", "progress": False}
    with mock.patch.object(capture.Recording, "replay"), mock.patch.object(capture, "_agree", return_value=True):
        fit = cs.fit(cs.Dataset.from_sparse(simulated(2000, 70, 4)), epochs=9, capture=True, **options)
    return {"replayed_step_ms": 1000 * np.median([each["seconds"] / each["steps"] for each in fit.record.epochs])}


def scaled_fit(size: tuple[int, int, int], options: Options, out: str) -> Figures:
    """All of a default fit of one epoch on simulated rows, which is then saved in ``out``."""
    data = _warmed_up(simulated(*size), options)
    fit, seconds = _timed(lambda: cs.fit(data, epochs=1, progress=False, **options), options)
    figures = {"seconds": seconds, "memory": _peak_memory()}
    fit.save(out)
    return figures


def scaled_answer(size: tuple[int, int, int], options: Options, run: str, question: str) -> Figures:
    """``evaluate`` or ``complete`` for as many new rows as that run was trained on."""
    fit, data = cs.load(run, **options), cs.Dataset.from_sparse(simulated(*size, seed=1))
    asking = {"evaluate": lambda: fit.evaluate(data, peers=False), "complete": lambda: fit.complete(data, 10)}
    return {"seconds": _timed(asking[question], options)[1], "memory": _peak_memory()}


def large(shown: pd.DataFrame, options: Options) -> dict[str, Any]:
    """A whole fit to lines of a row and an item, and then the ``lists`` of each row's top 20, finished and open."""
    _warm_up(options)
    data = cs.Dataset.from_frame(shown)
    fit, seconds = _timed(lambda: cs.fit(data, progress=False, **options), options)
    closed, listing = _timed(lambda: fit.complete(data, 20, open=False), options)
    lists = closed.index, fit.complete(data, 20, open=True).index
    return {"seconds": seconds, "top_seconds": listing, "memory": _peak_memory(), "lists": lists}


def als(folder: Path, name: str) -> Figures:
    """The ALS of ``implicit`` on the same, with that library's default settings."""
    files, protocols = (import_module(f"experiments.published.{each}") for each in ("files", "protocols"))
    shown, hidden = files.baskets(folder, name)
    data = cs.Dataset.from_frame(shown)
    held = sparse.csr_matrix((np.ones(data.matrix.nnz, np.float32), data.matrix.nonzero()), data.matrix.shape)
    model = import_module("implicit.cpu.als").AlternatingLeastSquares(num_threads=1, random_state=0)
    seconds = _timed(lambda: model.fit(held, show_progress=False), {"device": "cpu"})[1]
    best = model.recommend(np.arange(len(data)), held, 20)[0]
    lists = pd.MultiIndex.from_arrays([data.rows.repeat(20), data.items[best.ravel()]])
    return protocols.ranked(lists, hidden, 20) | {"seconds": seconds, "memory": _peak_memory()}


def simulated(rows: int, items: int, length: int, seed: int = 0) -> sparse.csr_array:
    """Baskets of about ``length`` draws from items whose popularity falls off like a power."""
    rng = np.random.default_rng(seed)
    row = np.repeat(np.arange(rows, dtype=np.int32), 2 + rng.poisson(length - 2, rows))
    item = (items * rng.random(len(row)) ** 3).astype(np.int32)
    return sparse.coo_array((np.ones(len(row), np.float32), (row, item)), (rows, items)).tocsr()


def _recall(fit: cs.Fit, rows: sparse.csr_array) -> float:
    """How often an item that is hidden from its row comes in the top ten. A large catalogue is asked of fewer rows."""
    baskets = [row.tolist() for row in np.split(rows.indices, rows.indptr[1:-1]) if len(row) > 1]
    questions = [(basket, item) for basket in baskets for item in basket][: _MOST_RANKED // rows.shape[1]]
    lists = fit.complete(
        [[other for other in basket if other != item] for basket, item in questions], 10, open=False
    ).index
    return pd.MultiIndex.from_tuples(enumerate(item for _, item in questions)).isin(lists).mean()


def _with_items(rows: sparse.csr_array) -> cs.Dataset:
    return cs.Dataset.from_sparse(rows[np.diff(rows.indptr) > 0])


def _warm_up(options: Options) -> None:
    """A small fit pays what only a process's first fit does."""
    briefly: Options = options | {"epochs": 1 if options["device"] == "cpu" else 6}
    if options["device"] == "cpu":
        cs.fit(cs.Dataset.from_baskets([[0, 1, 2], [1, 2, 3], [0, 3]]), progress=False, **briefly)
        return
    # A GPU loads each kernel at its first use, so these rows have every kind of fact, and enough items to be counted.
    cells = simulated(1500, 2500, 12).tocoo()
    lines = pd.DataFrame(
        {"row": cells.row, "item": cells.col, "value": cells.data.clip(max=3), "owner": cells.row % 99}
    )
    lines["time"] = pd.to_datetime(lines["row"], unit="D")
    for data in (
        cs.Dataset.from_frame(lines),
        cs.Dataset.from_frame(lines.query("item < 99"), owner="owner", time="time"),
    ):
        cs.fit(data, valid=data.take(range(0, len(data), 9)), progress=False, **briefly).complete(data)


def _warmed_up(train: sparse.csr_array, options: Options) -> cs.Dataset:
    _warm_up(options)
    return cs.Dataset.from_sparse(train)


def _timed(work: Callable[[], Any], options: Options) -> tuple[Any, float]:
    clock = time.process_time if options["device"] == "cpu" else time.perf_counter
    start = clock()
    return work(), clock() - start


def _peak_memory() -> float:
    """In GB: the GPU's if one was used, or else this process's. It assumes Linux's units."""
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated() / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def _work(name: str, args: tuple[Any, ...], threads: int, rank: int, processes: int, meeting: str) -> Figures:
    torch.set_num_threads(threads)
    if processes > 1:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        torch.distributed.init_process_group("gloo", init_method=meeting, rank=rank, world_size=processes)
    return {key: each if key == "lists" else float(each) for key, each in globals()[name](*args).items()}


def _serve() -> None:
    """Answers each request on standard input from forked processes, which have their own peak memory and threads."""
    warnings.simplefilter("ignore", UserWarning)
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    # Every process would otherwise import these in its first step.
    for module in ("torch._dynamo", "csefe_pyro.distributions.kernels", "csefe_pyro.guide.kernels"):
        import_module(module)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        name, args, threads, processes = pickle.load(sys.stdin.buffer)
        forks = multiprocessing.get_context("fork")
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(processes, forks) as pool:
            meeting = (Path(folder) / "meeting").as_uri()
            jobs = [pool.submit(_work, name, args, threads, rank, processes, meeting) for rank in range(processes)]
            pickle.dump(jobs[0].result(), replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
