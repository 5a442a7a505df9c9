from playwright.sync_api import expect

from bench.server import free_port
from tests.support.providers.provider import call, calls, error, turn
from tests.support.servers import eventually
from tests.system.browser.checks import assert_accessible
from tests.system.browser.client.tab import Pauses
from tests.system.browser.console.console import Console, assert_shown_as_text
from tests.system.browser.console.shop import ODD
from tests.system.interop.oauth_peers import AuthorizationServer, Notes
from tests.system.interop.oauth_people import Person

USER = "playground: master key"


def say(page, text):
    """Gives the reply."""
    replies = page.locator(".reply")
    number = replies.count()
    page.get_by_label("Message").fill(text)
    page.get_by_label("Message").press("Enter")
    return replies.nth(number)


def finished(reply):
    expect(reply).to_contain_text("tokens")
    expect(reply.page.get_by_role("button", name="Send")).to_be_enabled()
    return reply


def test_a_chat_runs_tools_and_asks_before_a_write(console, provider, api):
    page = console.open("playground")
    provider.will(calls("list_tasks", {}), calls("delete_task", {"id": 11}), turn(ODD, thought="Hmm."))
    reply = say(page, "Delete the first task.")
    asking = reply.get_by_role("group", name="Confirm delete_task")
    expect(asking).to_contain_text('"id": 11')
    assert_accessible(page)
    assert api.saw("DELETE") == []
    console.tab_to(asking.get_by_role("button", name="Approve"))
    page.keyboard.press("Enter")
    assert_shown_as_text(finished(reply))
    expect(page.get_by_label("Message")).to_be_focused()
    assert api.saw("DELETE") == ["/tasks/11"]

    provider.will(calls("delete_task", {"id": 22}), turn("I left it."))
    reply = say(page, "And the second.")
    console.press("Reject")
    expect(finished(reply)).to_contain_text("rejected")
    assert api.saw("DELETE") == ["/tasks/11"]
    assert page.evaluate("JSON.stringify([localStorage, sessionStorage])") == "[{},{}]"


def test_a_chat_goes_on_while_its_call_is_approved_in_the_inbox(console, gateway):
    page = console.open("playground")
    page.get_by_label("Model").select_option("support")
    finished(say(page, "Hello"))
    page.get_by_label("Policy").select_option("support")
    say(page, "Send my invoice.").get_by_role("link", name="Open the inbox").click()
    console.press("Approve", page.get_by_role("article", name="send_mail"))
    page.get_by_role("link", name="Playground").click()
    expect(page.get_by_role("log")).to_contain_text("That is dealt with.")


def test_a_question_is_answered_and_a_wait_is_stopped(console, gateway, provider):
    page = console.open("playground")
    page.get_by_label("Tools", exact=True).fill("waiting")
    provider.will(calls("ask_user", {"question": "How long?"}), calls("sleep", {"seconds": 600}))
    reply = say(page, "Wait.")
    page.get_by_label("Your answer").fill("Ten minutes")
    console.press("Answer")
    expect(reply).to_contain_text("Sleeps")
    assert "Ten minutes" in provider.results()[0]
    console.press("Stop")
    expect(reply).to_contain_text("cancelled")
    expect(page.get_by_role("button", name="Stop")).to_be_hidden()


def test_a_failure_is_shown_and_a_refused_message_is_kept(console, provider):
    page = console.open("playground")
    provider.will(error(400, "The prompt is too long."))
    expect(say(page, "Hello")).to_contain_text("The prompt is too long.")
    page.get_by_label("Model").select_option("Another name…")
    page.get_by_label("Name", exact=True).fill("nowhere")
    expect(say(page, "Hello again")).to_contain_text("There is no model 'nowhere'")
    expect(page.get_by_label("Message")).to_have_value("Hello again")


def test_only_the_playgrounds_own_expired_keys_are_cleared_away(console, gateway, provider):
    past, ours = {"expires": "2020-01-01T00:00:00Z"}, {"metadata": {"playground": True}}
    keys = [gateway.key(user_id=USER, **terms) for terms in (past | ours, past, ours | {"duration": "1h"})]
    provider.will(turn("Hello."))
    finished(say(console.open("playground"), "Hello"))
    assert [gateway.get(f"/key/info?key={key}").status_code for key in keys] == [404, 200, 200]


def test_each_call_is_decided_by_the_policy_of_its_own_session(console, new_page, gateway, provider, api):
    strict, lax = console.open("playground"), Console(new_page(), gateway).open("playground")
    strict.get_by_label("Policy").select_option("operator")
    slow = Pauses()
    provider.will(lambda exchange: (slow.wait(), calls("delete_task", {"id": 11})(exchange)), turn("Hello."))
    say(strict, "Delete the first task.")
    eventually(lambda: provider.requests)
    finished(say(lax, "Hello"))
    slow.go_on()
    [approval] = eventually(gateway.pending)
    assert (approval["decider"], api.requests) == ("operator", [])


def test_a_double_click_approves_one_of_two_calls(console, provider, api):
    page = console.open("playground")
    provider.will(turn("", *(call("delete_task", {"id": n}) for n in (11, 22))), turn("One is gone."))
    reply = say(page, "Delete both.")
    page.get_by_role("button", name="Approve").click()
    asking = reply.get_by_role("group", name="Confirm delete_task")
    # A click that lands the moment the next call is shown.
    page.wait_for_function("""() => {
        const next = document.querySelector(".ask");
        return next?.textContent.includes("22") && !next.querySelector(".primary").click();
    }""")
    expect(asking).to_contain_text('"id": 22')
    console.press("Reject")
    finished(reply)
    assert api.saw("DELETE") == ["/tasks/11"]


def test_the_model_sees_a_stopped_reply_even_under_another_policy(console, provider):
    page = console.open("playground")
    provider.will(calls("list_tasks"), (paused := Pauses("You have", " two.")).answer, turn("Two."))
    expect(say(page, "My tasks?")).to_contain_text("You have")
    console.press("Stop")
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    page.get_by_label("Policy").select_option("operator")
    finished(say(page, "Shorter please"))
    said = [each.get("content") for each in provider.last["messages"]]
    assert said == ["My tasks?", None, *provider.results(), "You have", "Shorter please"]
    paused.go_on()


def test_a_server_that_needs_a_sign_in_is_connected_with_a_pasted_code(page, own_gateway, provider, tmp_path):
    with AuthorizationServer(tmp_path) as authority, Notes(authority) as notes:
        url = f"http://127.0.0.1:{(port := free_port())}"
        server = {"url": notes.url, "auth": "oauth", "tiers": {"*": "read"}, "labels": {"*": ["private"]}}
        settings = {
            "public_url": url,
            "egress": {"allow": ["127.0.0.1/32"]},
            "mcp_servers": {"notes": server},
        }
        console = Console(page, own_gateway("--port", str(port), **settings))
        provider.will(calls("notes__connect"), turn("Connected."))
        reply = say(console.open("playground"), "Read my notes.")
        link = reply.get_by_role("link", name="Sign in to notes").get_attribute("href")
        page.get_by_label("Code").fill(Person([console.gateway]).sign_in(link))
        console.press("Connect")
        expect(finished(reply)).to_contain_text("Connected.")
        expect(console.open("tools").get_by_role("region", name="Server notes")).to_contain_text("per user")
