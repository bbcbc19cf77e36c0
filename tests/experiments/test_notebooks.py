import os
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parents[2] / "experiments" / "notebooks"
PICTURES = {"tour": 4, "diagnostics": 5, "swapping": 1}


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """One for all the notebooks, since importing torch and ArviZ is much of their time."""
    manager = AsyncKernelManager(kernel_name="python3")
    environment = os.environ | {"CSEFE_SMALL": "1", "MPLBACKEND": "module://matplotlib_inline.backend_inline"}
    run_sync(manager.start_kernel)(env=environment, cwd=tmp_path_factory.mktemp("notebooks"))
    yield manager
    run_sync(manager.shutdown_kernel)(now=True)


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
def test_a_notebook_runs_and_draws_its_plots(kernel, name):
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
    client = NotebookClient(notebook, km=kernel, timeout=600)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
    assert pictures(notebook) == PICTURES[name]
