"""Debian's Chromium, and checks that apply to every page."""

import shutil
from contextlib import closing, contextmanager

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.support.requirements import skip_or_fail

VIEWPORTS = {
    "wall": {"width": 1920, "height": 1080},
    "tablet_landscape": {"width": 1024, "height": 768},
    "tablet_portrait": {"width": 768, "height": 1024},
    "phone": {"width": 375, "height": 740},
}
_CHROMIUM_OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def launch_browser():
    """Use it for one test module at most: `asyncio.run` fails in this thread while Playwright's event loop exists."""
    if (chromium := shutil.which("chromium")) is None:
        skip_or_fail("the browser tests need Debian's chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_CHROMIUM_OFFLINE_FLAGS)


@contextmanager
def open_page(browser, base_url, token=None, **context_options):
    """Yield a page in a new context, signed in with `token`. A script error or a request to another origin fails."""
    with closing(browser.new_context(base_url=base_url, **context_options)) as context:
        page, errors, request_urls = context.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        page.on("request", lambda request: request_urls.append(request.url))
        if token:
            context.request.get("/login", params={"token": token}, max_redirects=0)
        yield page
        assert errors == [] and all(url.startswith(base_url) for url in request_urls)


def find_serious_violations(page):
    """Return the rule and the selector of each axe-core violation whose impact is serious or critical."""
    return [
        (violation["id"], node["target"])
        for violation in Axe().run(page).response["violations"]
        for node in violation["nodes"]
        if node["impact"] in ("serious", "critical")
    ]
