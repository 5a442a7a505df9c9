"""Signing in to the console, with a real browser's rules for cookies."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.console.links import waiting
from tests.console.operators import ADA
from tests.support.gateway import MASTER_KEY
from tests.support.providers.provider import turn
from tests.support.servers import Server
from tests.system.browser.checks import assert_accessible

SESSION = "fetch('session').then((answer) => answer.json())"


class Neighbour(Server):
    """On the gateway's own site, so that the browser sends the cookie with its requests."""

    def answer(self, exchange):
        exchange.reply(b"<!doctype html><title>Neighbour</title>", headers={"content-type": "text/html"})


def sign_in_as(page, url, account):
    page.goto(f"{url}/console")
    page.get_by_role("link", name="Sign in with single sign-on").click()
    page.get_by_label("Account").fill(account or "")
    page.get_by_role("button", name="Continue" if account else "Cancel").click()


def test_an_operator_signs_in_from_any_of_the_gateways_addresses_and_out(page, gateway, public_url):
    sign_in_as(page, gateway.url, ADA)
    expect(page.get_by_text(ADA)).to_be_visible()
    assert page.url.startswith(f"{public_url}/console/") and page.evaluate("document.cookie") == ""
    assert len(page.context.cookies(public_url)) == 1
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Master key")).to_be_visible()
    assert page.context.cookies(public_url) == []


def test_the_console_tells_an_operator_from_a_user_of_the_same_name(page, gateway, provider, public_url):
    name, provider.otherwise = f"operator:{ADA}", turn("Kept.")
    impostor = gateway.key(can_approve=True, user_id=name)
    sign_in_as(page, public_url, ADA)
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    keys = [gateway.key(tools=["*"], policy="operator") for _ in range(2)]
    runs = [waiting(gateway, provider, each).run_id for each in keys]
    first, second = (gateway.pending(run_id=each)[0]["id"] for each in runs)
    gateway.post(f"/v1/approvals/{first}", impostor, approve=False).raise_for_status()
    page.locator(f"[aria-labelledby={second}]").get_by_role("button", name="Reject").click()
    for each in runs:
        gateway.run_once(each, "completed")
    page.goto(f"{public_url}/console/#/approvals?status=rejected")
    for shown in (name, f"user {name}"):
        expect(page.get_by_role("cell", name=shown, exact=True)).to_have_count(1)


@pytest.mark.parametrize(
    ("account", "words"), [("eve@example.com", "not on this gateway's list"), (None, "did not finish")]
)
def test_someone_who_is_refused_is_told(page, public_url, account, words):
    sign_in_as(page, public_url, account)
    expect(page.get_by_text(words)).to_be_visible()
    assert page.evaluate(SESSION)["operator"] is None
    assert_accessible(page)


def test_a_page_on_the_same_site_can_neither_use_the_session_nor_frame_the_console(
    browser, gateway, public_url
):
    # Not `new_page`, which takes the refused frame for a fault of ours.
    with browser.new_context() as context, closing(Neighbour()) as neighbour:
        page = context.new_page()
        page.goto(f"{public_url}/console/")
        page.get_by_label("Master key").fill(MASTER_KEY)
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        export = f"{public_url}/admin/audit/export?csrf={page.evaluate(SESSION)['csrf']}"
        assert page.evaluate("(url) => fetch(url).then((answer) => answer.status)", export) == 200

        page.goto(neighbour.url.replace("127.0.0.1", "localhost"))
        with page.expect_event("console", lambda message: "frame-ancestors" in message.text):
            page.set_content(f'<iframe src="{public_url}/console/"></iframe><a href="{export}">Export</a>')
        with page.expect_response(export) as followed:
            page.get_by_role("link").click()
        assert followed.value.status == 401 and "wispgate-" in followed.value.request.header_value("cookie")
