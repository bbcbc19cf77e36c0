import ast
import inspect
import re
import textwrap

import pytest

import csefe_pyro as cs
from docs.examples import FOLDER, PAGES
from experiments import compare_guides, features, harris, records, refresh, text, uncertainty, whole_rows
from experiments.causes import tables as causes_tables
from experiments.explanations import tables as explanations_tables
from experiments.paper import tables as paper_tables
from experiments.prices import tables as prices_tables
from experiments.published import benchmarks
from experiments.speed import tables as speed_tables


def words(name):
    return (FOLDER / name).read_text(encoding="utf-8")


def test_the_model_page_shows_the_code_that_runs():
    (shown,) = (ast.parse(code).body for code in re.findall(r"```python\n(def .*?)```", words("model.md"), re.DOTALL))
    assert [function.name for function in shown] == ["log_scale", "rate", "forward"]
    for function in shown:
        real = ast.parse(textwrap.dedent(inspect.getsource(getattr(cs.Causes, function.name)))).body[0]
        assert list(map(ast.dump, function.body)) == list(map(ast.dump, real.body[1:]))


def test_the_reference_has_every_public_name():
    inner = [f"{module}.{name}" for module in ("plots", "testing") for name in getattr(cs, module).__all__]
    assert sorted(re.findall(r"\.\. auto\w+:: (?:csefe_pyro::)?(\S+)", words("api.md"))) == sorted(
        [*cs.__all__, *inner]
    )


def test_the_table_of_examples_names_every_file():
    root, listed = records.ROOT, dict(re.findall(r"^\| `(\w+/\w+\.py):(\w+)`", words("parts.md"), re.MULTILINE))
    assert {root / path for path in listed} == {*root.glob("models/*.py"), *root.glob("guides/*.py")}
    assert all(re.search(rf"^class {name}[(:]", (root / path).read_text(), re.M) for path, name in listed.items())


@pytest.fixture(scope="module")
def tables():
    stored = records.stored()
    return {
        **benchmarks.tables(stored["published"]),
        **causes_tables.render(stored["causes"], stored["peers"]),
        **compare_guides.tables(stored),
        **explanations_tables.render(stored["explanations"]),
        **features.tables(stored["features"]),
        **harris.table(stored["harris"]),
        **paper_tables.render(stored["paper"]),
        **prices_tables.render(stored["prices"]),
        **refresh.render(stored["refresh"]["fits"]),
        **speed_tables.render(stored["speed"]),
        **text.tables(stored["text"]),
        **uncertainty.tables(stored["uncertainty"]),
        **whole_rows.tables(stored["whole_rows"]),
    }


def test_each_table_stands_once_in_the_manual(tables):
    marked = re.findall(r"<!-- (?!end)([\w -]+) -->", "".join(map(words, FOLDER.glob("*.md"))))
    assert sorted(marked) == sorted(tables)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_tables_are_those_of_the_stored_results_and_links_lead_somewhere(page, tables):
    assert records.filled(words(page), tables) == words(page)
    links = re.findall(r"\]\((?!http)([^)#]+)", words(page))
    assert [link for link in links if not (page.parent / link).exists()] == []
