import pytest
from playwright.sync_api import expect

from tests.system.browser.checks import PHONE, assert_accessible
from tests.system.browser.demo.visitor import FIRST_TASKS, Visitor

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def test_a_reload_asks_again_and_runs_the_call_once(visitor, demo):
    visitor.choose("What's on my list?")
    visitor.choose("Buy flowers")
    expect(visitor.dialog).to_be_visible()
    visitor.page.reload()
    visitor.press("Add")
    expect(visitor.answer).to_have_text("Added “Buy flowers” as task 6.")
    expect(visitor.page.locator(".said")).to_have_text(["What's on my list?", "Add “Buy flowers”"])
    expect(visitor.tasks).to_have_count(6)
    requested = demo.as_operator("/admin/audit", user=visitor.user, type="function_requested")["data"]
    assert [each["function"] for each in requested] == ["list_tasks", "add_task"]


def test_a_title_stays_text_wherever_it_shows(visitor):
    spelled = MARKUP + r"\u202etxt.exe"
    visitor.say(f"Add {MARKUP}\u202etxt.exe")
    expect(visitor.dialog.locator("dd")).to_have_text(spelled)
    visitor.press("Add")
    expect(visitor.tasks).to_contain_text([spelled])
    visitor.say("Delete task 6")
    for place in (".subject", ".said", ".answer", ".brief", ".record pre"):
        expect(visitor.page.locator(place).filter(has_text=spelled)).not_to_have_count(0)
    expect(visitor.page.locator("b, img[src=x]")).to_have_count(0)
    assert "\u202e" not in visitor.page.locator("body").text_content()


def test_the_end_of_a_long_title_is_in_view_when_the_buttons_are(new_visitor):
    visitor = new_visitor(**PHONE)
    visitor.say(f"Add {'x' * 1900} the end")
    visitor.dialog.get_by_role("button", name="Add").scroll_into_view_if_needed()
    expect(visitor.dialog.locator("dd")).to_contain_text("x the end")
    box = visitor.dialog.locator("dd pre").bounding_box()
    assert box["y"] < 0 < box["y"] + box["height"] < PHONE["viewport"]["height"]
    visitor.press("Add")
    expect(visitor.tasks).to_have_count(6)
    assert_accessible(visitor.page)


def test_it_works_by_keyboard(visitor):
    keys, prompt = visitor.page.keyboard, visitor.prompts.filter(has_text="Delete task 2")
    visitor.wait_for_turn()
    for _ in range(6):  # Console, Start over, the conversation and three prompts
        keys.press("Tab")
    expect(prompt).to_be_focused()

    keys.press("Enter")
    expect(visitor.dialog).to_be_visible()
    keys.press("Enter")  # A second press must decide nothing.
    expect(visitor.dialog).to_be_visible()
    keys.press("Escape")
    expect(visitor.reply.locator(".state")).to_have_text("Rejected")
    expect(prompt).to_be_focused()

    visitor.wait_for_turn()
    keys.press("Enter")
    expect(visitor.dialog.get_by_role("button", name="Delete")).to_be_enabled()
    for key in ("Tab", "Tab", "Enter"):
        keys.press(key)
    expect(visitor.answer).to_contain_text("Deleted task 2")


@pytest.mark.parametrize("device", [{}, PHONE], ids=["wide", "phone"])
def test_it_is_accessible_empty_asking_and_full(new_visitor, device):
    visitor = new_visitor(**device)
    visitor.wait_for_turn()
    assert_accessible(visitor.page)
    visitor.choose("Delete task 2")
    expect(visitor.dialog).to_be_visible()
    assert_accessible(visitor.page)
    visitor.press("Reject")
    for prompt in ("Plan my day", "first step", "Ask a subagent", "my notes"):
        visitor.choose(prompt)
    expect(visitor.page.get_by_role("button", name="Connect notes")).to_be_in_viewport()
    visitor.reply.locator("summary").click()
    assert_accessible(visitor.page)


def test_visitors_are_apart_and_can_start_over(new_visitor):
    first = new_visitor()
    first.choose("Delete task 2")
    first.press("Delete")
    expect(first.tasks).to_have_count(4)

    second = new_visitor()
    second.choose("What's on my list?")
    expect(second.page.locator(".record h3 code")).to_have_text(["list_tasks"])

    first.press("Start over")
    expect(first.tasks).to_have_text(FIRST_TASKS)
    expect(first.page.locator(".said, .record")).to_have_count(0)


def test_a_tab_follows_another_that_starts_over(visitor, demo):
    visitor.choose("What's on my list?")
    expect(visitor.answer).to_be_visible()
    other = Visitor(visitor.page.context.new_page(), demo.page)
    other.press("Start over")
    expect(visitor.page.locator(".said")).to_have_count(0)
    user = visitor.page.locator("#token code")
    expect(user).not_to_have_text(visitor.user)
    expect(other.page.locator("#token code")).to_have_text(user.inner_text())


def test_the_page_runs_no_script_but_its_own(browser, demo):
    # Not `new_page`, which fails a test for the very refusals that this one wants.
    with browser.new_context() as context:
        page = context.new_page()
        policy = page.goto(demo.page).headers["content-security-policy"]
        refusal = page.evaluate(
            "() => { try { document.body.innerHTML = '<b>' } catch (error) { return error.name } }"
        )
    assert refusal == "TypeError"
    assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(policy.split("; "))
    assert "unsafe" not in policy
    assert "*" not in policy
