"""Tokens and their renewal, plain requests, and the stubs of `serverTools`."""

from playwright.sync_api import expect

from tests.support.providers.provider import turn
from tests.system.browser.client.tab import Pauses


def wait_until_refused(tab, token):
    tab.eventually(lambda: tab.gateway.get("/v1/models", token).status_code == 401)


def test_requests_share_a_token_until_it_is_about_to_expire(tab, tap):
    tab.page.clock.install()
    three = "Promise.all([1, 2, 3].map(() => client.request('/v1/models')))"
    for minutes, tokens in [(0, 1), (13, 1), (1.5, 2)]:
        tab.page.clock.fast_forward(int(minutes * 60_000))
        tab.page.evaluate(three)
        assert len(tab.tokens) == tokens
    assert len(tap.sent("GET", "/v1/models")) == 9  # None was refused and sent again.


def test_a_refused_token_is_replaced_and_the_request_sent_again(new_tab, provider):
    tab = new_tab(ttl="1s")
    tab.page.evaluate("() => { const real = mint; mint = async () => (await real()).token; }")
    tab.page.evaluate("client.request('/v1/models').catch(() => {})")
    stale, tab.ttl = tab.tokens[-1]["token"], "15m"
    wait_until_refused(tab, stale)
    provider.will(turn("Hello."))
    assert (tab.send().value()["content"], len(provider.requests)) == ("Hello.", 1)
    assert tab.tokens[-1]["token"] != stale


def test_a_reply_outlasts_the_token_that_began_it(new_tab, provider):
    tab = new_tab(ttl="3s")
    provider.will((paused := Pauses("One", " two", " three.")).answer)
    expect(tab.send().text).to_have_text("One")
    stale, tab.ttl = tab.tokens[-1]["token"], "15m"
    wait_until_refused(tab, stale)
    paused.go_on()
    expect(tab.text).to_have_text("One two")
    paused.go_on()
    assert tab.value()["content"] == "One two three."
    assert tab.seen("texts") == ["One", "One two", "One two three."] and tab.tokens[-1]["token"] != stale


def test_a_token_that_is_always_refused_is_asked_for_twice(tab):
    tab.page.evaluate("() => { seen.asks = 0; mint = () => `wgt-${++seen.asks}`; }")
    failure = tab.send().error()
    assert (failure["status"], tab.seen("asks")) == (401, 2)


def test_the_back_ends_failure_reaches_the_page_and_is_not_kept(tab, provider):
    provider.will(turn("Hello."))
    tab.page.evaluate("() => { window.real = mint; mint = () => Promise.reject(new Error('Signed out.')); }")
    assert tab.send().error()["message"] == "Signed out."
    tab.page.evaluate("() => { mint = () => ({error: 'No.'}); }")
    assert "`token` function" in tab.send().error()["message"]
    tab.page.evaluate("() => { mint = real; }")
    assert tab.send().value()["content"] == "Hello."


def test_headers_can_stand_in_for_a_token(tab, tap):
    request = "wispgate.createClient({headers: () => ({'x-api-key': key})}).request('/v1/models')"
    assert "chat" in [each["id"] for each in tab.page.evaluate(f"key => {request}", tab.key)["data"]]
    [sent] = tap.sent("GET", "/v1/models")
    assert "authorization" not in sent.headers


def test_the_base_url_may_be_any_of_the_usual_three(tab):
    count = "async baseUrl => (await wispgate.serverTools({baseUrl, token: mint})).length"
    ends = ("", "/", "/v1", "/v1/", "/v1/chat/completions")
    assert {tab.page.evaluate(count, tab.gateway.url + end) for end in ends} == {
        len(tab.gateway.get("/v1/tools", tab.tokens[0]["token"]).json()["data"])
    }


def test_a_refusal_to_mint_reaches_the_page_with_its_cause(tab):
    tab.key = tab.gateway.key()
    tab.page.evaluate("track(client.request('/v1/models'))")
    assert (tab.error()["code"], "`can_mint`" in tab.error()["message"]) == ("minting_not_granted", True)


def test_a_wrong_address_is_an_error_that_says_so(tab, site):
    tab.page.evaluate("track(client.request('@localhost/'))")
    assert (tab.error()["kind"], tab.tokens) == ("TypeError", [])
    for path, code in [("/page.html", "bad_response"), ("/v1/tools", "http_error")]:
        tab.page.evaluate(f"track(wispgate.createClient({{baseUrl: '{site.url}'}}).request('{path}'))")
        assert tab.error()["code"] == code


def test_stubs_always_ask_and_an_agent_has_its_own(tab):
    stubs = "async model => (await wispgate.serverTools({token: mint, model})).map(s => [s.name, s.riskTier])"
    tiers = dict(tab.page.evaluate(stubs))
    assert [tiers[each] for each in ("list_tasks", "add_task", "delete_task")] == [
        "write",
        "write",
        "destructive",
    ]
    assert tab.page.evaluate(stubs, "lister") == [["list_tasks", "write"]]
