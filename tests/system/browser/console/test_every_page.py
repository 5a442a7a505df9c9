"""What holds for all pages. A violation of the CSP fails any test, through `new_page`."""

import pytest
from playwright.sync_api import expect

from tests.support.gateway import MASTER_KEY
from tests.support.mcp_server import tool
from tests.system.browser.checks import PHONE, assert_accessible
from tests.system.browser.console.console import PAGES, Console
from tests.system.browser.console.shop import ask, open_shop


@pytest.fixture(scope="module")
def busy(tmp_path_factory, _peers):
    """A gateway with a little of everything, and a run of its."""
    with open_shop(tmp_path_factory.mktemp("busy"), *_peers) as (gateway, crm):
        gateway.get("/admin/mcp")
        crm.definitions[1] = tool("add_note", "Adds the conversation to a customer's file.")
        gateway.key(blocked=True, max_budget=1, spend=1)
        run = ask(gateway, "W" * 200, "Order 7 never came.", "waiting", max_budget=1, duration="1d")
        gateway.post("/admin/audit/verify")
        yield gateway, run["id"]


@pytest.mark.parametrize("window", [{}, PHONE], ids=["wide", "phone"])
def test_full_pages_and_their_dialogs_are_accessible(new_page, busy, window):
    gateway, run_id = busy
    console = Console(new_page(**window), gateway)
    for place in (*PAGES, f"runs/{run_id}"):
        page = console.open(place)
        for summary in page.locator("summary").all():
            summary.click()
        assert_accessible(page)
        if place in ("audit", "keys", "tools"):
            console.rows.first.get_by_role("button").first.click()
            console.settle()
            assert_accessible(page)


def test_no_page_is_wider_than_its_window(page, busy):
    console = Console(page, busy[0])
    for place in (*PAGES, f"runs/{busy[1]}"):
        console.open(place)
        for width in range(320, 1400, 45):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, place


def test_an_empty_console_is_entered_walked_and_left_by_keyboard(page, own_gateway):
    console = Console(page, own_gateway(tools={}))
    page.context.clear_cookies()
    console.open("approvals")
    page.keyboard.type(f"{MASTER_KEY}\n")
    menu = page.get_by_role("navigation", name="Pages").get_by_role("link")
    expect(menu).to_have_count(len(PAGES))
    for link in reversed(menu.all()):
        console.tab_to(link)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name=link.inner_text(), level=1)).to_be_focused()
        console.settle()
        assert_accessible(page)
    console.tab_to(page.get_by_role("button", name="Sign out"))
    page.keyboard.press("Enter")
    expect(page.get_by_label("Master key")).to_be_focused()


def test_after_a_session_ends_signing_in_leads_back_to_the_page(console):
    page = console.open("keys")
    page.context.clear_cookies()
    expect(page.get_by_role("alert")).to_contain_text("Your session has ended")
    page.get_by_label("Master key").fill(MASTER_KEY)
    console.press("Sign in")
    expect(page.get_by_role("heading", level=1)).to_have_text("Keys")


@pytest.mark.parametrize(
    ("place", "words"),
    [
        ("constructor", "There is no such page"),
        ("audit?type=nothing", "`type` must be one of"),
        ("usage?month=x", "Usage"),
    ],
)
def test_a_mistyped_address_gets_an_answer(console, place, words):
    expect(console.open(place).locator("main")).to_contain_text(words)
