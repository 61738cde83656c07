import os
import shutil

import pytest

from tests.dashboard.archive import Archive


@pytest.fixture
def archive(workspace):
    return Archive(workspace)


@pytest.fixture(scope="module")
def browser():
    """The system's Chromium, as playwright's own cannot be fetched everywhere."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium: apt-get install chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser
        browser.close()


@pytest.fixture
def page(browser, archive):
    """Fails its test on a console error, a dialog, or a request for anything but the site's own files."""
    context = browser.new_context(viewport={"width": 1400, "height": 900}, offline=True)
    errors = []
    page = context.new_page()
    own = (f"{archive.out.as_uri()}/", "data:")
    page.set_default_timeout(120_000)
    page.on("console", lambda message: message.type in ("error", "warning") and errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith(own) or errors.append(request.url))
    page.on("requestfailed", lambda request: errors.append(f"{request.url}: {request.failure}"))
    yield page
    context.close()
    assert errors == []
