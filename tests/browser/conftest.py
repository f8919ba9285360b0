import pytest

from tests.browser.driver import chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser
