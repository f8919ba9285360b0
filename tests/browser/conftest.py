import pytest

from tests.browser.driver import chromium, new_page
from tests.browser.explorer import ExplorerOnPage


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def opened(browser, tmp_path):
    page, errors = new_page(browser, offline=True)
    requests = []
    page.on("request", lambda request: requests.append(request.url))

    def open_page(story, *arguments, **options):
        page.goto(story.save(tmp_path / "the page.html", *arguments, **options).as_uri())
        return ExplorerOnPage(page)

    yield open_page
    page.close()
    assert errors == []
    assert all(url.startswith("file:") for url in requests)
