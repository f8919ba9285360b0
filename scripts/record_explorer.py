"""Record the explorer in real JupyterLab as a GIF: `python -m scripts.record_explorer docs/explorer.gif`."""

import io
import os
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw
from playwright.sync_api import Locator

from . import jupyterlab_driver as jupyterlab

HEIGHT = 580  # down to the end of the inspector, where that is lowest
ARROW = [(0, 0), (0, 17), (4, 13), (7, 20), (10, 19), (7, 12), (12, 12)]


class Film:
    """Frames of an explorer, with the pointer drawn in, since a screenshot has none."""

    def __init__(self, root: Locator) -> None:
        self.root = root
        self.frames: list[Image.Image] = []
        self.durations: list[int] = []

    def visit(self, selector: str, milliseconds: int = 650, then_shows: str | None = None) -> None:
        """Point at something. With `then_shows`, click on it and wait for that."""
        target, page = self.root.locator(selector).first, self.root.page
        box, origin = target.bounding_box(), self.root.bounding_box()
        assert box and origin
        x, y = box["x"] + 0.65 * box["width"], box["y"] + 0.65 * box["height"]
        page.mouse.move(x, y)
        if then_shows:
            page.mouse.click(x, y)
            page.locator(then_shows).wait_for()
        frame = Image.open(io.BytesIO(page.screenshot(clip={**origin, "height": HEIGHT}))).convert("RGB")
        inspector = self.root.locator(".ce-inspector").bounding_box()
        assert inspector
        frame.paste("white", (0, round(inspector["y"] + inspector["height"] - origin["y"]), *frame.size))
        corners = [(x - origin["x"] + right, y - origin["y"] + down) for right, down in ARROW]
        ImageDraw.Draw(frame).polygon(corners, "black", "white")
        self.frames.append(frame.quantize(dither=Image.Dither.NONE))
        self.durations.append(milliseconds)

    def cells(self, tensor: str, *positions: str) -> None:
        for position in positions:
            self.visit(f'[data-tensor="{tensor}"][data-index="0,0,{position}"]')


def tour(film: Film) -> None:
    film.cells("grad_weight", "0,0", "0,1", "0,2", "1,2", "1,1")
    film.visit('[title="More stride"]', 900, '.ce-title:text("stride=2")')
    film.cells("grad_weight", "0,0", "0,1", "1,1")
    film.visit('[data-result-tab="grad_input"]', 500, '[data-result="grad_input"]')
    film.visit('[data-view-tab="stamp"]', 900, '[data-view="stamp"]')
    film.cells("grad_output", "0,1", "1,0", "1,1")
    film.visit('[data-view-tab="matrix"]', 900, '[data-view="matrix"]')
    film.cells("grad_input", "2,1", "2,2")
    film.visit('[data-view-tab="terms"]', 300, '[data-view="terms"]')
    film.visit('[data-result-tab="grad_weight"]', 300, '[data-result="grad_weight"]')
    film.visit('[title="Less stride"]', 300, '.ce-title:text-is("conv2d")')
    film.visit('.ce-set-rank :text("1-D")', 900, '[data-op="conv1d"]')
    film.cells("grad_weight", "0", "1", "2")
    film.visit('.ce-set-rank :text("3-D")', 900, '[data-op="conv3d"]')
    film.cells("grad_weight", "0,0,0", "0,1,1", "1,1,1")


def record(path: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        jupyterlab.write_notebook(Path(folder, "tour.ipynb"), "import conv_explorer as ce\nce.explore()")
        with (
            jupyterlab.serve(folder, sys.executable, os.environ) as url,
            jupyterlab.headless(jupyterlab.find_chromium()) as browser,
        ):
            notebook = jupyterlab.Notebook(browser, url, "tour.ipynb", 1180, 1100)
            notebook.run_all()
            film = Film(notebook.page.locator(".conv-explorer"))
            tour(film)
    film.frames[0].save(path, save_all=True, append_images=film.frames[1:], duration=film.durations, loop=0)


if __name__ == "__main__":
    record(sys.argv[1])
