import json

import pytest
import torch

from tests.browser.driver import Notebook, lab_server
from tests.browser.explorer import ExplorerOnPage

pytestmark = pytest.mark.browser


def test_after_a_change_of_stride_the_three_numbers_on_the_page_are_torchs(browser, tmp_path):
    with lab_server(tmp_path) as url:
        notebook = Notebook(browser, url, "01_gradients.ipynb")
        notebook.run_all()
        explorer = ExplorerOnPage(notebook.outputs().first)
        explorer.enter("stride", 2)
        explorer.shows("conv2d, stride=2")

        code = "print([explorer.story.value(name).tolist() for name in ('input', 'weight', 'grad_output')])"
        x, w, g = (torch.tensor(values, requires_grad=True) for values in json.loads(notebook.run(code)))
        torch.nn.functional.conv2d(x, w, stride=2).backward(g)
        for result, gradient in (("grad_weight", w.grad), ("grad_input", x.grad)):
            explorer.open(result=result)
            for cell in ((0, 0, 1, 2), (0, 0, 2, 0)):
                explorer.cell(result, cell).hover()
                expected = gradient[cell].item()
                assert explorer.numbers() == {"terms": expected, "kernel": expected, "autograd": expected}
                assert explorer.verdict() == "match"
        assert "Jupyter news" not in notebook.page.locator("body").text_content()
        notebook.page.locator(".noUi-handle").first.press("ArrowRight")
        ExplorerOnPage(notebook.outputs().nth(1)).shows("conv1d, stride=2")
        assert notebook.errors == []
