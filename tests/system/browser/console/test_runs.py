from playwright.sync_api import expect

from tests.support.clients import assistant, chat, user
from tests.support.fixtures import new_user
from tests.support.providers.provider import call, calls, error, turn
from tests.system.browser.console.console import assert_shown_as_text
from tests.system.browser.console.shop import ODD, ask


def test_a_run_is_followed_with_its_subagent_nested(console, gateway):
    run = ask(gateway, name := new_user(), "Order 7 never came.", "waiting")
    page = console.open("runs?status=waiting")
    console.rows.filter(has_text=name).get_by_role("link").click()
    steps = page.get_by_role("region", name="Timeline").locator("> ol > li")
    expect(steps).to_contain_text(
        ["Order 7 never came.", "find_order", "spawn_subagent", "Waits for an approver"]
    )
    inside = steps.filter(has_text="spawn_subagent").get_by_role("listitem")
    expect(inside).to_contain_text(["Find out where parcel 7 is", "track_parcel", "The carrier lost it"])

    parcel = page.locator("details", has_text="track_parcel")
    console.tab_to(parcel.locator("summary"))
    page.keyboard.press("Enter")
    gateway.post(f"/v1/approvals/{run['waits'][0]['approval_id']}", approve=True, reason="It is lost.")
    expect(steps).to_contain_text(["Approved by the master key: It is lost.", "I've asked for $249"])
    expect(page.get_by_role("button", name="Cancel run")).to_be_hidden()
    expect(parcel.get_by_text('"Rotterdam hub"')).to_be_visible()
    expect(parcel.locator("summary")).to_be_focused()

    left = [
        page.locator("summary", has_text=tool).first.locator("i").last.bounding_box()["x"]
        for tool in ("find_order", "track_parcel", "refund")
    ]
    assert left[0] < left[2] >= left[1] >= left[0]


def test_a_runs_cached_tokens_are_shown(console, gateway, provider):
    usage = {"prompt_tokens": 2000, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 1500}}
    provider.will(turn("Hello.", usage=usage))
    page = console.open(f"runs/{chat(gateway, gateway.key(tools=['*']), 'Hi').run_id}")
    expect(page.get_by_role("region", name="Summary")).to_contain_text("1,500 of 2,000")
    expect(page.get_by_role("region", name="Timeline")).to_contain_text("2,005 tokens, 1,500 cached")


def test_a_waiting_run_is_cancelled(console, gateway):
    run = ask(gateway, new_user(), "Send my invoice.", "waiting")
    page = console.open(f"runs/{run['id']}")
    console.press("Cancel run")
    console.press("Cancel run", console.dialog)
    expect(page.get_by_role("region", name="Summary")).to_contain_text("cancelled")
    assert gateway.run(run["id"])["status"] == "cancelled"


def test_all_that_strangers_wrote_is_text(console, gateway, provider):
    key = gateway.key(tools=["py_read"], user_id=ODD)
    arguments = {"do": "repeat", "text": ODD, "times": 1}
    provider.will(turn(ODD, call("py_read", arguments), call("py_read", "{" + ODD)), turn("Finished."))
    history = [user([{"type": "text", "text": ODD}]), assistant(ODD), user(ODD)]
    page = console.open(f"runs/{chat(gateway, key, history).run_id}")
    for summary in page.locator("summary").all():
        summary.click()
    assert_shown_as_text(page.locator("main"), times=8)
    page.get_by_role("link", name="All runs").click()
    assert_shown_as_text(console.rows.first)


def test_a_failed_or_unknown_run_says_why(console, gateway, key, provider):
    provider.will(calls("list_tasks", {}), error(400, "The prompt is too long."))
    page = console.open(f"runs/{chat(gateway, key, 'Go.').run_id}")
    expect(page.locator(".notice.bad")).to_contain_text("The prompt is too long.")
    expect(console.open("runs/run_0").get_by_role("alert")).to_contain_text("run_0")
