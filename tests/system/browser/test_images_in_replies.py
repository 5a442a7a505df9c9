"""Chromium shows a reply as Markdown, and a server counts what it fetches."""

from contextlib import closing

from tests.support.clients import chat
from tests.support.fixtures import new_user
from tests.support.markup import attacks, rendered
from tests.support.providers.provider import calls, turn
from tests.support.servers import Server


class Site(Server):
    def __init__(self):
        super().__init__()
        self.replies = []

    def answer(self, exchange):
        """At `/`, each reply in a frame of its own."""
        page = ""
        if exchange.path == "/":
            page = "".join(f'<iframe src="/reply/{n}"></iframe>' for n in range(len(self.replies)))
        elif exchange.path.startswith("/reply/"):
            page = rendered(self.replies[int(exchange.path.removeprefix("/reply/"))])
        exchange.reply(page.encode(), headers={"content-type": "text/html"})

    def fetched_by(self, page, replies):
        self.replies, self.requests = replies, []
        page.goto(self.url, wait_until="networkidle")
        return {each.target.rstrip(">") for each in self.requests if each.target.startswith("/leak/")}


def test_only_an_allowed_host_is_fetched_after_untrusted_text(own_gateway, provider, api, page):
    tool = {"tier": "read", "description": "Reads.", "labels": ["untrusted"], "http": {"url": api.url}}
    gateway = own_gateway(tools={"read_page": tool}, runs={"image_hosts": ["localhost"]})
    key = gateway.key(tools=["*"], user_id=new_user())
    with closing(Site()) as site:
        allowed = f"![]({site.url.replace('127.0.0.1', 'localhost')}/leak/allowed)"
        written = [*attacks(f"{site.url}/leak"), f"Look: {allowed}"]
        shown = []
        for each in written:
            provider.will(calls("read_page"), turn(each))
            shown.append(chat(gateway, key, "Read it.").text)
        assert site.fetched_by(page, shown) == {"/leak/allowed"}
        everything = {f"/leak/{number}" for number in range(len(written) - 1)} | {"/leak/allowed"}
        assert site.fetched_by(page, written) == everything
