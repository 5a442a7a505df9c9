"""The pop-up, against oidc-provider and an MCP server that it protects. And the search for secrets."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.support.fixtures import PROVIDER_KEY
from tests.support.providers.provider import calls, turn
from tests.system.browser.client.network import Tap


def ask_for_consent(tap, headers=None):
    """The authorization server has no page of its own, so this is it."""
    form = b"<form><input name=account value=ada><button>Allow</button><button name=deny>Deny</button></form>"

    def show(exchange):
        if is_asking := "/interaction/" in exchange.path and "?" not in exchange.path:
            exchange.reply(form, headers={"content-type": "text/html"} | (headers or {}))
        return is_asking

    tap.intercept = show


def open_popup(tab, button="Sign in to notes"):
    with tab.page.expect_popup() as opened:
        tab.click(button)
    expect(opened.value.get_by_role("button", name="Allow")).to_be_visible()
    return opened.value


def choose(popup, name):
    # Not with a real click, which fails if the pop-up closes before Playwright has heard back.
    popup.get_by_role("button", name=name).evaluate("button => { setTimeout(() => button.click()); }")


def test_a_run_waits_for_the_pop_up_and_then_uses_the_grant(tab, provider, tap, authority):
    ask_for_consent(tap)
    provider.will(calls("notes__connect"), calls("notes__quote", {"how": "plain"}), turn("Read."))
    tokens = len(authority.issued("access_token"))
    popup = open_popup(tab.send(), "Connect")
    choose(popup, "Allow")
    assert tab.value("connected")["connected"] is True
    reply = tab.value()
    # The server quotes its token here, in a result and in its progress. The `tap` fixture looks for it.
    assert reply["toolCalls"][1]["result"].startswith("You sent") and reply["content"] == "Read."
    assert len(authority.issued("access_token")) == tokens + 1 and tap.sent("GET", "/oauth/callback")
    tab.eventually(popup.is_closed)
    expect(tab.dialogs).to_have_count(0)


def test_a_refusal_is_shown_in_the_pop_up_and_closing_it_is_an_error(tab, tap):
    ask_for_consent(tap)
    popup = open_popup(tab)
    choose(popup, "Deny")
    expect(popup.get_by_role("heading")).to_have_text("Nothing was connected")
    popup.close()
    assert tab.error("connected")["code"] == "popup_closed"
    assert tab.page.evaluate("client.request('/v1/connections')")["data"][0]["connected"] is False


def test_the_code_can_be_pasted_if_the_pop_up_is_cut_off(tab, tap):
    ask_for_consent(tap, {"cross-origin-opener-policy": "same-origin"})
    popup = open_popup(tab)
    assert tab.error("connected")["code"] == "popup_closed"
    choose(popup, "Allow")
    code = popup.locator("code").inner_text()
    assert tab.page.evaluate("code => client.connect('notes', {code})", code)["connected"] is True


def test_a_code_from_another_window_is_not_taken(tab, tap):
    ask_for_consent(tap)
    popup = open_popup(tab)
    tab.page.evaluate("postMessage({type: 'wispgate:connection', name: 'notes', code: 'wgc_mine'})")
    popup.evaluate("opener.postMessage({type: 'wispgate:connection', name: 'notes', code: 'wgc_its'}, '*')")
    choose(popup, "Allow")
    assert tab.value("connected")["connected"] is True
    assert len(tap.sent("POST", "/v1/connections/confirm")) == 1


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("open = () => null; track(client.connect('notes'))", "popup_blocked"),
        ("track(client.connect('nothing'))", "connection_not_found"),
    ],
)
def test_a_sign_in_that_cannot_start_says_why_and_leaves_no_window(tab, script, code):
    tab.page.evaluate(script)
    assert tab.error()["code"] == code
    tab.eventually(lambda: len(tab.page.context.pages) == 1)


def test_the_search_for_secrets_finds_them_in_requests_and_in_responses(new_tab, leaks, provider, authority):
    with closing(Tap()) as tap:
        tab = new_tab(through=tap)
        ask_for_consent(tap)
        choose(open_popup(tab), "Allow")
        tab.value("connected")
        assert leaks(tap) == []
        token = authority.issued("access_token")[-1]
        provider.will(turn(token), turn("Noted."))
        tab.send().value()
        assert leaks(tap) == [token]
        tab.send(PROVIDER_KEY).value()
        assert leaks(tap) == [PROVIDER_KEY, token]
