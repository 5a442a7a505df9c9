"""The page that a notice links to."""

import re
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from tests.console.links import link_in, waiting
from tests.server.observing import hang_up
from tests.support.clients import chat
from tests.support.providers.provider import calls, turn
from tests.support.servers import eventually
from tests.system.browser.checks import PHONE, assert_accessible


def title(page):
    return expect(page.get_by_role("heading", level=1))


def button(page, name):
    return page.get_by_role("button", name=name)


def opened(page, reply):
    page.goto(link_in(reply.text))
    title(page).to_have_text("Confirm this call?")
    return page


def test_opening_decides_nothing_and_a_tap_confirms(new_page, gateway, provider, api, key):
    reply, page, requests = waiting(gateway, provider, key), new_page(**PHONE), []
    page.on("request", lambda request: requests.append(request))
    opened(page, reply)
    [approval] = gateway.pending(key)
    for shown in (
        "delete_task",
        "destructive",
        '"id": 22',
        approval["reason"],
        re.compile(r"23 h 5\d min left"),
    ):
        expect(page.locator("main")).to_contain_text(shown)
    assert_accessible(page)
    assert api.requests == [] and {each.method for each in requests} == {"GET"}

    provider.will(turn("Gone."))
    button(page, "Confirm").tap()
    title(page).to_have_text("Confirmed")
    assert_accessible(page)
    gateway.run_once(reply.run_id, "completed")
    assert api.saw("DELETE") == ["/tasks/22"]
    carrying = {name for each in requests for name, value in each.all_headers().items() if "wga_" in value}
    assert carrying == {"authorization"} and "wga_" not in gateway.log

    page.reload()
    title(page).to_have_text("Confirmed")
    expect(page.get_by_role("button")).to_have_count(0)


def test_rejecting_by_keyboard_with_a_reason(page, gateway, provider, api, key):
    opened(page, reply := waiting(gateway, provider, key))
    provider.will(turn("Kept."))
    expect(button(page, "Reject")).to_be_enabled()
    page.keyboard.press("Tab")
    page.keyboard.type("Wrong task.\n")  # Enter in the field chooses neither.
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    title(page).to_have_text("Rejected")
    title(page).to_be_focused()
    assert_accessible(page)
    gateway.run_once(reply.run_id, "completed")
    assert "Wrong task." in provider.results()[0] and api.requests == []


def test_a_held_reply_goes_on_with_each_link_and_an_unused_one_expires(page, own_gateway, provider):
    gateway = own_gateway(public_url=(public := "https://gateway.example.com"))
    key, links = gateway.key(tools=["*"]), []
    provider.will(calls("delete_task", {"id": 1}), calls("delete_task", {"id": 2}), turn("Both are gone."))

    def note(reply):
        links[:] = re.findall(rf"{public}(/approval#\w+) ", reply.text)

    with ThreadPoolExecutor() as pool:
        reply = pool.submit(chat, gateway, key, "Delete two.", on_text=note)
        for at in (0, 1):
            page.goto(gateway.url + eventually(lambda at=at: links[at:])[0])
            expect(page.locator("pre")).to_contain_text(f'"id": {at + 1}')
            button(page, "Confirm").click()
        assert reply.result().text.endswith("Both are gone.")

    gateway.config["approvals"] = {"hold": 0, "expires": 3}
    gateway.write_config()
    hang_up(gateway)
    note(reply := waiting(gateway, provider, key))
    provider.will(turn("Too late."))
    page.goto(gateway.url + links[0])
    title(page).to_have_text("Expired")
    assert_accessible(page)
    gateway.run_once(reply.run_id, "completed")


def test_the_page_notices_a_decision_made_elsewhere(page, gateway, provider, key):
    opened(page, reply := waiting(gateway, provider, key))
    provider.will(turn("Kept."))
    gateway.post(f"/v1/approvals/{gateway.pending(key)[0]['id']}", key, approve=False)
    title(page).to_have_text("Rejected")
    gateway.run_once(reply.run_id, "completed")


def test_arguments_hide_nothing(new_page, gateway, provider, key):
    arguments = {
        "<b>name</b>": "<img src=x onerror=alert(1)>",
        "file": "report\u202efdp.exe\u200b\x1b[2K",
        "id": 9007199254740993,
        "padding": "x" * 5000 + "\n" * 500 + " " * 500 + "and the end",
    }
    page = opened(new_page(**PHONE), waiting(gateway, provider, key, "py_write", arguments))
    block = page.locator("pre")
    for shown in (
        "<b>name</b>",
        "<img src=x",
        r"report\u202efdp.exe\u200b\u001b[2K",
        "9007199254740993",
        "[500 spaces]and the end",
    ):
        expect(block).to_contain_text(shown)
    expect(block.locator("img, b")).to_have_count(0)
    expect(page.get_by_text("These arguments are long")).to_be_visible()
    assert block.evaluate("(e) => e.scrollHeight <= e.clientHeight && e.scrollWidth <= e.clientWidth")
    expect(button(page, "Confirm")).not_to_be_in_viewport()
    button(page, "Confirm").scroll_into_view_if_needed()
    expect(page.get_by_text("End of arguments")).to_be_in_viewport()
    assert_accessible(page)


def test_a_choice_that_comes_too_late_says_so(page, gateway, provider, key):
    page.clock.install()  # So that the page's own polling can't find out first.
    opened(page, reply := waiting(gateway, provider, key))
    page.clock.pause_at(page.evaluate("Date.now() / 1000") + 1)
    provider.will(turn("Gone."))
    gateway.post(f"/v1/approvals/{gateway.pending(key)[0]['id']}", key, approve=True)
    button(page, "Reject").click()
    title(page).to_have_text("Confirmed")
    expect(page.get_by_text("Your choice came too late")).to_be_visible()
    gateway.run_once(reply.run_id, "completed")


def test_a_lost_connection_loses_nothing(page, gateway, provider, key):
    reply = waiting(gateway, provider, key)
    page.route("**/approval/call", lambda route: route.abort(), times=1)
    page.goto(link_in(reply.text))
    button(page, "Try again").click()
    page.get_by_role("textbox").fill("Not now.")
    page.context.set_offline(True)
    button(page, "Reject").click()
    expect(page.get_by_role("alert")).to_contain_text("can't be reached")
    page.context.set_offline(False)
    provider.will(turn("Kept."))
    button(page, "Reject").click()
    gateway.run_once(reply.run_id, "completed")
    assert "Not now." in provider.results()[0]


def test_a_damaged_link_says_so_and_one_with_stray_punctuation_works(page, gateway, provider, key):
    link = link_in(waiting(gateway, provider, key).text)
    for damaged in (link.partition("#")[0], link[:-5], link.replace("#", "#é")):
        page.goto("about:blank")
        page.goto(damaged)
        title(page).to_have_text("This link does not work")
    assert_accessible(page)
    page.goto(link.replace("#", "/#") + ").")
    title(page).to_have_text("Confirm this call?")
