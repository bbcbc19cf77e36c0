import gzip
import sys
from dataclasses import replace

import pytest

import csefe_pyro as cs
from experiments.speed import measures, tables
from experiments.speed.checkouts import checkout
from experiments.speed.studies import Studies

ABOUT = {"hardware": "a test", "versions": dict.fromkeys(["csefe_pyro", "python", "torch", "pyro-ppl"], "0"), "load": 0}
# A library whose every epoch takes a second for each thread.
OTHER_LIBRARY = """
import types, pandas, torch
Dataset = types.SimpleNamespace(from_baskets=list, from_sparse=lambda matrix: range(matrix.shape[0]))
def fit(data, **options):
    return types.SimpleNamespace(history=pandas.DataFrame({"cpu_seconds": [torch.get_num_threads()], "seconds": 1}))
"""


def cells(study, found, against=None):
    table = tables.render({f"{study} cpu": found | ABOUT | {"against": against}})[f"{study} cpu"]
    return [line.strip("| ").split(" | ") for line in table.splitlines()[2:] if line.startswith("|")]


def studies(tmp_path, ours, theirs=None, quick=True):
    rows = measures.simulated(30, 20, 4)
    return Studies(ours, theirs, {"few": (rows, rows, rows)}, "few", {}, "cpu", tmp_path, quick)


def test_two_checkouts_take_turns_and_their_best_rounds_are_compared(tmp_path):
    turns = []

    def side(name, rates):
        def measure(what, *_):
            turns.append(name)
            return {"rows_per_second": 10 if what == "reference" else next(rates, 1), "memory": 1}

        return measure

    found = studies(tmp_path, side("a", iter([150, 200])), side("b", iter([100, 80])), quick=False).paper()
    assert "".join(turns).startswith("a" + "abab")
    assert cells("paper", found, "old")[1] == ["ELBO, binning guide", "200", "20.0", "1.00", "100", "2.00"]
    assert cells("paper", found)[1] == ["ELBO, binning guide", "200", "20.0", "1.00"]


def test_the_studies_measure_the_real_library(tmp_path, monkeypatch):
    monkeypatch.setattr(measures, "_warmed_up", lambda train, _: cs.Dataset.from_sparse(train))
    monkeypatch.setattr("experiments.speed.answers.from_a_shell", lambda *_: {"shell_over_torch_seconds": 0})
    real = studies(tmp_path, lambda name, *args, **_: getattr(measures, name)(*args))
    assert cells("default", real.default())[0][:2] == ["few", "1"]
    assert all(float(line[1].replace(",", "")) > 0 for line in cells("paper", real.paper()))
    sizes = [line[:3] for line in cells("scale", real.scale())]
    assert sizes == [["20", "30", "3"], ["200", "30", "3"], ["20", "300", "3"], ["20", "30", "30"]]


def test_the_study_of_histories_fits_rows_with_their_owners_and_times(tmp_path, monkeypatch):
    for part, rows in [("train", range(12)), ("valid", range(12, 16))]:
        lines = [f"{row},{(row + n) % 5},1,c{row % 3},2020-01-{row + 1:02}" for row in rows for n in range(3)]
        with gzip.open(tmp_path / f"seasons-{part}.csv.gz", "wt") as file:
            file.write("\n".join(["row,item,value,customer,time", *lines]))
    fits, fit = [], cs.fit
    monkeypatch.setattr(measures, "_warm_up", lambda _: None)
    monkeypatch.setattr(cs, "fit", lambda *args, **options: fits.append(fit(*args, **options)) or fits[-1])
    ours, theirs = (lambda name, *args: getattr(measures, name)(*args) | {"seconds": 3}), lambda *_: {"seconds": 12}
    (line,) = cells("histories", replace(studies(tmp_path, ours, theirs), seasons=tmp_path).histories(), "old")
    assert line[:2] + line[3:] == ["seasons", "1", "3.0", "12.0", "0.25"]
    assert "history" in [term.name for term in fits[0].model.terms]


def test_the_large_study_scores_both_sides_by_the_published_protocol(tmp_path):
    pytest.importorskip("implicit")
    (tmp_path / "gowalla").mkdir()
    (tmp_path / "gowalla" / "train.txt").write_text(
        "".join(f"{row} {row % 21} {(row + 1) % 21}\n" for row in range(21))
    )
    (tmp_path / "gowalla" / "test.txt").write_text("0 5\n1 99\n")
    real = replace(studies(tmp_path, lambda name, *args: getattr(measures, name)(*args)), published=tmp_path)
    assert [line[1] for line in cells("large", real.large())] == ["0.500", "0.500"]


@pytest.mark.skipif(sys.platform != "linux", reason="forks a process")
def test_another_checkout_is_the_one_that_is_timed(tmp_path):
    for folder in ("distributions", "guide"):
        (tmp_path / "csefe_pyro" / folder).mkdir(parents=True)
        (tmp_path / "csefe_pyro" / folder / "kernels.py").touch()
    (tmp_path / "csefe_pyro" / "__init__.py").write_text(OTHER_LIBRARY)
    with checkout(tmp_path) as measure:
        arguments = "epoch", measures.simulated(30, 20, 4), {"device": "cpu"}, 1
        assert [measure(*arguments, threads=threads)["rows_per_second"] for threads in (1, 2)] == [30, 15]
        with pytest.raises(RuntimeError, match="unknown failed"):
            measure("unknown")
