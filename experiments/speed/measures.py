"""Each function takes one measurement, and is meant to run in a process of its own."""

from __future__ import annotations

import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pyro.infer import SVI, TraceGraph_ELBO
from pyro.optim import PyroOptim
from scipy import sparse

import csefe_pyro as cs
from csefe_pyro.api.presets import build_model
from csefe_pyro.data.batching import Batcher
from csefe_pyro.inference.distributed import Team
from csefe_pyro.inference.isolation import choose_device, unvalidated
from csefe_pyro.inference.record import Record
from csefe_pyro.inference.settings import Settings
from csefe_pyro.inference.training import Trainer
from experiments.speed.dense import DenseBinningGuide

Options = dict[str, Any]
FASTEST: Options = {"objective": "marginal", "particles": 8, "max_zeros": 20}


def training(train: cs.Dataset, options: Options, epochs: int) -> dict[str, float]:
    """The median epoch but for the first, which warms up. The clock is CPU time, or on a GPU the wall's."""
    history = cs.fit(train, epochs=epochs + 1, progress=False, **options).history[1:]
    seconds = history["cpu_seconds" if options["device"] == "cpu" else "seconds"].median()
    return _rates(len(train), Batcher(train.matrix).total_pairs, seconds) | {"wall": history["seconds"].median()}


def dense_reference(train: cs.Dataset, options: Options, seconds: float) -> dict[str, float]:
    """The paper's algorithm as written: one row a step, 30 particles, every pair's histogram, stock Pyro."""
    device, chosen = options["device"], {key: options[key] for key in options.keys() - {"preset", "device"}}
    model = build_model("paper", chosen, train, train.matrix.data, 0)[0].to(device)
    loss = TraceGraph_ELBO(num_particles=30, max_plate_nesting=1, vectorize_particles=True)
    svi = SVI(model, DenseBinningGuide().bind(model), PyroOptim(torch.optim.Adam, {"lr": 1e-3}), loss)
    clock = time.process_time if device == "cpu" else time.perf_counter
    spent: list[float] = []
    pairs = 0
    with unvalidated():
        for row in np.random.default_rng(0).choice(np.flatnonzero(train.lengths), 100_000):
            batcher = Batcher(train.matrix[[row]], pairs=10**9, device=device)
            batch, start = replace(next(batcher.epoch(row)), scale=len(train)), clock()
            svi.step(batch)
            spent.append(clock() - start)
            pairs += batcher.total_pairs
            if sum(spent[1:]) > seconds:
                break
    # The first step pays for imports, so it is counted at the others' mean.
    return _rates(len(spent), pairs, statistics.mean(spent[1:]) * len(spent))


def time_to_level(train: cs.Dataset, valid: cs.Dataset, options: Options, level: float, most: int) -> float | None:
    """The training time until the validation log-likelihood first reaches ``level``, if it does in ``most`` epochs."""

    def there(fit: cs.Fit) -> bool:
        return bool(fit.history["validation"].max() >= level)

    cs.fit(train.take(range(20)), epochs=1, progress=False, **options)
    fit = cs.fit(train, valid=valid, epochs=most, callbacks=[there], progress=False, **options)
    return float(fit.history["cpu_seconds" if options["device"] == "cpu" else "seconds"].sum()) if there(fit) else None


def efe_level(train: cs.Dataset, valid: cs.Dataset, options: Options, epochs: int) -> float:
    """The best validation log-likelihood of EFE, at penalties of 1 and 3."""
    efe: Options = options | {"prior": "none", "objective": "marginal", "epochs": epochs, "progress": False}
    return max(cs.fit(train, valid=valid, penalty=penalty, **efe).history["validation"].max() for penalty in (1, 3))


def answers(train: cs.Dataset, test: cs.Dataset, options: Options) -> dict[str, float]:
    """Median wall seconds on a loaded model, for a basket of 20 items, and for all the test rows."""
    with tempfile.TemporaryDirectory() as folder:
        cs.fit(train, epochs=1, out=folder, progress=False, **options)
        fit = cs.load(Path(folder), device=options["device"])
    basket = list(train.items[:21])
    return {
        "complete": _median(lambda: fit.complete(basket[:20]), 11),
        "explain": _median(lambda: fit.explain(basket[:20], basket[20]), 11),
        "evaluate": _median(lambda: fit.evaluate(test), 3),
    }


def scale(rows: int, items: int, device: str) -> dict[str, float]:
    """One epoch of simulated baskets, at the fastest settings."""
    data = simulated(rows, items)
    model, target = cs.CSEFE(data.items), choose_device(device)
    Trainer(Record(model, None, Settings(**FASTEST)), data.take(range(50)), None, Team(target)).run_epoch()
    trainer = Trainer(Record(model, None, Settings(**FASTEST)), data, None, Team(target))
    trainer.run_epoch()
    seconds = trainer.history[0]["seconds"]
    return {"rows": rows, "items": items, "seconds": seconds, "step": seconds / trainer.steps, "memory": peak_memory()}


def simulated(rows: int, items: int) -> cs.Dataset:
    """Baskets of about ten items, whose popularity falls off like a power."""
    rng = np.random.default_rng(0)
    row = np.repeat(np.arange(rows, dtype=np.int32), 2 + rng.poisson(8, rows))
    item = (items * rng.random(len(row)) ** 3).astype(np.int32)
    return cs.Dataset.from_sparse(sparse.coo_array((np.ones(len(row), np.float32), (row, item)), (rows, items)))


def peak_memory() -> float:
    """In GB: the GPU's if one was used, or else this process's. It assumes Linux's units."""
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated() / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def _rates(rows: int, pairs: int, seconds: float) -> dict[str, float]:
    return {"rows_per_second": rows / seconds, "pairs_per_second": pairs / seconds, "memory": peak_memory()}


def _median(call: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
