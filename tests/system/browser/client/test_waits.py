"""Confirmations, questions and the page's own tools; an operator's approval, in time and late."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.mcp_server import FORM
from tests.support.providers.provider import call, calls, error, turn


def test_a_confirmed_call_runs_once_with_the_arguments_that_were_shown(tab, provider, api):
    provider.will(calls("delete_task", {"id": 7}), turn("Deleted."))
    expect(tab.send().dialogs).to_have_count(1)
    [asked] = tab.seen("asked")
    assert (asked["tool"], asked["arguments"], asked["tier"]) == ("delete_task", {"id": 7}, "destructive")
    assert api.requests == []

    reply = tab.click("Yes").value()
    assert (reply["content"], reply["toolCalls"][0]["status"]) == ("Deleted.", "executed")
    assert (api.saw("DELETE"), tab.seen("waits")) == (["/tasks/7"], [["confirm"], []])


def test_a_rejected_call_does_not_run_and_the_model_is_told(tab, provider, api):
    provider.will(calls("delete_task", {"id": 7}), turn("Left alone."))
    reply = tab.send().click("No").value()
    assert (reply["content"], reply["toolCalls"][0]["status"], api.requests) == (
        "Left alone.",
        "rejected",
        [],
    )
    assert "rejected" in provider.results()[0]


def test_only_true_approves(tab, provider, api):
    provider.will(calls("delete_task", {"id": 7}), turn("Left alone."))
    tab.page.evaluate("() => { options.onConfirm = () => 'cancel'; }")
    assert (tab.send().value()["toolCalls"][0]["status"], api.requests) == ("rejected", [])


def test_confirmations_come_one_at_a_time(new_tab, provider):
    tab = new_tab(policy="wary")
    provider.will(turn("", *(call("my_file", {"name": name}) for name in "ab")), turn("One of two."))
    expect(tab.send().dialogs).to_have_count(1)
    assert (tab.seen("waits"), len(tab.seen("asked"))) == ([["confirm", "confirm"]], 1)
    tab.click("No").until("seen.asked.length == 2")
    assert [each["status"] for each in tab.click("Yes").value()["toolCalls"]] == ["rejected", "executed"]
    assert [each["arguments"]["name"] for each in tab.seen("asked")] == ["a", "b"]


def test_a_double_click_answers_one_dialog(tab, provider):
    provider.will(turn("", call("wipe"), call("wipe")), turn("Once."))
    tab.send().page.get_by_role("button", name="Yes").dblclick()
    tab.until("seen.asked.length == 2")
    assert tab.times_run("wipe") == 1
    assert [each["status"] for each in tab.click("No").value()["toolCalls"]] == ["executed", "rejected"]


def test_a_dialog_closes_when_its_call_is_decided_elsewhere(tab, provider, api):
    provider.will(calls("delete_task", {"id": 7}), turn("Deleted."))
    expect(tab.send().dialogs).to_have_count(1)
    tab.operator_decides(approve=True)
    assert (tab.value()["content"], api.saw("DELETE")) == ("Deleted.", ["/tasks/7"])
    expect(tab.dialogs).to_have_count(0)


@pytest.mark.parametrize("is_late", [False, True], ids=["in time", "late"])
def test_a_dialog_that_throws_fails_the_reply_and_decides_nothing(new_tab, provider, is_late):
    tab = new_tab(policy="wary", holdMs=0)
    provider.will(*[calls("wait_for_signal", {"name": "go"})] * is_late, calls("list_tasks"))
    if is_late:
        assert tab.send().click("Yes").value()["status"] == "waiting"
    tab.page.evaluate("() => { options.onConfirm = () => { throw new Error('No dialog.'); }; }")
    if is_late:
        tab.gateway.post(f"/v1/runs/{tab.run_id}/signals/go").raise_for_status()
    failure = tab.until("seen.late[0]")["error"] if is_late else tab.send().error()
    assert (failure["message"], len(tab.gateway.pending(run_id=tab.run_id))) == ("No dialog.", 1)


def test_an_operators_approval_releases_a_waiting_chat(new_tab, provider, api):
    tab = new_tab(policy="operator")
    provider.will(calls("delete_task", {"id": 7}), turn("Deleted."))
    assert tab.send().until("seen.waits[0]") == ["approve"]
    assert (tab.seen("outcome"), api.requests) == (None, [])
    tab.operator_decides(approve=True)
    assert (tab.value()["content"], api.saw("DELETE")) == ("Deleted.", ["/tasks/7"])
    assert tab.seen("asked") == tab.seen("late") == []


def test_a_reply_that_finishes_late_is_told_and_the_chat_goes_on_meanwhile(new_tab, provider, tap):
    tab = new_tab(policy="operator", holdMs=0)
    provider.will(calls("delete_task", {"id": 7}), turn("Hello."), turn("Deleted."), turn("Yes."))
    waiting = tab.send("Delete it.").value()
    assert (waiting["status"], waiting["waits"][0]["tool"]) == ("waiting", "delete_task")
    assert tab.send("Hello?").value()["content"] == "Hello."
    tab.eventually(lambda: not tap.streams)  # A wait holds none of the browser's connections.

    tab.operator_decides(waiting["runId"], approve=True)
    late = tab.until("seen.late[0]")
    assert (late["id"], late["status"], late["content"]) == (waiting["id"], "completed", "Deleted.")
    tab.send("Is it gone?").value()
    assert json.loads(provider.results()[0]) == {"done": "DELETE /tasks/7"}


def test_a_late_failure_is_told_too(new_tab, provider):
    tab = new_tab(policy="operator", holdMs=0)
    provider.will(calls("delete_task", {"id": 7}), error(400, "Too long."))
    tab.send().value()
    tab.operator_decides(approve=False)
    late = tab.until("seen.late[0]")
    assert late["status"] == "failed" and "Too long." in late["error"]["message"]


@pytest.mark.parametrize("lost", ["gateway", "back end"])
def test_a_long_wait_outlasts_a_lost_network(new_tab, provider, tap, lost):
    tab = new_tab(policy="operator", holdMs=0)
    provider.will(calls("delete_task", {"id": 7}), turn("Deleted."))
    tab.page.clock.install()
    tab.send().value()
    tab.page.evaluate("() => { window.real = mint; seen.tries = 0; }")
    if lost == "gateway":
        before, tap.intercept = len(tap.requests), lambda exchange: exchange.cut() or True
        tab.eventually(lambda: tab.page.clock.run_for(4000) or len(tap.requests) > before + 20)
    else:
        tab.page.evaluate("() => { mint = () => (seen.tries++, Promise.reject(new TypeError('Offline.'))); }")
        tab.eventually(lambda: tab.page.clock.fast_forward("15:00") or tab.seen("tries") > 1)
    tap.intercept = lambda _: False
    tab.page.evaluate("() => { mint = real; }")
    tab.operator_decides(approve=True)
    [late] = tab.eventually(lambda: tab.page.clock.run_for(1000) or tab.seen("late"))
    assert late["content"] == "Deleted."


def test_stopping_a_waiting_run_closes_its_dialog(tab, provider, api):
    provider.will(calls("delete_task", {"id": 7}))
    expect(tab.send().dialogs).to_have_count(1)
    tab.page.evaluate("chat.stop()")
    assert (tab.error()["code"], api.requests) == ("run_cancelled", [])
    expect(tab.dialogs).to_have_count(0)


def test_the_agents_questions_are_each_answered(tab, provider):
    questions = [calls("ask_user", {"question": each}) for each in ("Which?", "Sure?")]
    provider.will(*questions, turn("Good."))
    tab.send().answer("The second.").answer("Quite.")
    assert tab.value()["content"] == "Good."
    assert [each["question"] for each in tab.seen("asked")] == ["Which?", "Sure?"]
    assert [json.loads(each)["answer"] for each in provider.results()] == ["The second.", "Quite."]


def test_a_servers_form_is_asked_again_until_the_answer_fits(tab, provider):
    provider.will(calls("hotel__book"), turn("Booked."))
    tab.send().answer({"nights": "many"}).answer({"city": "Oslo", "nights": 3}).value()
    assert [(each["server"], each["schema"]) for each in tab.seen("asked")] == [("hotel", FORM)] * 2
    assert json.loads(provider.results()[0])["content"] == {"city": "Oslo", "nights": 3}


def test_the_pages_tools_run_in_the_page_beside_the_servers(tab, provider):
    together = call("remember", {"value": "é"}), call("list_tasks"), call("fail"), call("remember", "[1]")
    provider.will(turn("First.", *together), calls("remember", {"value": 2}), turn("Kept."))
    reply = tab.send().value()
    kept, listed, failed, invalid, again = map(json.loads, provider.results())
    assert (kept, listed[0]["id"], again) == ({"kept": "é"}, 11, {"kept": 2})
    assert failed == {"error": "The clipboard is locked."} and "not a JSON object" in invalid["error"]
    statuses = [each["status"] for each in reply["toolCalls"]]
    assert statuses == ["executed", "executed", "errored", "invalid", "executed"]
    assert (reply["content"], tab.times_run("remember")) == ("First.\n\nKept.", 2)


@pytest.mark.parametrize(("choice", "times", "result"), [("Yes", 1, "null"), ("No", 0, "rejected")])
def test_a_risky_tool_of_the_page_is_confirmed_first(tab, provider, choice, times, result):
    provider.will(calls("wipe"), turn("Done."))
    expect(tab.send().dialogs).to_have_count(1)
    assert (tab.seen("asked")[0]["tier"], tab.times_run("wipe")) == ("destructive", 0)
    tab.click(choice).value()
    assert tab.times_run("wipe") == times and result in provider.results()[0]


def test_a_risky_tool_with_nobody_to_ask_is_refused_at_once(tab):
    tab.page.evaluate("track((async () => client.chat({...options, onConfirm: undefined}))())")
    assert tab.error()["message"] == "The tool wipe needs `onConfirm`."


def test_the_pages_tools_still_run_after_a_long_wait(new_tab, provider):
    tab = new_tab(policy="operator", holdMs=0)
    provider.will(calls("delete_task", {"id": 7}), calls("remember", {"value": 7}), turn("Noted."))
    tab.send().value()
    tab.operator_decides(approve=True)
    assert (tab.until("seen.late[0]")["content"], tab.times_run("remember")) == ("Noted.", 1)


def test_a_large_number_in_a_call_keeps_its_digits(tab, provider, api):
    provider.will(calls("delete_task", {"id": 2**63 + 1}), turn("Deleted."))
    [made] = tab.send().click("Yes").value()["toolCalls"]
    assert tab.seen("asked")[0]["arguments"] == made["arguments"] == {"id": "9223372036854775809"}
    assert api.saw("DELETE") == ["/tasks/9223372036854775809"]


def test_an_open_dialog_outlasts_a_lost_network(tab, provider, api, tap):
    provider.will(calls("delete_task", {"id": 7}), turn("Deleted."))
    tab.page.clock.install()
    expect(tab.send().dialogs).to_have_count(1)
    before, tap.intercept = len(tap.requests), lambda exchange: exchange.cut() or True
    tab.eventually(lambda: tab.page.clock.run_for(4000) or len(tap.requests) > before + 20)
    tap.intercept = lambda _: False
    tab.click("Yes").eventually(lambda: tab.page.clock.run_for(1000) or tab.seen("outcome"))
    assert (tab.value()["content"], api.saw("DELETE")) == ("Deleted.", ["/tasks/7"])
