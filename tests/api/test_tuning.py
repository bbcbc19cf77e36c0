import pandas as pd
import pytest
from click.testing import CliRunner

import csefe_pyro as cs
from csefe_pyro.cli import main
from tests.simulate import themed_baskets

FIXED = {
    "preset": "pooled",
    "objective": "marginal",
    "dim": 4,
    "beta": 5.0,
    "pooling": 0.5,
    "context_values": "presence",
    "zero_weight": 1.0,
}


def test_the_search_leaves_a_bad_penalty_and_saves_the_best(tmp_path):
    train, valid, _ = themed_baskets(100, themes=8, size=5).split(valid=0.3, test=0)
    best, table = cs.tune(train, valid=valid, out=tmp_path, measure="log_likelihood", epochs=8, **FIXED)
    assert table.penalty.is_unique and len(table) > 2
    assert table.dim.eq(4).all()
    assert best.options["penalty"] == table.penalty[table.log_likelihood.idxmax()] < table.penalty.iloc[0]
    assert cs.load(tmp_path).vectors().equals(best.vectors())
    assert pd.read_csv(tmp_path / "tuning.csv").penalty.tolist() == table.penalty.tolist()
    with pytest.raises(cs.InputError, match="`overwrite=True`"):
        cs.tune(train, out=tmp_path)


def test_a_spent_budget_still_gives_a_run(tmp_path):
    themed_baskets(100).to_frame().to_csv(tmp_path / "data.csv", index=False)
    words = ["tune", str(tmp_path / "data.csv"), "--out", str(tmp_path / "run"), "--seconds", "1e-6"]
    assert "Trial 1 was the best" in CliRunner().invoke(main, words, catch_exceptions=False).stdout
    assert pd.read_csv(tmp_path / "run" / "tuning.csv")[["epochs", "cut_short"]].to_numpy().tolist() == [[1, True]]
    assert len(cs.load(tmp_path / "run").history) == 1


def test_tuning_learns_from_the_rows_that_it_held_out_at_the_presets_zero_weight():
    data = themed_baskets(100, themes=4, size=5)
    best, _ = cs.tune(data, measure="log_likelihood", seconds=1e-6, dim=2, progress=False)
    assert best.record.rows == len(data) and best.options["zero_weight"] == 1
