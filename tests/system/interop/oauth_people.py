"""A user of the gateway, with a chat client and a browser."""

import re

import httpx

from tests.support.clients import chat, user
from tests.support.fixtures import new_user
from tests.support.providers.provider import calls, turn

PUBLIC_URL = "https://gateway.example.com"


def link_in(text):
    return re.search(r"\S+/oauth/connect\?ticket=\w+", text)[0]


def code_in(page):
    return re.search(r"wgc_\w+", page.text)[0]


def obliging_model(exchange):
    """Calls the tool that the user last named, as `TOOL ARGUMENTS`, and then repeats its result."""
    messages = exchange.received.json["messages"]
    if messages[-1]["role"] == "tool":
        return turn(messages[-1]["content"])(exchange)
    name, _, arguments = messages[-1]["content"].partition(" ")
    return (calls(name, arguments or None) if "__" in name else turn("Hello."))(exchange)


class Person:
    """Unless told otherwise, they chat at the first replica, and their browser comes back to the last."""

    def __init__(self, replicas, prefix="", **key_fields):
        self.replicas, self.name = replicas, prefix + new_user()
        self.key = replicas[0].key(**{"tools": ["notes__*"], "user_id": self.name} | key_fields)
        self.history, self.replies, self.codes = [], [], []

    def ask(self, words, at=0, **fields):
        """In a conversation of its own."""
        self.replies.append(reply := chat(self.replicas[at], self.key, words, **fields))
        return reply

    def say(self, words, at=0, **fields):
        self.history.append(user(words))
        if not (reply := self.ask(self.history, at, **fields)).error:
            self.history.append(reply.message)
        return reply

    def visit(self, url, at=-1):
        """Any replica may stand behind the public address."""
        return self.replicas[at].http.get(httpx.URL(url).raw_path.decode())

    def authorize(self, link, **choices):
        """Gives the address that the authorization server sends the browser back to."""
        url = httpx.URL(self.visit(link, at=0).headers["location"])
        with httpx.Client(verify=False) as browser:  # Only plain http, and loading certificates is slow.
            while url.path != "/oauth/callback":
                assert url.host == "127.0.0.1"
                if url.path.startswith("/interaction/"):
                    url = url.copy_with(params={"account": self.name, **choices})
                answer = browser.get(url)
                assert answer.is_redirect, answer.text
                url = url.join(answer.headers["location"])
        return url

    def sign_in(self, link):
        self.codes.append(code := code_in(self.visit(self.authorize(link))))
        return code

    def begin(self, headers=None, **fields):
        headers = {"authorization": f"Bearer {self.key}"} | (headers or {})
        return self.replicas[0].http.post("/v1/connections", json={"name": "notes"} | fields, headers=headers)

    def link(self, headers=None, **fields):
        return self.begin(headers, **fields).raise_for_status().json()["link"]

    def confirm(self, code):
        return self.replicas[-1].post("/v1/connections/confirm", self.key, code=code)

    def connect(self):
        self.confirm(self.sign_in(self.link())).raise_for_status()
        return self

    @property
    def connection(self):
        [connection] = self.replicas[0].get("/v1/connections", self.key).json()["data"]
        return connection

    @property
    def steps(self):
        """What the audit log says of their connections."""
        kinds = (each["type"] for each in self.replicas[0].audit(user=self.name))
        return [kind.removeprefix("connection_") for kind in kinds if kind.startswith("connection_")]
