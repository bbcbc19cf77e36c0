import json
import re

import pytest
from click.testing import CliRunner

import csefe_pyro as cs
from csefe_pyro.cli import main
from tests.simulate import themed_baskets


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("diagnosing")
    themed_baskets(30, themes=3, size=4).to_frame().to_csv(folder / "rows.csv", index=False)
    cs.fit(cs.read(folder / "rows.csv"), dim=4, epochs=1, device="cpu", progress=False, out=folder / "run")
    return folder / "run", folder / "rows.csv"


def csefe(*words):
    return CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)


def as_shown(text):
    return re.sub(r"`(\w+)=`", lambda found: f"--{found[1].replace('_', '-')}", text)


def test_diagnose_prints_what_python_gives(paths):
    expected = cs.load(paths[0]).diagnose(cs.read(paths[1]), targets=20, draws=60, seed=3)
    words = ["diagnose", *paths, "--targets", 20, "--draws", 60, "--seed", 3]
    assert csefe(*words).stdout == as_shown(f"{expected}\n")
    found = json.loads(csefe(*words, "--json").stdout)
    assert (found["targets"], found["gap"]) == (20, expected.summary.gap)
    assert found["warnings"]["not_converged"] == as_shown(expected.warnings["not_converged"])
    assert found["calibration"][0] == {"band": "all", **expected.calibration.loc["all"]}


def test_report_writes_a_page_and_replaces_one_only_when_told(paths, tmp_path):
    page = tmp_path / "page.html"
    page.write_text("mine")
    words = ["report", *paths, "--out", page, "--targets", 20]
    refused = csefe(*words)
    assert (refused.exit_code, page.read_text()) == (1, "mine")
    assert "--overwrite" in refused.stderr
    assert json.loads(csefe(*words, "--overwrite", "--json").stdout)["out"] == str(page)
    assert "One epoch cannot show" in page.read_text()
