"""The console, as an operator uses it."""

import unicodedata
from concurrent.futures import ThreadPoolExecutor

import anyio
from playwright.sync_api import expect

import tests.system.browser.checks  # noqa: F401  It sets how long `expect` waits.
from tests.support.gateway import MASTER_KEY
from tests.system.browser.console.shop import SHOWN
from wispgate.store import open_store

PAGES = ["approvals", "runs", "audit", "keys", "usage", "tools", "playground"]


class Console:
    def __init__(self, page, gateway):
        self.page, self.gateway = page, gateway
        self.dialog = page.get_by_role("dialog").last
        self.rows = page.locator("tbody tr")
        assert page.request.post(f"{gateway.url}/console/session", data={"master_key": MASTER_KEY}).ok

    def open(self, place):
        self.page.goto("about:blank")
        self.page.goto(f"{self.gateway.url}/console/#/{place}")
        self.settle()
        return self.page

    def settle(self):
        expect(self.page.locator("h1")).to_be_visible()
        expect(self.page.locator(".loading:visible")).to_have_count(0)

    def press(self, name, within=None):
        (within or self.page).get_by_role("button", name=name, exact=True).click()

    def tab_to(self, target):
        """With the Tab key alone."""
        expect(target).to_be_visible()
        expect(target).to_be_enabled()
        for _ in range(150):
            if target.evaluate("element => element === document.activeElement"):
                return
            self.page.keyboard.press("Tab")
        raise AssertionError(f"Tab never reaches {target}.")


def in_store(directory, work):
    """Awaits `work(store)`, on a thread since Playwright has this one's loop."""

    async def opened():
        store = await open_store("", directory)
        await work(store)
        await store.close()

    with ThreadPoolExecutor() as pool:
        pool.submit(anyio.run, opened).result()


def assert_shown_as_text(place, times=1):
    """That `ODD` is there, spelled out, and that nothing on the whole page is raw."""
    expect(place).to_contain_text(SHOWN, use_inner_text=True)
    text = place.inner_text()
    assert (text.count("<img src=x onerror="), text.count(SHOWN)) == (times, times), text
    assert place.page.locator("main img").count() == 0
    markup = place.page.content().replace("\n", "")
    assert [each for each in markup if unicodedata.category(each) in ("Cc", "Cf")] == []
