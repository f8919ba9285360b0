"""An explorer on a page, as a user handles it."""

import re

from playwright.sync_api import expect

import conv_explorer as ce
from tests.browser.driver import PATIENCE

expect.set_options(timeout=PATIENCE * 1000 / 5)


def example(**settings):
    return ce.explore(backend="reference", **settings).story


class ExplorerOnPage:
    """`area` is a locator that holds one explorer, with its controls if it has any."""

    def __init__(self, area):
        self.area, self.root = area, area.locator(".conv-explorer")
        self.root.wait_for()

    def cell(self, tensor, index):
        return self.root.locator(f'[data-tensor="{tensor}"][data-index="{",".join(map(str, index))}"]').first

    def open(self, **tabs):
        """Open tabs, such as `result="output"` and `view="stamp"`. A narrow explorer has menus for them."""
        for kind, name in tabs.items():
            tab = self.root.locator(f'[data-{kind}-tab="{name}"]')
            if tab.is_visible():
                tab.click()
            else:
                self.root.locator(f".ce-{kind}s select").select_option(name)
            expect(self.root).to_have_attribute(f"data-{kind}", name)

    def go_to(self, result, lead):
        """Open a plane of a result, through the fields above its grid."""
        self.open(result=result)
        panel = self.root.locator(f'[data-panel="{result}"]')
        shape = map(int, re.findall(r"\d+", panel.locator("figcaption small").text_content()))
        wanted = [index for index, size in zip(lead, shape, strict=False) if size > 1]
        for number, index in enumerate(wanted):
            panel.locator("input").nth(number).fill(str(index))
            panel.locator("input").nth(number).press("Enter")

    def control(self, setting):
        """It opens the fold if that holds the setting."""
        if not self.root.locator(f".ce-set-{setting}").is_visible():
            self.root.get_by_title("All settings").click()
        return self.root.locator(f".ce-set-{setting}")

    def choose(self, setting, value):
        self.control(setting).locator("select").select_option(value)

    def enter(self, setting, value, axis=0):
        field = self.control(setting).locator("input").nth(axis)
        field.fill(str(value))
        field.press("Tab")

    def shows(self, title):
        expect(self.root.locator(".ce-title")).to_have_text(title)

    def numbers(self):
        """The numbers to compare, by their source, as they are written."""
        expect(self.root.locator('[data-source="terms"]')).not_to_have_text("…")
        sources = self.root.locator("[data-source]")
        pairs = sources.evaluate_all("nodes => nodes.map(node => [node.dataset.source, node.textContent])")
        return {source: float(text) for source, text in pairs}

    def verdict(self):
        return self.root.locator("[data-verdict]").get_attribute("data-verdict")

    def marked(self, kind):
        """The cells of the tensors that are "lit", "wrong", "dead" and so on."""
        cells = self.root.locator(f"[data-index].ce-{kind}")
        pairs = cells.evaluate_all("nodes => nodes.map(node => [node.dataset.tensor, node.dataset.index])")
        return {(tensor, tuple(map(int, index.split(",")))) for tensor, index in pairs}

    def text(self, part):
        return self.root.locator(f".ce-{part}").first.text_content()
