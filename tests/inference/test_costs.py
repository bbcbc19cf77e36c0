from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from scipy import sparse
from torch.overrides import TorchFunctionMode

import csefe_pyro as cs
from csefe_pyro.api import fitting
from csefe_pyro.data.support import Support
from csefe_pyro.inference import closing


@pytest.fixture
def eight_gb(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=8e9))


def with_one_long_row(length, items):
    rng = np.random.default_rng(0)
    row = np.append(np.repeat(np.arange(1, 30), 4), np.zeros(length, int))
    item = np.append(rng.integers(40, size=29 * 4), np.arange(length))
    return cs.Dataset.from_sparse(sparse.csr_array((rng.integers(1, 4, len(row)), (row, item)), (30, items)))


class Largest(TorchFunctionMode):
    """Watches for the largest tensor that is made."""

    numbers = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if type(result) is torch.Tensor and result.dtype != torch.uint8:  # Bytes only hold room in the heap.
            self.numbers = max(self.numbers, result.numel())
        return result


def without_pairs(matrix):
    counts = np.bincount(matrix.indices, minlength=matrix.shape[1])
    return Support(matrix.shape[0], counts, counts[:0], counts[:0])


@pytest.mark.parametrize("objective", ["elbo", "importance", "marginal"])
@pytest.mark.parametrize("preset", ["recommended", "paper"])
def test_particles_that_cannot_fit_are_refused_before_anything_is_written(
    themed, eight_gb, tmp_path, preset, objective
):
    with pytest.raises(cs.InputError, match=r"10,000,000 particles would take at least [\d,.]+ GB"):
        cs.fit(themed[0], preset=preset, objective=objective, particles=10**7, out=tmp_path / "run", device="cpu")
    assert not (tmp_path / "run").exists()


def test_weights_that_fit_but_cannot_be_trained_are_refused(themed, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=1e6))
    with pytest.raises(cs.InputError, match=r"Training 72,\d+ weights"):
        cs.fit(themed[0], preset="paper", objective="marginal", dim=1000, device="cpu")


@pytest.mark.parametrize(
    ("options", "slow"),
    [({"preset": "pooled"}, True), ({"preset": "paper", "objective": "marginal"}, False), ({}, False)],
)
def test_a_model_that_is_quadratic_in_a_long_row_says_so(monkeypatch, capsys, options, slow):
    monkeypatch.setattr(fitting, "_train", lambda *_: None)
    monkeypatch.setattr(Support, "count", without_pairs)
    cs.fit(with_one_long_row(5000, 5100), dim=2, epochs=1, **options)
    assert ("the longest row has 5,000 items" in " ".join(capsys.readouterr().err.split())) == slow


def test_under_causes_the_pairs_of_a_long_row_are_never_formed(monkeypatch):
    monkeypatch.setattr(Support, "count", without_pairs)
    data = with_one_long_row(20_000, 21_000).take(range(3))
    with Largest() as seen:
        fit = cs.fit(
            data,
            valid=data,
            dim=2,
            prior=cs.Callers(rank=2),
            epochs=1,
            device="cpu",
            progress=False,
        )
    assert np.isfinite(fit.history["validation"]).all()
    assert 20_000 < seen.numbers <= 16_000_000


def test_sampled_items_learn_what_whole_grids_do(themed, monkeypatch):
    monkeypatch.setattr(closing, "finish", lambda *_, **__: None)
    train, valid, test = themed
    options = {"valid": valid, "dim": 8, "epochs": 6, "device": "cpu", "progress": False}
    untrained = cs.fit(train, **options | {"epochs": 1, "learning_rate": 1e-9})
    whole = cs.fit(train, **options)
    sampled = cs.fit(train, max_zeros=30, **options)
    start, best, found = (fit.evaluate(test)["log_likelihood"] for fit in (untrained, whole, sampled))
    assert found - start > 0.85 * (best - start) > 0
