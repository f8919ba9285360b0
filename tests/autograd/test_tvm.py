import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import ROOT, environment


@pytest.mark.full
def test_the_notebooks_forward_compiled_by_tvm_matches_torch_with_the_stock_backward(tmp_path):
    """`make test-full` installs the `tvm` extra. Without it, the notebook says so and this fails."""
    notebook = nbformat.read(ROOT / "notebooks" / "03_your_own_backward.ipynb", as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute(
        env=environment()
    )
    printed = "".join(output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", []))
    assert "TVM compiled 2 forwards" in printed
