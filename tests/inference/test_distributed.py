"""Two real processes under torchrun. Each launch costs seconds, so one launch serves several tests."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pyro
import pytest
import torch
from pyro.infer import SVI

import csefe_pyro as cs
from csefe_pyro.api import storage
from csefe_pyro.data.batching import Batcher
from csefe_pyro.inference.distributed import AveragedGradients
from tests.inference.test_gradients import Recorder, svi_gradients
from tests.simulate import random_rows, scrambled, themed_baskets


def gradient_problem(sparse):
    data = random_rows([2, 3, 5, 8, 13], items=30)
    model = scrambled(cs.CSEFE(data.items, 3, cs.Hurdle(), cs.NoSelection()))
    batches = list(Batcher(data.matrix, pairs=200, sparse_updates=sparse).epoch(0))
    return model, cs.PriorGuide().bind(model), cs.ELBO(1, "none"), batches, {"all": list(model.parameters())}


def train(folder, **options):
    data, valid, _ = themed_baskets(200, themes=4, size=5).split(valid=0.2, test=0)
    return cs.fit(
        data, valid=valid, out=folder, **{"dim": 4, "epochs": 3, "device": "cpu", "batch_pairs": 5000} | options
    )


def worker(folder, resuming):
    rank, writes, write = int(os.environ["RANK"]), [], storage.write
    if resuming:
        train(folder / "killed", resume=True)
        return
    storage.write = lambda *args: (writes.append(1), write(*args))
    results = {"weights": train(folder / "whole")._contents()["weights"], "writes": len(writes)}
    results["one batch"] = train(None, batch_pairs=10**6)._contents()["weights"]
    for sparse in (False, True):
        model, guide, loss, batches, groups = gradient_problem(sparse)
        recorder = Recorder(groups)
        pyro.clear_param_store()
        SVI(model, guide, AveragedGradients(recorder), loss).step(batches[rank])
        results[sparse] = recorder.gradients["all"]
    torch.save(results, folder / f"{rank}.pt")
    train(
        folder / "killed",
        callbacks=[lambda fit: rank and len(fit.history) == 2 and os.kill(os.getpid(), signal.SIGKILL)],
    )


def torchrun(folder, *words):
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
    ]
    command = [sys.executable, *launcher, "--local-addr=127.0.0.1", "-m", __name__, folder, *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=240)


def test_two_processes_train_as_one_and_resume_after_a_kill(tmp_path):
    killed = torchrun(tmp_path)
    assert "SIGKILL" in killed.stderr, killed.stderr
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert (first["writes"], second["writes"]) == (4, 0)
    for run in ("weights", "one batch"):
        assert all(torch.equal(tensor, second[run][name]) for name, tensor in first[run].items())
    for sparse in (False, True):
        model, guide, loss, batches, groups = gradient_problem(sparse)
        alone = sum(svi_gradients(model, guide, loss, batch, groups)["all"] for batch in batches[:2]) / 2
        assert torch.equal(first[sparse], second[sparse])
        assert torch.allclose(first[sparse], alone, atol=1e-4)

    with pytest.warns(UserWarning, match="unfinished"):
        cs.load(tmp_path / "killed")
    resumed = torchrun(tmp_path, "resume")
    assert resumed.returncode == 0, resumed.stderr
    weights = cs.load(tmp_path / "killed")._contents()["weights"]
    assert all(torch.equal(tensor, weights[name]) for name, tensor in first["weights"].items())


if __name__ == "__main__":
    worker(Path(sys.argv[1]), len(sys.argv) > 2)
