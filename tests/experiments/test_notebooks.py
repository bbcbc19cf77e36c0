import ast
import io
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import pytest

import csefe_pyro as cs
from tests.shortcuts import rough_posterior
from tests.simulate import short_trips

NOTEBOOKS = Path(__file__).parents[2] / "experiments" / "notebooks"
PICTURES = {"tour": 4, "diagnostics": 5, "swapping": 2}


def run_cell(source, names):
    """Runs a cell and shows its last value and its figures, as Jupyter would. Gives the number of figures."""
    cell = ast.parse(source)
    last = cell.body.pop() if isinstance(cell.body[-1], ast.Expr) else None
    exec(compile(cell, "<cell>", "exec"), names)
    if last is not None:
        value = eval(compile(ast.Expression(last.value), "<cell>", "eval"), names)
        repr(value)
        if hasattr(value, "_repr_html_"):
            value._repr_html_()
    figures = [plt.figure(number) for number in plt.get_fignums()]
    plt.close("all")
    for figure in figures:
        figure.savefig(io.BytesIO(), format="png", dpi=30)
    return len(figures)


def pictures(notebook):
    outputs = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    return sum("image/png" in output for output in outputs)


def test_every_notebook_is_run_and_stored_with_its_plots():
    assert {path.stem for path in NOTEBOOKS.glob("*.ipynb")} == set(PICTURES)
    for name in PICTURES:
        notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4)
        code = [cell for cell in notebook.cells if cell.cell_type == "code"]
        assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
        assert not any(output.get("name") == "stderr" for cell in code for output in cell.outputs)
        assert pictures(notebook) == PICTURES[name]


@pytest.mark.parametrize("name", PICTURES)
@rough_posterior()
def test_a_notebook_runs_and_draws_its_plots(name, tmp_path, monkeypatch):
    trips = short_trips()
    monkeypatch.setattr(cs, "trips", lambda: trips)
    monkeypatch.setattr("csefe_pyro.analysis.checks.posterior.DRAWS", 50)
    monkeypatch.setenv("CSEFE_SMALL", "1")
    monkeypatch.chdir(tmp_path)
    plt.close("all")
    cells, names = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4).cells, {"__name__": "__main__"}
    assert sum(run_cell(cell.source, names) for cell in cells if cell.cell_type == "code") == PICTURES[name]
