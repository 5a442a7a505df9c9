"""The system's Chromium, driven by Playwright."""

import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import sync_playwright

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture(scope="session")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Needs chromium on the path.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_OFFLINE)


@pytest.fixture
def new_page(browser):
    """Opens a page with its own cookies and storage. An uncaught error or CSP violation fails the test."""
    faults = []

    def note_violation(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    def open_page(**options):
        context = stack.enter_context(browser.new_context(**options))
        context.on("weberror", lambda error: faults.append(str(error.error)))
        context.on("console", note_violation)
        return context.new_page()

    with ExitStack() as stack:
        yield open_page
    assert faults == []


@pytest.fixture
def page(new_page):
    return new_page()
