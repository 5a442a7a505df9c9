"""One user at page.html."""

import json
import threading
import time
from urllib.parse import urlencode

from tests.support.fixtures import new_user
from tests.support.providers.provider import DONE, OPENING, chunk, stream, text


class Pauses:
    """A provider's answer that stops after each piece but the last, until the test lets it go on."""

    def __init__(self, *pieces):
        self._permits = threading.Semaphore(0)
        steps = [step for piece in pieces for step in (text(piece), self.wait)][:-1]
        self.answer = stream(OPENING, *steps, chunk(finish="stop"), DONE)

    def wait(self, _=None):
        self._permits.acquire(timeout=40)

    def go_on(self):
        self._permits.release()


class Tab:
    def __init__(self, page, gateway, site, *, policy="default", ttl="15m", **options):
        self.page, self.gateway, self.user, self.tokens = page, gateway, new_user(), []
        built_in = ["ask_user", "wait_for_signal", "spawn_subagent"]
        self.key = gateway.key(can_mint=True, tools=["*", *built_in], policy=policy)
        self.ttl, self.url = (
            ttl,
            f"{site.url}/?{urlencode({'gateway': gateway.url, 'options': json.dumps(options)})}",
        )
        page.context.expose_function("mint", self._mint)
        page.goto(self.url)
        self.until("window.chat")

    def _mint(self):
        self.tokens.append(self.gateway.post("/v1/tokens", self.key, user=self.user, ttl=self.ttl).json())
        return self.tokens[-1]

    def until(self, expression):
        return self.page.wait_for_function(expression, polling=20).json_value()

    def eventually(self, check):
        """Meanwhile the page's calls to `mint` are served."""
        deadline = time.monotonic() + 30
        while not (value := check()):
            assert time.monotonic() < deadline, "it never happened"
            self.page.wait_for_timeout(20)
        return value

    def seen(self, name):
        return self.page.evaluate(f"seen.{name}")

    def send(self, words="Go."):
        self.page.evaluate("words => track(chat.send(words))", words)
        return self

    def reload(self):
        self.page.reload()
        self.until("window.chat")
        self.page.evaluate("track(chat.resume())")
        return self

    def click(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()
        return self

    def answer(self, value):
        self.page.evaluate("value => window.answer = value", value)
        return self.click("Answer")

    def value(self, name="outcome"):
        outcome = self.until(f"seen.{name}")
        assert "value" in outcome, outcome
        return outcome["value"]

    def error(self, name="outcome"):
        outcome = self.until(f"seen.{name}")
        assert "error" in outcome, outcome
        return outcome["error"]

    def times_run(self, tool):
        return int(self.page.evaluate(f"localStorage.{tool} ?? 0"))

    @property
    def text(self):
        return self.page.locator("#text")

    @property
    def dialogs(self):
        return self.page.get_by_role("dialog")

    @property
    def run_id(self):
        return self.until("chat.messages.at(-1).runId")

    def operator_decides(self, run_id=None, **decision):
        run_id = run_id or self.run_id
        [approval] = self.eventually(lambda: self.gateway.pending(run_id=run_id))
        self.gateway.post(f"/v1/approvals/{approval['id']}", **decision).raise_for_status()
