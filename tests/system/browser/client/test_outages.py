"""A reply outlasts a lost connection and a busy gateway, and nothing happens twice."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.providers.provider import calls, turn


def go_offline(tap, *, after=None):
    """Cuts every request from now on or, with `after`, from the response to the first POST to that path."""

    def cut(exchange):
        exchange.cut()
        return True

    def cut_response(exchange, _):
        if exchange.command == "POST" and after in exchange.path:
            tap.intercept = cut
            return cut(exchange)
        return False

    if after:
        tap.meddle = cut_response
    else:
        tap.intercept = cut


def come_back(tab, tap):
    """Lets many attempts fail first, which takes far longer than 12 s by the page's clock."""
    before = len(tap.requests)
    tab.eventually(lambda: tab.page.clock.run_for(5000) or len(tap.requests) > before + 20)
    assert (tab.seen("outcome"), tab.seen("reconnecting")[-1:]) == (None, [True])
    tap.intercept = tap.meddle = lambda *_: False
    tab.eventually(lambda: tab.page.clock.run_for(2000) or tab.seen("outcome"))
    assert tab.seen("reconnecting")[-1] is False


@pytest.mark.parametrize("after", [None, "/v1/approvals/"], ids=["before it arrives", "once it has arrived"])
def test_a_confirmation_outlasts_a_lost_connection(tab, provider, api, tap, after):
    provider.will(calls("delete_task", {"id": 7}), turn("Deleted."))
    tab.page.clock.install()
    expect(tab.send().dialogs).to_have_count(1)
    go_offline(tap, after=after)
    come_back(tab.click("Yes"), tap)
    reply = tab.value()
    assert (reply["content"], reply["toolCalls"][0]["status"]) == ("Deleted.", "executed")
    assert (api.saw("DELETE"), len(tab.seen("asked"))) == (["/tasks/7"], 1)


def test_a_run_that_began_unseen_is_found(tab, provider, tap):
    provider.will(turn("Once."))
    tab.page.clock.install()
    go_offline(tap, after="/v1/chat/completions")
    come_back(tab.send(), tap)
    assert (tab.value()["content"], len(provider.requests)) == ("Once.", 1)


def test_an_answer_that_arrived_unseen_does_not_answer_the_next_question(tab, provider, tap):
    provider.will(*(calls("ask_user", {"question": each}) for each in ("Which?", "Sure?")), turn("Good."))
    tab.page.clock.install()
    expect(tab.send().dialogs).to_have_count(1)
    go_offline(tap, after="/signals/answer")
    tab.answer("The second.").eventually(lambda: len(provider.requests) == 2)
    tap.intercept = tap.meddle = lambda *_: False
    tab.eventually(lambda: tab.page.clock.run_for(1000) or len(tab.seen("asked")) == 2)
    tab.answer("Quite.").value()
    assert [json.loads(each)["answer"] for each in provider.results()] == ["The second.", "Quite."]


def test_a_stop_without_a_connection_takes_back_a_confirmation_that_has_not_arrived(tab, provider, api, tap):
    provider.will(calls("delete_task", {"id": 7}))
    tab.page.clock.install()
    expect(tab.send().dialogs).to_have_count(1)
    go_offline(tap)
    tab.click("Yes").page.evaluate("void chat.stop()")
    come_back(tab, tap)
    assert (tab.error()["code"], api.requests) == ("run_cancelled", [])


def test_a_busy_gateway_is_asked_again_after_the_time_that_it_names(tab, provider, tap, site):
    refusals = [True]
    headers = {"access-control-allow-origin": site.url, "access-control-expose-headers": "retry-after"}

    def shed(exchange):
        if is_shed := exchange.command == "POST" and refusals and refusals.pop():
            problem = {"error": {"code": "overloaded", "message": "Too busy."}}
            exchange.reply(problem, 503, headers | {"retry-after": "40"})
        return is_shed

    provider.will(turn("Hello."))
    tap.intercept = shed
    tab.page.clock.install()
    tab.page.evaluate("""() => {
        const real = fetch;
        seen.posts = [];
        fetch = (url, init) => (init.method === "POST" && seen.posts.push(Date.now()), real(url, init));
    }""")
    tab.send().eventually(lambda: tab.page.clock.run_for(3000) or tab.seen("outcome"))
    refused, accepted = tab.seen("posts")
    assert (tab.value()["content"], accepted - refused >= 40_000) == ("Hello.", True)

    refusals += [True] * 6
    tab.send().eventually(lambda: tab.page.clock.run_for(60_000) or tab.seen("outcome"))
    assert (tab.error()["status"], refusals, len(provider.requests)) == (503, [], 1)
