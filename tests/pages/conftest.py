"""One Chromium for every test of a page. Each test gets a new profile in it."""

import asyncio
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.detect.conftest import detect  # noqa: F401
from tests.support.browser import PATIENCE_SECONDS
from tests.support.examples import save

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def running_loop(loop):
    """Marks an event loop as the running one, or none.

    Playwright needs its own loop to be marked, and `asyncio.run` refuses to start while any loop is.
    """
    earlier = asyncio._get_running_loop()
    asyncio._set_running_loop(loop)
    try:
        yield
    finally:
        asyncio._set_running_loop(earlier)


@pytest.fixture(scope="session")
def chromium():
    """Yields the browser and Playwright's event loop."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with running_loop(None), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=FLAGS)
        loop = asyncio._get_running_loop()
        with running_loop(None):
            yield browser, loop


@pytest.fixture
def new_profile(chromium):
    """Makes browser contexts. The test fails if a page raises an error, or asks another host for anything."""
    browser, loop = chromium
    contexts, faults = [], []

    def note_message(message):
        # A test may stop its own server, or have it refuse a request.
        if not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def note_request(request):
        if not request.url.startswith(("file:", "http://127.0.0.1:")):
            faults.append(request.url)

    def make(**options):
        context = browser.new_context(**{"viewport": {"width": 1280, "height": 800}, **options})
        context.set_default_timeout(PATIENCE_SECONDS * 1000)
        context.on("weberror", lambda fault: faults.append(fault.error))
        context.on("console", note_message)
        context.on("request", note_request)
        contexts.append(context)
        return context

    with running_loop(loop):
        yield make
        for context in contexts:
            context.close()
    assert faults == []


@pytest.fixture
def profile(new_profile):
    """A laptop's browser, of 1280 by 800 pixels."""
    return new_profile()


@pytest.fixture
def phone(new_profile):
    """A phone's browser, of 390 by 780 pixels, with a touch screen."""
    return new_profile(viewport={"width": 390, "height": 780}, has_touch=True, is_mobile=True)


@pytest.fixture
def sopo(sopo):
    """Runs a command as the usual fixture does, also while a page is open."""

    def run(*words):
        with running_loop(None):
            return sopo(*words)

    return run


@pytest.fixture
def write(detect, tmp_path):  # noqa: F811
    """Checks some rows, and returns the path of their review page."""

    def write(rows, *flags):
        page = tmp_path / "review.html"
        detect(save(tmp_path / "logs.jsonl", rows), "--report", page, *flags)
        return page

    return write
