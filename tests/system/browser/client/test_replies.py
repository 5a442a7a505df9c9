"""Text, reasoning and tool progress as they come, and replies that fail."""

import json
import re
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.providers.provider import OPENING, breaks, call, calls, error, stream, text, turn
from tests.system.browser.client.network import Site
from tests.system.browser.client.tab import Pauses


def test_text_shows_as_it_comes(tab, provider, tap):
    provider.will((paused := Pauses("Grüße, ", "🌍", " world.")).answer)
    tab.send()
    for shown in ("Grüße, ", "Grüße, 🌍"):
        expect(tab.text).to_have_text(shown)
        assert tab.seen("outcome") is None
        paused.go_on()
    reply = tab.value()
    assert tab.seen("texts") == ["Grüße, ", "Grüße, 🌍", "Grüße, 🌍 world."]
    assert (reply["status"], reply["content"], reply["finishReason"]) == (
        "completed",
        "Grüße, 🌍 world.",
        "stop",
    )
    tab.eventually(lambda: not tap.streams)


def test_reasoning_is_kept_apart_from_the_text(tab, provider):
    provider.will(turn("Four.", thought="Two and two."))
    reply = tab.send().value()
    assert (reply["reasoning"], reply["content"], reply["usage"]["total_tokens"]) == (
        "Two and two.",
        "Four.",
        15,
    )
    expect(tab.page.locator("#reasoning")).to_have_text("Two and two.")


def test_server_calls_show_with_their_progress_and_their_parent(tab, provider):
    provider.will(
        turn("Delegating.", call("spawn_subagent", {"task": "Work."})),
        calls("hotel__work"),
        turn("Worked."),
        turn("Done."),
    )
    reply = tab.send().value()
    parent, child = reply["toolCalls"]
    assert (parent["name"], parent["status"], child["parent_id"]) == (
        "spawn_subagent",
        "executed",
        parent["id"],
    )
    told = [(each["status"], each.get("progress")) for each in tab.seen("calls") if each["id"] == child["id"]]
    half = {"progress": 1, "total": 2, "message": "Half way"}
    assert told == [("started", None), ("started", half), ("executed", half)]
    assert tab.seen("texts")[-1] == reply["content"] == "Delegating.\n\nDone."


def test_the_next_turn_has_the_hidden_rounds_and_the_extra_fields(new_tab, provider):
    tab = new_tab(system="Be brief.", fields={"temperature": 0.25, "seed": 1})
    provider.will(calls("list_tasks"), turn("Two tasks."), turn("Call Ada."))
    tab.send("List them.").value()
    tab.page.evaluate("track(chat.send('And the second?', {fields: {seed: 2}}))")
    assert tab.value()["content"] == "Call Ada."
    sent = provider.last
    assert [each["role"] for each in sent["messages"]] == [
        "system",
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]
    assert (sent["temperature"], sent["seed"], "Wispgate" in json.dumps(sent["messages"])) == (0.25, 2, False)


def said(provider):
    return [each.get("content") for each in provider.last["messages"]]


def test_a_providers_failure_is_an_error_and_the_next_turn_sees_what_the_page_shows(tab, provider):
    shown = []
    for answer, kept in [
        (breaks("An error event"), ["An error event"]),
        (stream(OPENING, text("A cut"), end=False), ["A cut"]),
        (stream(OPENING, text("An early end")), ["An early end"]),
        (error(401), []),
    ]:
        provider.will(answer)
        failure = tab.send("Go.").error()
        told = tab.gateway.run(tab.run_id)["error"]
        assert (failure["kind"], failure["message"]) == ("WispgateError", told["message"])
        assert tab.page.evaluate("chat.messages.at(-1).status") == "failed"
        shown += ["Go.", *kept]
    provider.will(turn("Hello."))
    assert tab.send("Try again.").value()["content"] == "Hello."
    assert said(provider) == [*shown, "Try again."]


def test_a_message_that_the_provider_refuses_is_left_out_of_the_next_turn(tab, provider):
    provider.will(error(400), turn("Hello."))
    tab.send("First.").error()
    tab.send("Second.").value()
    assert said(provider) == ["Second."]


def test_the_next_turn_sees_a_stopped_reply_and_the_tools_that_ran_in_it(tab, provider):
    first, second = Pauses("Once upon", " a time."), Pauses("You have", " two.")
    provider.will(first.answer, turn("Looking.", call("list_tasks")), second.answer, turn("Two."))
    expect(tab.send("A story.").text).to_have_text("Once upon")
    tab.page.evaluate("chat.stop().then(() => track(chat.send('My tasks.')))")
    expect(tab.text).to_contain_text("You have")
    tab.page.evaluate("chat.stop()")
    tab.reload().send("Shorter please").value()
    [listed] = provider.results()
    assert said(provider) == [
        "A story.", "Once upon", "My tasks.", "Looking.", listed, "You have", "Shorter please"
    ]  # fmt: skip
    assert json.loads(listed)[0]["id"] == 11
    first.go_on()
    second.go_on()


def test_the_next_turn_is_told_of_the_pages_tools_that_ran_before_a_stop(tab, provider):
    provider.will(turn("", call("remember", {"value": "milk"}), call("linger"), call("fail")), turn("Yes."))
    tab.send().until("localStorage.linger")
    tab.page.evaluate("chat.stop()")
    statuses = tab.page.evaluate("chat.messages[1].toolCalls.map(call => call.status)")
    assert statuses == ["executed", "unknown", "rejected"]
    tab.send("Is it kept?").value()
    assert '{"kept":"milk"}' in said(provider)[-2] and "may or may not" in said(provider)[-2]


