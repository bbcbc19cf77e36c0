import json
import re

import pytest

import csefe_pyro as cs
from csefe_pyro.cli import main
from experiments import records
from experiments.paper import tables as paper_tables
from experiments.speed import tables as speed_tables

PAGES = [records.ROOT / "README.md", *sorted((records.ROOT / "docs").glob("*.md"))]


def test_the_readmes_scripts_run(tmp_path, monkeypatch, capsys):
    few = cs.trips().take(range(0, 20_000, 40))
    monkeypatch.setattr(cs, "trips", lambda: few, raising=False)
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGES[0].read_text(encoding="utf-8"), re.DOTALL)), {})
    assert len(re.findall(r"log_likelihood +-\d", capsys.readouterr().out)) == 2
    assert cs.load("run").finished


def test_the_reference_names_everything_public():
    page = (records.ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    methods = [name for name in vars(cs.Fit) if not name.startswith("_")]
    assert all(getattr(cs, name) for name in cs.__all__)
    assert [name for name in [*cs.__all__, *methods] if f"`{name}`" not in page] == []
    assert [name for name in main.commands if f"`csefe {name}" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_tables_are_those_of_the_stored_results_and_links_lead_somewhere(page):
    tables, text = {}, page.read_text(encoding="utf-8")
    for name, module in [("paper", paper_tables), ("speed", speed_tables)]:
        tables |= module.render(json.loads((records.RESULTS / f"{name}.json").read_text()))
    assert records.filled(text, tables) == text
    assert "-->\n<!-- end -->" not in text
    assert [link for link in re.findall(r"\]\((?!http)([^)#]+)", text) if not (page.parent / link).exists()] == []
