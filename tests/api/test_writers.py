"""Writers that meet lose no work, and what they write stays as private as it was and reads back the same."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import csefe_pyro as cs
from csefe_pyro.storage import locks, runs, tables
from tests.data.helpers import cells, refusal
from tests.forks import exit_codes
from tests.simulate import scrambled

DATA = cs.Dataset.from_baskets([["-18C peas", "=jam", "'t rye"], ["+size", "@tea", "oat"], ["oat", "=jam"]] * 8)
QUICK = {"preset": "pooled", "dim": 2, "epochs": 1, "progress": False}


def untrained(dim):
    return cs.Fit(scrambled(cs.CSEFE(list("abc"), dim)))


def test_a_folder_that_a_fit_is_filling_is_refused_to_others(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "_PATIENCE", 0.01)
    messages = []

    def meanwhile(_):
        with ThreadPoolExecutor(1) as other:
            messages.append(other.submit(refusal, untrained(3).save, tmp_path, overwrite=True).result())
            for train in (cs.fit, cs.tune):
                messages.append(other.submit(refusal, train, DATA, out=tmp_path, overwrite=True, **QUICK).result())

    first = cs.fit(DATA, out=tmp_path, callbacks=[meanwhile], **QUICK)
    assert len(messages) == 3 and all("Another fit is writing" in message for message in messages)
    assert cs.load(tmp_path).vectors().equals(first.vectors())


def test_of_two_fits_that_start_together_one_is_kept_and_one_is_told(tmp_path):
    with ThreadPoolExecutor(2) as pool:
        tries = [pool.submit(cs.fit, DATA, out=tmp_path / "run", seed=seed, **QUICK) for seed in (0, 1)]
    (kept,) = (each.result() for each in tries if each.exception() is None)
    assert any(isinstance(each.exception(), cs.InputError) for each in tries)
    assert cs.load(tmp_path / "run").vectors().equals(kept.vectors())


def save_often(folder, dim):
    fit = untrained(dim)
    for _ in range(40):
        fit.save(folder, overwrite=True)
        runs.read(folder, {}, ("rows",))


def test_saves_from_two_processes_always_leave_a_whole_run(tmp_path):
    assert exit_codes(save_often, (tmp_path, 2), (tmp_path, 3)) == [0, 0]
    assert cs.load(tmp_path).options["dim"] in (2, 3) and len(list(tmp_path.iterdir())) == 2


def test_a_table_does_not_replace_one_that_was_written_meanwhile(tmp_path):
    def pieces():
        tables.write_table(tmp_path / "a.csv", [pd.DataFrame({"first": [1]})], overwrite=False)
        yield pd.DataFrame({"second": [2]})

    assert "already exists" in refusal(tables.write_table, tmp_path / "a.csv", pieces(), overwrite=False)
    assert [pd.read_csv(path).to_dict("list") for path in tmp_path.iterdir()] == [{"first": [1]}]


@pytest.mark.skipif(os.name != "posix", reason="Windows has no such modes")
def test_private_files_stay_private_when_they_are_replaced(tmp_path):
    def write(fit):
        fit.export(tmp_path / "a.npz", overwrite=True)
        fit.similar(out=tmp_path / "a.csv", overwrite=True)

    write(old := untrained(3))
    old.save(tmp_path)
    for path in tmp_path.iterdir():
        path.chmod(0o600)
    write(cs.fit(DATA, out=tmp_path, overwrite=True, **QUICK))
    assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*.*")] == [0o600] * 6


@pytest.mark.filterwarnings("ignore:The rows were still changing")
def test_simulated_rows_read_back_as_the_same_items(tmp_path):
    rows = cs.fit(DATA, dim=2, epochs=1, progress=False).simulate(40, sweeps=2, out=tmp_path / "a.csv")
    assert cells(cs.read(tmp_path / "a.csv")) == {(str(row), item): 1 for row, item in cells(rows)}
    assert {item[0] for item in pd.read_csv(tmp_path / "a.csv")["item"]} == {"\t", "o"}
