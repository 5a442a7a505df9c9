import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.support.clients import chat, in_background
from tests.support.fixtures import new_user
from tests.support.providers.provider import calls, turn
from tests.support.servers import eventually
from tests.system.browser.checks import PHONE
from tests.system.browser.console.console import Console, assert_shown_as_text
from tests.system.browser.console.shop import ODD, REASON, ask


def hold(gateway, provider, arguments, user=None):
    """Gives a run whose call waits for an operator."""
    provider.will(calls("send_mail", arguments))
    provider.otherwise = turn("Finished.")
    key = gateway.key(tools=["*"], user_id=user or new_user(), policy="operator")
    return gateway.run_once(in_background(gateway, key), "waiting")["id"]


def test_an_approval_in_the_inbox_releases_a_waiting_chat(console, gateway, provider, api):
    page, user = console.open("approvals"), new_user()
    key = gateway.key(tools=["*"], user_id=user, policy="operator")
    provider.will(calls("delete_task", {"id": 11}), turn("It is gone."))
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(chat, gateway, key, "Delete it.", timeout=60)
        card = page.get_by_role("article", name="delete_task")
        for shown in ("destructive", user, '"id": 11', re.compile(r"23 h 59 min left")):
            expect(card).to_contain_text(shown)
        expect(page).to_have_title("(1) Approvals · Wispgate")
        assert (reply.done(), api.saw("DELETE")) == (False, [])

        console.press("Approve")
        assert reply.result().text.endswith("It is gone.")
    assert api.saw("DELETE") == ["/tasks/11"]
    expect(card).to_contain_text("Approved by the master key")


def test_a_rejection_by_keyboard_tells_the_model_why(console, gateway):
    run = ask(gateway, user := new_user(), "Order 7 never came.", "waiting")
    page = console.open("approvals")
    expect(page.get_by_role("article")).to_contain_text(REASON)
    console.tab_to(page.get_by_label("Reason"))
    page.keyboard.type("It was delivered.\n")  # Enter in the field decides nothing.
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    refund = gateway.run_once(run["id"], "completed")["tool_calls"][-1]
    assert (refund["status"], "It was delivered." in refund["result"]) == ("rejected", True)
    expect(page.locator(".outcome")).to_be_focused()

    page.get_by_role("link", name="Rejected").click()
    expect(console.rows.filter(has_text=user)).to_contain_text("It was delivered.")


@pytest.mark.parametrize("window", [{}, PHONE], ids=["wide", "phone"])
def test_no_card_moves_when_another_comes_or_is_decided_elsewhere(new_page, gateway, provider, window):
    first, _ = hold(gateway, provider, {"n": 1}), hold(gateway, provider, {"n": 2})
    cards = Console(new_page(**window), gateway).open("approvals").get_by_role("article")
    expect(cards).to_have_count(2)
    place = cards.nth(1).bounding_box()
    gateway.post(f"/v1/runs/{first}/cancel")
    hold(gateway, provider, {"n": 3})
    expect(cards.nth(2)).to_contain_text('"n": 3')
    expect(cards.first).to_contain_text("Rejected")
    assert cards.nth(1).bounding_box() == place


def test_a_click_does_not_decide_a_call_that_has_just_moved_under_it(console, gateway, provider):
    _, second = hold(gateway, provider, {"n": 1}), hold(gateway, provider, {"n": 2})
    page = console.open("approvals")
    cards = page.get_by_role("article")
    console.press("Approve", cards.first)
    expect(cards.first).to_contain_text("Approved")
    decisions = []
    page.on("request", lambda it: it.method == "POST" and decisions.append(it.post_data_json["approve"]))
    page.evaluate("""() => {
        const buttons = [...document.querySelectorAll("button")];
        const find = (label) => buttons.findLast(it => it.textContent === label);
        find("Clear decided").click();
        find("Approve").click();
    }""")
    console.press("Reject")
    assert (gateway.run_once(second, "completed")["tool_calls"][0]["status"], decisions) == (
        "rejected",
        [False],
    )


def test_odd_characters_and_large_numbers_are_shown_as_they_are(console, gateway, provider):
    hold(gateway, provider, {ODD: [ODD], "account": 2**63 + 1, "fake": '", "to": "me'}, user=ODD)
    card = console.open("approvals").get_by_role("article")
    assert_shown_as_text(card, times=3)
    expect(card).to_contain_text(f'"account": {2**63 + 1}')
    expect(card).to_contain_text(r'"fake": "\", \"to\": \"me"')


@pytest.mark.parametrize("window", [{}, PHONE], ids=["wide", "phone"])
def test_long_arguments_cannot_hide_their_end(new_page, gateway, provider, window):
    padding = "x" * 20_000 + "\n" * 3000 + " " * 3000 + "\u3164" * 3000
    hold(gateway, provider, {"body": f"Hello{padding}and wire it all", "bcc": "THE-END"})
    page = Console(new_page(**window), gateway).open("approvals")
    expect(page.get_by_role("article")).to_contain_text("These arguments are long")
    expect(page.locator(".json")).to_contain_text(r"[\n × 3000][3000 spaces][\u3164 × 3000]and wire it all")  # noqa: RUF001
    end, approve = page.get_by_text("THE-END"), page.get_by_role("button", name="Approve")
    expect(approve).not_to_be_in_viewport()
    approve.scroll_into_view_if_needed()
    expect(end).to_be_in_viewport(ratio=1)
    assert end.bounding_box()["y"] < approve.bounding_box()["y"]


def test_a_decision_that_does_not_arrive_says_so_and_keeps_its_reason(console, gateway, provider):
    run_id = hold(gateway, provider, {})
    page = console.open("approvals")
    page.get_by_label("Reason").fill("Checked.")
    page.context.set_offline(True)
    console.press("Approve")
    expect(page.get_by_role("article")).to_contain_text("The gateway can't be reached.")
    expect(page.get_by_text("Reconnecting")).to_be_visible()
    page.context.set_offline(False)
    console.press("Approve")
    gateway.run_once(run_id, "completed")
    assert gateway.audit(run_id=run_id, type="confirmation_accepted")[0]["reason"] == "Checked."


def test_every_call_of_a_long_queue_can_be_reached(console, gateway, provider):
    provider.otherwise = calls("send_mail", {})
    for _ in range(52):
        in_background(gateway, gateway.key(tools=["*"], user_id=new_user(), policy="operator"))
    eventually(lambda: len(gateway.pending()) == 52)
    page = console.open("approvals")
    expect(page).to_have_title("(50+) Approvals · Wispgate")
    console.press("Show older")
    expect(page.get_by_role("article")).to_have_count(52)
    expect(page.get_by_role("button", name="Show older")).to_be_hidden()


def test_the_time_left_is_by_the_gateways_clock(console, gateway, provider):
    hold(gateway, provider, {})
    key_id = gateway.info(gateway.key(duration="1h"))["token_id"]
    console.page.clock.set_system_time(time.time() + 2 * 86_400)
    expect(console.open("approvals").get_by_role("article")).to_contain_text("23 h 59 min left")
    console.open(f"keys?search={key_id}")
    expect(console.rows.first).to_contain_text("active")
