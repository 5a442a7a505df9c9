"""The task manager, as someone in front of it sees it."""

from playwright.sync_api import expect

import tests.system.browser.checks  # noqa: F401  It sets how long `expect` waits.

FIRST_TASKS = [
    "Write the launch post",
    "Review Mira's pull request",
    "Book the train to Lisbon",
    "Call the dentist",
    "Repot the fig tree",
]


class Visitor:
    def __init__(self, page, url):
        self.page = page
        self.tasks = page.locator("#tasks .title")
        self.steps = page.locator("#plans li")
        self.prompts = page.get_by_role("group", name="Things to ask").get_by_role("button")
        self.message = page.get_by_role("textbox", name="Message")
        self.dialog = page.get_by_role("dialog")
        self.reply = page.locator(".reply").last
        self.answer = self.reply.locator(".answer")
        self.notes = page.get_by_role("region", name="Notes")
        page.goto(url)
        expect(self.tasks).to_have_text(FIRST_TASKS)
        self.user = page.locator("#token code").inner_text()

    def choose(self, prompt):
        self.prompts.filter(has_text=prompt).click()

    def say(self, text):
        self.wait_for_turn()
        self.message.fill(text)
        self.message.press("Enter")

    def wait_for_turn(self):
        expect(self.page.get_by_role("button", name="Send")).to_be_enabled()

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def pop_up(self, button):
        with self.page.expect_popup() as opened:
            self.press(button)
        expect(opened.value.get_by_role("heading")).to_have_text("Let Wispgate read your notes?")
        return opened.value

    def records_of(self, tool):
        """The audit panel's steps for this tool's latest call."""
        heading = self.page.get_by_role("heading", name=tool)
        return self.page.locator(".record").filter(has=heading).first.locator("li code")
