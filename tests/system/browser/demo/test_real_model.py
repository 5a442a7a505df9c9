"""With a provider's key. The provider is a fake one, which the demo can't tell."""

import threading
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.support.demo import Demo
from tests.support.providers.provider import DONE, OPENING, Provider, call, calls, chunk, error, text, turn
from tests.support.providers.scripted import stream
from tests.system.browser.demo.visitor import FIRST_TASKS

KEY = "provider-key-5b1f0c7e9a2d4863"


@pytest.fixture(scope="module")
def model():
    with closing(Provider()) as provider:
        yield provider
    assert provider.faults == []


@pytest.fixture(scope="module")
def demo(tmp_path_factory, model):
    with Demo(tmp_path_factory.mktemp("demo"), OPENAI_API_KEY=KEY, OPENAI_BASE_URL=f"{model.url}/v1") as demo:
        yield demo


@pytest.fixture(autouse=True)
def _the_key_stays_on_the_server(tap, demo):
    yield
    assert not tap.carried(KEY)
    assert KEY not in demo.printed


def test_the_real_model_is_named_and_drives_the_same_tools(visitor, model):
    expect(visitor.page.locator("#model")).to_have_text("Real modelopenai/gpt-5.4-mini")
    model.will(calls("add_task", {"title": "Feed the cat", "due": "today"}), turn("It is on your list."))
    visitor.say("Remind me about the cat")
    visitor.press("Add")
    expect(visitor.answer).to_have_text("It is on your list.")
    expect(visitor.tasks.nth(3)).to_have_text("Feed the cat")
    assert model.requests[-1].headers["authorization"] == f"Bearer {KEY}"


def test_it_is_offered_the_notes_once_the_user_has_signed_in(visitor, model):
    model.will(calls("notes__connect"), calls("notes__search", {"query": "train"}), turn("Take the 08:12."))
    visitor.say("Which train?")
    visitor.pop_up("Connect notes").get_by_role("button", name="Allow").click()
    expect(visitor.answer).to_have_text("Take the 08:12.")
    assert "quiet coach" in model.results()[-1]


def test_a_reload_in_mid_answer_loses_nothing(visitor, model):
    go_on = threading.Event()
    pause = lambda _: go_on.wait(60)  # noqa: E731
    model.will(stream(OPENING, text("One, two, "), pause, text("three."), chunk(finish="stop"), DONE))
    visitor.say("Count")
    expect(visitor.answer).to_contain_text("One, two")
    visitor.page.reload()
    expect(visitor.page.get_by_role("button", name="Stop")).to_be_visible()
    go_on.set()
    expect(visitor.answer).to_have_text("One, two, three.")


def test_stop_ends_an_answer(visitor, model):
    model.will(stream(OPENING, text("Once upon "), lambda exchange: exchange.peer_leaves(60)))
    visitor.say("Tell a story")
    expect(visitor.answer).to_contain_text("Once upon")
    visitor.press("Stop")
    expect(visitor.reply).to_contain_text("Stopped.")
    visitor.wait_for_turn()


def test_a_refused_key_is_explained_without_being_shown(visitor, model):
    model.will(error(401, f"Incorrect API key provided: {KEY}"))
    visitor.say("Hello")
    expect(visitor.reply.locator(".ending.bad")).to_contain_text("key")
    visitor.wait_for_turn()


def test_the_page_says_when_the_demo_has_stopped(visitor, tap):
    tap.intercept = lambda exchange: exchange.cut() or True
    expect(visitor.page.get_by_role("alert")).to_contain_text("Is it still running")
    expect(visitor.page.get_by_text("Live", exact=True)).to_be_hidden()
    tap.intercept = lambda exchange: False
    expect(visitor.page.get_by_role("alert")).to_be_hidden()


def test_a_double_click_deletes_one_of_two_tasks(visitor, model):
    model.will(turn("", *(call("delete_task", {"id": n}) for n in (1, 2))), turn("One is gone."))
    visitor.say("Delete the first two")
    visitor.dialog.get_by_role("button", name="Delete").dblclick(delay=60)
    # A further click, which lands the moment the next call is shown.
    visitor.page.wait_for_function("""() => {
        const next = document.querySelector("dialog");
        return next?.textContent.includes("dentist") && !next.querySelector(".primary").click();
    }""")
    visitor.press("Reject")
    expect(visitor.answer).to_have_text("One is gone.")
    expect(visitor.tasks).to_have_text(FIRST_TASKS[1:])
