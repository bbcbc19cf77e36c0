import ast
import io

import matplotlib.pyplot as plt
import nbformat
import pyro.infer
import pytest

from docs.examples import FOLDER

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


@pytest.mark.parametrize("path", sorted(FOLDER.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_draws_its_plots_and_stores_no_output_that_could_go_stale(path, stand_ins, monkeypatch):
    chain, few = pyro.infer.MCMC, {"num_samples": 5, "warmup_steps": 2}
    monkeypatch.setattr(pyro.infer, "MCMC", lambda kernel, **options: chain(kernel, **options | few))
    plt.close("all")
    cells, names = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"], {"__name__": "__main__"}
    assert not any(cell.outputs for cell in cells)
    assert sum(run_cell(cell.source, names) for cell in cells) == PICTURES[path.stem]