def test_a_refusal_carries_the_gateways_status_code_and_message(new_tab):
    failure = new_tab(model="nothing").send().error()
    assert (failure["status"], failure["code"]) == (404, "model_not_found")
    assert "nothing" in failure["message"]


def test_a_stream_that_is_cut_once_goes_on_without_repeating(tab, provider, tap):
    provider.will((paused := Pauses("One", " two", " three.")).answer)
    cuts = [lambda exchange: exchange.cut()]
    tap.meddle = lambda exchange, piece: b" two" in piece and cuts and not cuts.pop()(exchange)
    expect(tab.send().text).to_have_text("One")
    paused.go_on()
    expect(tab.text).to_have_text("One two")
    paused.go_on()
    assert tab.value()["content"] == "One two three."
    assert (tab.seen("texts"), cuts) == (["One", "One two", "One two three."], [])


def test_a_long_reply_outlasts_any_number_of_cuts_between_which_it_gets_on(tab, provider, tap):
    def cut_after_one_event(exchange, piece):
        if numbered := re.search(rb"id: .*?\n\n", piece, re.DOTALL):
            exchange.write(piece[: numbered.end()])
            exchange.write(b"")
        return numbered

    provider.will(*(calls("my_file", {"name": name}) for name in "abc"), turn("Read."))
    tap.meddle = cut_after_one_event
    tab.page.clock.install()
    tab.send().eventually(lambda: tab.page.clock.run_for(1000) or tab.seen("outcome"))
    assert tab.value()["content"] == "Read." and len(tap.sent("GET", "/events")) > 10


def test_a_stream_that_goes_silent_is_opened_again(tab, provider, tap):
    provider.will(turn("Hello."))
    silence, stalls = Pauses(), [True]
    tap.meddle = lambda _, piece: b'"ended"' in piece and stalls and stalls.pop() and not silence.wait()
    tab.page.clock.install()
    tab.send().eventually(lambda: not stalls)
    tab.eventually(lambda: tab.page.clock.run_for(5000) or tab.seen("outcome"))
    assert tab.value()["content"] == "Hello."
    silence.go_on()


@pytest.mark.parametrize("ending", ["cut", "clean"])
def test_a_stream_that_does_not_reach_its_end_is_followed_until_it_does(tab, provider, tap, ending):
    def end_early(exchange, piece):
        if is_last := b'"ended"' in piece:
            exchange.cut() if ending == "cut" else exchange.write(b"")
        return is_last

    provider.will(turn("All of it."))
    tap.meddle = end_early
    tab.page.clock.install()
    tab.send()
    tab.eventually(lambda: tab.page.clock.run_for(5000) or len(tap.sent("GET", "/events")) > 8)
    assert (tab.seen("outcome"), tab.page.evaluate("chat.messages[1].status")) == (None, "running")

    tap.meddle = lambda *_: False
    tab.eventually(lambda: tab.page.clock.run_for(5000) or tab.seen("outcome"))
    assert (tab.value()["content"], tab.value()["error"], len(provider.requests)) == ("All of it.", None, 1)


def test_a_round_that_starts_over_replaces_its_text(own_gateway, new_tab, site, provider):
    gateway = own_gateway(cors_origins=[site.url], runs={"lease": 1})
    provider.will((paused := Pauses("A first try", ".")).answer, turn("Again."))
    tab = new_tab(at=gateway)
    expect(tab.send().text).to_have_text("A first try")
    gateway.kill()
    gateway.start()
    assert tab.value()["content"] == tab.seen("texts")[-1] == "Again."
    paused.go_on()


def test_aborting_cancels_the_run_and_the_provider_call(tab, provider):
    left = []
    provider.will(stream(OPENING, text("Once"), lambda exchange: left.append(exchange.peer_leaves())))
    tab.page.evaluate("window.stopper = new AbortController(); track(chat.send('Go.', stopper))")
    expect(tab.text).to_have_text("Once")
    tab.page.evaluate("track(chat.send('Meanwhile.'), 'second'); stopper.abort()")
    assert (tab.error()["code"], tab.error("second")["code"]) == ("run_cancelled", "busy")
    assert tab.gateway.run(tab.run_id)["status"] == "cancelled"
    assert tab.eventually(lambda: left) == [True]


def test_a_stop_before_the_run_is_known_still_reaches_it(tab, provider, api):
    provider.otherwise = calls("delete_task", {"id": 1})
    tab.page.evaluate("track(chat.send('Go.')); chat.stop()")
    assert (tab.error()["code"], tab.seen("asked"), api.requests) == ("run_cancelled", [], [])


def test_a_fault_in_a_callback_is_reported_and_the_reply_goes_on(tab, provider):
    provider.will(turn("Hello."))
    tab.page.evaluate("""() => {
        addEventListener("error", event => { seen.reported = event.error.message; event.preventDefault(); });
        options.onText = () => { throw new Error("No such element."); };
    }""")
    assert (tab.send().value()["content"], tab.seen("reported")) == ("Hello.", "No such element.")


def test_a_page_on_a_wrong_origin_is_refused(new_tab, gateway, provider):
    with closing(Site(Path(__file__).parent)) as elsewhere:
        failure = new_tab(of=elsewhere).send().error()
    assert (failure["status"], failure["code"], provider.requests) == (0, "network_error", [])
    assert "origin" in failure["message"]
    assert f"The origin {elsewhere.url} is not allowed" in gateway.log
