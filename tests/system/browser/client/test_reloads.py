"""A page that is reloaded picks its run up again, and nothing happens twice."""

from playwright.sync_api import expect

from tests.support.providers.provider import call, calls, turn
from tests.system.browser.client.tab import Pauses


def test_a_reload_in_mid_reply_goes_on_with_the_same_run(tab, provider):
    provider.will(calls("list_tasks"), (paused := Pauses("One", " two", " three.")).answer)
    expect(tab.send().text).to_have_text("One")
    run_id = tab.run_id
    expect(tab.reload().text).to_have_text("One")
    paused.go_on()
    expect(tab.text).to_have_text("One two")
    paused.go_on()
    reply = tab.value()
    assert (reply["runId"], reply["content"], len(provider.requests)) == (run_id, "One two three.", 2)
    assert [(each["name"], each["status"]) for each in reply["toolCalls"]] == [("list_tasks", "executed")]


def test_a_reply_that_ended_while_the_page_was_away_is_there(tab, provider):
    provider.will((paused := Pauses("One", " two.")).answer)
    expect(tab.send().text).to_have_text("One")
    run_id = tab.run_id
    tab.page.goto("about:blank")
    paused.go_on()
    tab.gateway.run_once(run_id, "completed")
    tab.page.goto(tab.url)
    assert tab.reload().value()["content"] == "One two."


def test_a_reload_before_the_gateway_has_answered_starts_no_second_run(tab, provider, tap):
    provider.will(turn("Once."))
    unanswered = Pauses()
    tap.meddle = lambda exchange, _: exchange.command == "POST" and not unanswered.wait()
    tab.send().eventually(lambda: provider.requests)
    assert tab.page.evaluate("chat.messages[1].runId") is None
    tap.meddle = lambda *_: False
    assert (tab.reload().value()["content"], len(provider.requests)) == ("Once.", 1)
    unanswered.go_on()


def test_a_dialog_comes_back_after_a_reload(tab, provider, api):
    provider.will(calls("delete_task", {"id": 7}), turn("Deleted."))
    expect(tab.send().dialogs).to_have_count(1)
    assert (tab.reload().click("Yes").value()["content"], api.saw("DELETE")) == ("Deleted.", ["/tasks/7"])


def test_a_tool_of_the_page_never_runs_twice(tab, provider):
    provider.will(turn("", call("remember", {"value": 1}), call("linger"), call("fail")), turn("Hm."))
    tab.send().until("localStorage.linger")
    reply = tab.reload().value()
    assert [tab.times_run(each) for each in ("remember", "linger", "fail")] == [1, 1, 1]
    assert [each["status"] for each in reply["toolCalls"]] == ["executed", "unknown", "errored"]
    assert "may or may not" in provider.results()[1]


def test_nor_does_it_in_a_duplicated_tab(tab, provider):
    provider.will(turn("", call("linger"), call("remember", {"value": 1})), turn("Done."))
    tab.send().until("localStorage.linger")
    with tab.page.expect_popup() as opened:
        tab.page.evaluate("void open(location)")  # It gets a copy of `sessionStorage`.
    twin = opened.value
    twin.wait_for_function("window.chat")
    twin.evaluate("track(chat.resume())")
    twin.wait_for_function("seen.waits.length")
    tab.page.evaluate("finish('ok')")
    ended = twin.wait_for_function("seen.outcome").json_value()["value"]
    assert (tab.value()["content"], ended["content"], tab.times_run("remember")) == ("Done.", "Done.", 1)


def test_a_late_reply_is_still_told_after_a_reload(new_tab, provider):
    tab = new_tab(policy="operator", holdMs=0)
    provider.will(calls("delete_task", {"id": 7}), turn("Deleted."))
    tab.send().value()
    assert tab.reload().value() is None
    tab.operator_decides(approve=True)
    assert tab.until("seen.late[0]")["content"] == "Deleted."


def test_the_conversation_is_kept_until_it_is_cleared_and_the_token_never_is(tab, provider):
    provider.will(turn("Hello."))
    tab.send("Hi.").value()
    assert tab.reload().value() is None
    assert tab.page.evaluate("chat.messages.map(each => each.content)") == ["Hi.", "Hello."]
    assert tab.tokens[0]["token"] not in tab.page.evaluate("JSON.stringify([sessionStorage, localStorage])")
    assert tab.page.evaluate("chat.clear(), sessionStorage.length") == 0


def test_a_run_that_is_gone_is_an_error_and_is_forgotten(tab, provider):
    provider.will(calls("delete_task", {"id": 7}))
    expect(tab.send().dialogs).to_have_count(1)
    tab.user += "-else"
    assert tab.reload().error()["status"] == 404
    assert tab.reload().value() is None


def test_storage_that_holds_something_else_is_ignored(tab, provider):
    provider.otherwise = turn("Hello.")
    for held in ("{", "null", '{"messages": 3}', '{"messages": [null], "open": null}'):
        tab.page.evaluate("held => sessionStorage.chat = held", held)
        assert tab.reload().send().value()["content"] == "Hello."


def test_a_chat_works_when_storage_is_full(tab, provider):
    provider.will(turn("Hello."))
    tab.page.evaluate("() => { Storage.prototype.setItem = () => { throw new DOMException('Full.'); }; }")
    assert tab.send().value()["content"] == "Hello."
