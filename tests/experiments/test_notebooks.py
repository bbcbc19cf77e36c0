import os
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parents[2] / "experiments" / "notebooks"
PICTURES = {"tour": 4, "diagnostics": 6, "swapping": 1}


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """One for all the notebooks, since importing torch and ArviZ is much of their time."""
    manager = AsyncKernelManager(kernel_name="python3")
    environment = os.environ | {"CSEFE_SMALL": "1", "MPLBACKEND": "module://matplotlib_inline.backend_inline"}
    run_sync(manager.start_kernel)(env=environment, cwd=tmp_path_factory.mktemp("notebooks"))
    yield manager
    run_sync(manager.shutdown_kernel)(now=True)


def test_every_notebook_is_run_and_holds_no_outputs():
    assert {path.stem for path in NOTEBOOKS.glob("*.ipynb")} == set(PICTURES)
    for name in PICTURES:
        cells = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4).cells
        assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.parametrize("name", PICTURES)
def test_a_notebook_runs_and_draws_its_plots(kernel, name):
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
    client = NotebookClient(notebook, km=kernel, timeout=600)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
    outputs = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output for output in outputs) == PICTURES[name]
