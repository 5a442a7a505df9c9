"""Each prompt that the page offers, with the scripted model."""

import re

import pytest
from playwright.sync_api import expect

from tests.system.browser.checks import assert_accessible
from tests.system.browser.demo.visitor import FIRST_TASKS

CHECKED = ["function_requested", "validation_passed"]
RAN = ["function_started", "function_executed"]
DUE_TODAY = FIRST_TASKS[:3]
NOTES_PROMPT = "What do my notes say about the launch?"


def test_it_says_that_the_model_is_scripted_and_what_that_knows(visitor, demo):
    assert demo.page != demo.gateway
    expect(visitor.page.get_by_text("Scripted model")).to_be_visible()
    expect(visitor.prompts).to_have_text(
        [
            "What's on my list?",
            "Add “Buy flowers”",
            "Delete task 2",
            "Plan my day",
            "Ask a subagent what's due",
            NOTES_PROMPT,
            "Clear my list",
        ]
    )
    visitor.say("Write me a sonnet")
    expect(visitor.answer).to_contain_text("I follow a script")


def test_a_read_runs_at_once_and_is_recorded(visitor):
    visitor.choose("What's on my list?")
    for title in FIRST_TASKS:
        expect(visitor.answer).to_contain_text(title)
    expect(visitor.records_of("list_tasks")).to_have_text(CHECKED + RAN)


def test_a_task_is_added_once_confirmed(visitor):
    visitor.choose("Buy flowers")
    expect(visitor.dialog.locator("dd")).to_have_text(["Buy flowers"])
    expect(visitor.records_of("add_task")).to_have_text([*CHECKED, "confirmation_requested"])
    expect(visitor.tasks).to_have_text(FIRST_TASKS)
    visitor.press("Add")
    expect(visitor.answer).to_have_text("Added “Buy flowers” as task 6.")
    expect(visitor.tasks).to_contain_text(["Buy flowers"])

    visitor.say("add 2026")
    visitor.press("Add")
    expect(visitor.answer).to_have_text("Added “2026” as task 7.")


def test_a_delete_is_rejected_then_confirmed_then_finds_nothing(visitor):
    asked = [*CHECKED, "confirmation_requested"]
    visitor.choose("Delete task 2")
    expect(visitor.dialog).to_contain_text("Call the dentist")
    visitor.press("Reject")
    expect(visitor.answer).to_contain_text("rejected")
    expect(visitor.records_of("delete_task")).to_have_text([*asked, "confirmation_rejected"])
    expect(visitor.tasks).to_have_text(FIRST_TASKS)

    visitor.choose("Delete task 2")
    visitor.press("Delete")
    expect(visitor.answer).to_have_text("Deleted task 2, “Call the dentist”.")
    expect(visitor.records_of("delete_task")).to_have_text([*asked, "confirmation_accepted", *RAN])
    expect(visitor.tasks).to_have_text([each for each in FIRST_TASKS if each != "Call the dentist"])

    visitor.choose("Delete task 2")
    visitor.press("Delete")
    expect(visitor.answer).to_contain_text("There is no task 2.")
    expect(visitor.reply.locator(".state")).to_have_text("Failed")


def test_a_plan_is_kept_and_ticked_off_across_a_reload(visitor):
    visitor.choose("Plan my day")
    expect(visitor.steps).to_have_text([*DUE_TODAY, "Go for a walk"])
    expect(visitor.steps.first.get_by_role("img")).to_have_accessible_name("In progress")
    visitor.wait_for_turn()
    visitor.page.reload()
    visitor.choose("I've done the first step")
    expect(visitor.answer).to_have_text("“Write the launch post” is done.")
    expect(visitor.steps.first.get_by_role("img")).to_have_accessible_name("Done")
    expect(visitor.page.locator(".plan .count")).to_have_text("1 of 4")


def test_a_subagents_calls_are_nested_under_it(visitor):
    visitor.choose("Ask a subagent")
    expect(visitor.answer).to_have_text(re.compile(r"It is \w+day.*" + r"\s+• ".join(DUE_TODAY), re.DOTALL))
    expect(visitor.reply.locator(".call .call .name")).to_have_text(["get_time", "list_tasks"])
    expect(visitor.records_of("get_time subagent")).to_have_text(CHECKED + RAN)


def test_notes_are_read_after_a_sign_in_in_the_pop_up(visitor, tap):
    visitor.choose(NOTES_PROMPT)
    expect(visitor.reply.locator(".state")).to_have_text("Waiting")
    pop_up = visitor.pop_up("Connect notes")
    assert_accessible(pop_up)
    pop_up.get_by_role("button", name="Allow").click()
    expect(visitor.answer).to_contain_text("The launch is on Friday")
    expect(visitor.answer).not_to_contain_text("fig tree")
    expect(visitor.notes).to_contain_text("Connected with OAuth")
    assert pop_up.is_closed()
    assert tap.sent("POST", "/consent")

    visitor.press("Disconnect")
    expect(visitor.notes).to_contain_text("Not connected")
    visitor.choose(NOTES_PROMPT)
    visitor.press("Never mind")
    expect(visitor.reply).to_contain_text("Stopped.")
    expect(visitor.reply.locator(".state")).not_to_have_text(re.compile("Waiting|Checking|Running|Done"))


def test_a_denied_sign_in_connects_nothing_and_can_be_tried_again(visitor):
    pop_up = visitor.pop_up("Connect")
    pop_up.get_by_role("button", name="Deny").click()
    pop_up.wait_for_url("**/oauth/callback?*")
    pop_up.close()
    expect(visitor.notes).to_contain_text("The sign-in was not finished")
    visitor.pop_up("Connect").get_by_role("button", name="Allow").click()
    expect(visitor.notes).to_contain_text("Connected with OAuth")


@pytest.fixture
def console(new_page, demo):
    """The operator's browser, which is the only one to see the master key."""
    page = new_page()
    page.goto(demo.console)
    page.get_by_label("Master key").fill(demo.master_key)
    page.keyboard.press("Enter")
    return page


def test_clearing_the_list_waits_for_an_operator_while_the_user_goes_on(visitor, demo, console):
    visitor.choose("Clear my list")
    expect(visitor.reply.get_by_role("link", name="Open the console")).to_have_attribute("href", demo.console)
    visitor.choose("What's on my list?")
    expect(visitor.answer).to_contain_text("Call the dentist")

    console.get_by_role("article").filter(has_text=visitor.user).get_by_role("button", name="Approve").click()
    expect(visitor.page.locator(".answer").first).to_contain_text("An operator agreed")
    expect(visitor.page.locator("#tasks")).to_have_text("Nothing to do.")
    visitor.choose("Plan my day")
    expect(visitor.steps).to_have_text(["Go for a walk"])
