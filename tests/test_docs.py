import ast
import doctest
import inspect
import json
import lzma
import re
import textwrap
from functools import partial

import pyro
import pytest
import torch

import csefe_pyro as cs
from csefe_pyro.cli import main
from docs import build_api
from experiments import harris, records, refresh, text, uncertainty, whole_rows
from experiments.causes import tables as causes_tables
from experiments.explanations import tables as explanations_tables
from experiments.paper import tables as paper_tables
from experiments.prices import tables as prices_tables
from experiments.published import benchmarks
from experiments.speed import tables as speed_tables

PAGES = [records.ROOT / "README.md", *sorted((records.ROOT / "docs").glob("*.md"))]


def test_the_readmes_scripts_run(tmp_path, monkeypatch, capsys):
    few = cs.trips().take(range(0, 20_000, 40))
    monkeypatch.setattr(cs, "trips", lambda: few, raising=False)
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGES[0].read_text(encoding="utf-8"), re.DOTALL)), {})
    assert len(re.findall(r"log_likelihood +-\d", capsys.readouterr().out)) == 2
    assert cs.load("run").finished


def test_the_guide_to_sequences_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with lzma.open("wikipedia.txt.xz", "wt") as file:
        file.write("she played the violin in the orchestra\nthe capital of peru\n" * 10)
    monkeypatch.setattr(cs, "fit", partial(cs.fit, epochs=1, dim=4))
    page = (records.ROOT / "docs" / "sequences.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert {"similarity", "offset", "effect", "mean"} <= set(capsys.readouterr().out.split())
    assert (tmp_path / "leaning.png").exists() and (tmp_path / "vectors.txt").exists()


def test_the_model_page_shows_the_code_that_runs():
    page = (records.ROOT / "docs" / "model.md").read_text(encoding="utf-8")
    (shown,) = (ast.parse(code).body for code in re.findall(r"```python\n(def .*?)```", page, re.DOTALL))
    assert [function.name for function in shown] == ["log_scale", "rate", "forward"]
    for function in shown:
        real = ast.parse(textwrap.dedent(inspect.getsource(getattr(cs.Causes, function.name)))).body[0]
        assert list(map(ast.dump, function.body)) == list(map(ast.dump, real.body[1:]))


def test_the_reference_names_everything_public():
    page = (records.ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    methods = [name for name in vars(cs.Fit) if not name.startswith("_")]
    assert all(getattr(cs, name) for name in cs.__all__)
    assert [name for name in [*cs.__all__, *methods] if f"`{name}`" not in page] == []
    assert [name for name in main.commands if f"`csefe {name}" not in page] == []


def test_the_api_page_is_that_of_the_docstrings():
    assert (records.ROOT / "docs" / "api.md").read_text(encoding="utf-8") == build_api.page()


@pytest.mark.parametrize("name", [name for name, thing in build_api.public() if ">>>" in (thing.__doc__ or "")])
def test_each_docstrings_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"cs": cs, "pyro": pyro, "torch": torch, "Subsets": cs.Subsets}
    example = doctest.DocTestParser().get_doctest(dict(build_api.public())[name].__doc__, names, name, None, 0)
    failed, tried = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example)
    assert tried and not failed


@pytest.fixture(scope="module")
def tables():
    stored = {path.stem: json.loads(path.read_text()) for path in records.RESULTS.glob("*.json")}
    return {
        **causes_tables.render(stored["causes"], stored["peers"]),
        **explanations_tables.render(stored["explanations"]),
        **harris.table(stored["harris"]),
        **paper_tables.render(stored["paper"]),
        **prices_tables.render(stored["prices"]),
        **refresh.render(stored["refresh"]["fits"]),
        **speed_tables.render(stored["speed"]),
        **text.tables(stored["text"]),
        **uncertainty.tables(stored["uncertainty"]),
        **whole_rows.tables(stored["whole_rows"]),
        "published": benchmarks.table(stored["published"]),
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_tables_are_those_of_the_stored_results_and_links_lead_somewhere(page, tables):
    words = page.read_text(encoding="utf-8")
    assert records.filled(words, tables) == words
    assert "-->\n<!-- end -->" not in words
    assert [link for link in re.findall(r"\]\((?!http)([^)#]+)", words) if not (page.parent / link).exists()] == []
