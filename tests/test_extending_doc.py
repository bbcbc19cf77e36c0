"""Runs the code of docs/extending.md, and holds the figures of docs/guides-compared.md to the stored result."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import csefe_pyro as cs
from csefe_pyro.cli import main
from experiments.compare_guides import table
from tests.simulate import random_rows, short_trips

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/extending.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


@pytest.fixture
def scripts(tmp_path, monkeypatch):
    """Writes the blocks that start with a file's name into an empty folder, and gives the others."""
    monkeypatch.chdir(tmp_path)
    others = []
    for code in blocks("python"):
        if named := re.match(r"# (\w+\.py)\n", code):
            Path(named[1]).write_text(code)
        else:
            others.append(code)
    return others


def test_the_python_runs_in_order(scripts, monkeypatch):
    trips = short_trips()
    monkeypatch.setattr(cs, "trips", lambda: trips)
    names = {}
    for code in scripts:
        exec(code, names)
    assert names["loaded"].model.callers[0].level.shared == names["stocking"].model.callers[0].level.shared != -2
    assert names["bulk"].model.prior.slope != 0
    assert names["by_hand"].model.answers_open_rows and names["changed"].model.answers_open_rows
    assert names["comparison"].loc[("log_likelihood", "stocking"), "difference_error"] > 0
    assert names["leaning"].guide.part.strength > 0
    assert names["log_likelihood"].shape == names["selected"].shape[:1] == names["values"].batch_shape
    assert names["changed"].model.terms[0].slope.table.any()
    assert names["latent"].record.sites.latents == ("prior.pi",)
    assert not np.allclose(names["with_latents"].vectors(), names["model"].rho.detach())
    assert isinstance(names["copying"].model, cs.Causes)
    for fit in ("sparse", "geometric", "mixed", "copying"):
        assert np.isfinite(names[fit].history["objective"]).all()


def test_the_commands_run(scripts):
    random_rows([2, 3, 5] * 5, items=10).to_frame().to_csv("baskets.csv", index=False)
    lines = [line for block in blocks("sh") for line in block.splitlines() if line.startswith("csefe ")]
    assert len(lines) == 2
    for line in lines:
        result = CliRunner().invoke(main, shlex.split(line)[1:])
        assert result.exit_code == 0, result.output


def test_the_failure_shown_is_the_real_one(scripts):
    Path("bulk.py").write_text(Path("bulk.py").read_text().replace(", batch.mask)", ")"))
    with pytest.raises(AssertionError, match=re.escape(blocks("text")[0].strip())):
        cs.testing.check_prior("bulk.py:BulkPrior")


def test_the_bench_table_names_every_file():
    listed = dict(re.findall(r"^\| `(\w+/\w+\.py):(\w+)`", PAGE, re.MULTILINE))
    assert {ROOT / path for path in listed} == {*ROOT.glob("models/*.py"), *ROOT.glob("guides/*.py")}
    assert all(re.search(rf"^class {name}[(:]", (ROOT / path).read_text(), re.M) for path, name in listed.items())


def test_the_figures_are_the_stored_ones():
    result = json.loads((ROOT / "experiments/results/guides.json").read_text())
    page = (ROOT / "docs/guides-compared.md").read_text(encoding="utf-8")
    assert f"`pi` = {result['model']['pi']:.3f}" in page
    for name, line in table(result).iterrows():
        assert re.search(rf"\| {name} \| {line.kl:.5f} \|.*\| {line.removed:.1%} \| {line.kl_nonzero:.4f} \|", page)
