"""Two real processes under torchrun. A launch costs seconds, so one launch serves several checks."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pyro
import pytest
import torch
from pyro.infer import SVI
from pyro.optim import SGD

import csefe_pyro as cs
from csefe_pyro.batching.lists import ListBatcher
from csefe_pyro.inference.distributed import AveragedGradients, Team
from csefe_pyro.storage import records, runs
from tests.forks import exit_codes
from tests.inference.test_gradients import Recorder, svi_gradients
from tests.simulate import random_rows, scrambled, themed_baskets


def gradient_problem():
    data = random_rows([2, 3, 5, 8, 13], items=30)
    model = scrambled(cs.CSEFE(data.items, 3, cs.Hurdle(), cs.NoSelection()))
    batches = list(ListBatcher(model.rows(data), pairs=200).epoch(0))
    return model, cs.PriorGuide().bind(model), cs.ELBO(1, "none"), batches, {"all": list(model.parameters())}


def train(folder, **options):
    data, valid, _ = themed_baskets(200, themes=4, size=5).split(valid=0.2, test=0)
    return cs.fit(
        data, valid=valid, out=folder, **{"dim": 4, "epochs": 3, "device": "cpu", "batch_pairs": 5000} | options
    )


def weights_of(fit):
    return records.contents(fit.record)["weights"]


def written_and_tuned(folder, fit, rank, writes):
    """Every process saves and tunes. The second's own budget would never end."""
    writes.clear()
    for _ in range(5):
        fit.save(folder / "saved", overwrite=True)
    fit.export(folder / f"vectors-{rank}.csv")
    fit.similar(out=folder / f"similar-{rank}.csv")
    saves = len(writes)
    data, options = themed_baskets(100, themes=4, size=5), {"dim": 4, "epochs": 3, "device": "cpu"}
    table = cs.tune(data, out=folder / "tuned", seconds=1e6 if rank else 1e-6, **options)[1]
    return {"saves": saves, "tuning saves": len(writes) - saves, "trials": table.epochs.tolist()}


def lopsided(rank):
    """Gradients that only the first process has."""
    pyro.clear_param_store()
    tables = [pyro.param(name, torch.zeros(2, 1)).unconstrained() for name in ("first", "second", "untouched")]
    if not rank:
        tables[0].grad, tables[1].grad = torch.ones(2, 1), torch.tensor([[0.0], [4.0]])
    AveragedGradients(SGD({"lr": 0.1}))(tables)
    return [None if table.grad is None else table.grad.flatten().tolist() for table in tables]


def worker(folder):
    rank, writes, write = int(os.environ["RANK"]), [], runs.write
    runs.write = lambda *args: (writes.append(1), write(*args))
    results = {"weights": weights_of(whole := train(folder / "whole")), "writes": len(writes)}
    results["one batch"] = weights_of(train(None, batch_pairs=10**6))
    results["pooled"] = weights_of(train(None, preset="pooled"))
    results |= written_and_tuned(folder, whole, rank, writes)
    model, guide, loss, batches, groups = gradient_problem()
    recorder = Recorder(groups)
    pyro.clear_param_store()
    SVI(model, guide, AveragedGradients(recorder), loss).step(batches[rank])
    results["gradients"] = recorder.gradients["all"]
    results["lopsided"] = lopsided(rank)
    torch.save(results, folder / f"{rank}.pt")
    train(
        folder / "killed",
        callbacks=[lambda fit: rank and len(fit.history) == 2 and os.kill(os.getpid(), signal.SIGKILL)],
    )


def resume(folder, rank):
    torch.distributed.init_process_group("gloo", init_method=(folder / "meeting").as_uri(), rank=rank, world_size=2)
    train(folder / "killed", resume=True)
    torch.distributed.destroy_process_group()


def torchrun(folder):
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
    ]
    command = [sys.executable, *launcher, "--local-addr=127.0.0.1", "-m", __name__, folder]
    return subprocess.run(command, capture_output=True, text=True, timeout=240)


def test_two_processes_train_as_one_and_resume_after_a_kill(tmp_path):
    killed = torchrun(tmp_path)
    assert "SIGKILL" in killed.stderr, killed.stderr
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert (first["writes"], second["writes"]) == (4, 0)
    assert [(each["saves"], each["tuning saves"], each["trials"]) for each in (first, second)] == [
        (5, 2, [1]),
        (0, 0, [1]),
    ]
    assert sorted(path.name for path in tmp_path.glob("*.csv")) == ["similar-0.csv", "vectors-0.csv"]
    assert cs.load(tmp_path / "saved").finished and len(cs.load(tmp_path / "tuned").history) == 1
    assert first["lopsided"] == second["lopsided"] == [[0.5, 0.5], [0, 2], None]
    for run in ("weights", "one batch", "pooled"):
        assert all(torch.equal(tensor, second[run][name]) for name, tensor in first[run].items())
    model, guide, loss, batches, groups = gradient_problem()
    alone = sum(svi_gradients(model, guide, loss, batch, groups)["all"] for batch in batches[:2]) / 2
    assert torch.equal(first["gradients"], second["gradients"])
    assert torch.allclose(first["gradients"], alone, atol=1e-4)

    with pytest.warns(UserWarning, match="unfinished"):
        cs.load(tmp_path / "killed")
    assert exit_codes(resume, (tmp_path, 0), (tmp_path, 1)) == [0, 0]
    weights = weights_of(cs.load(tmp_path / "killed"))
    assert all(torch.equal(tensor, weights[name]) for name, tensor in first["weights"].items())


@pytest.fixture
def two_gpus(monkeypatch):
    """Stands in for torchrun and the GPUs. It gives a function that sets this process's place, and joins."""
    for name, value in {"is_initialized": True, "get_rank": 0, "get_world_size": 2}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)

    def join(place, processes, asked):
        monkeypatch.setenv("LOCAL_RANK", str(place))
        monkeypatch.setenv("LOCAL_WORLD_SIZE", str(processes))
        return Team.join(torch.device("cuda", torch.device(asked).index or 0), asked).device.index

    return join


def test_each_process_takes_its_own_gpu_and_says_when_that_is_not_the_one_named(two_gpus, recwarn):
    assert (two_gpus(1, 2, "cuda"), two_gpus(0, 1, "cuda:1")) == (1, 1)
    assert not recwarn
    with pytest.warns(UserWarning, match="cuda:1.* is not followed.*CUDA_VISIBLE_DEVICES"):
        assert two_gpus(0, 2, "cuda:1") == 0
    with pytest.raises(cs.InputError, match=r"3 processes .* 2 GPUs.*--nproc-per-node 2"):
        two_gpus(0, 3, "cuda")


if __name__ == "__main__":
    worker(Path(sys.argv[1]))
