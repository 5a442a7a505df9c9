"""The client that the conformance suite starts: a real gateway, and a model, user and browser to use it.

It speaks neither MCP nor OAuth itself. It prints what the gateway told it, as JSON, and exits with an
error only if something happened that no scenario calls for.
"""

import html
import json
import os
import re
import signal
import sys
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from tests.support.clients import in_background
from tests.support.gateway import Gateway
from tests.support.providers.provider import Provider, calls, turn
from tests.support.servers import eventually

# The suite expects this host in a client ID metadata document's URL. It is never dialled.
PUBLIC_URL = "https://conformance-test.local"
PREFIX = "suite__"
CONNECT = "connect"

_LOOPBACK = ("localhost", "127.0.0.1")
_SAMPLES = {"string": "text", "number": 2, "integer": 2, "boolean": True, "object": {}, "array": []}


class SignInError(Exception):
    """With what the gateway's page said."""


@dataclass
class User:
    gateway: Gateway
    model: Provider
    key: str
    calls: list = field(default_factory=list)

    def tools(self):
        listed = self.gateway.get("/v1/tools", self.key).raise_for_status().json()["data"]
        return {tool["name"].removeprefix(PREFIX): tool["parameters"] for tool in listed}

    def use(self, tool, arguments):
        """Has the model call a tool, and gives the run whatever it waits for. Says if the tool ran."""
        self.model.reset()
        self.model.will(calls(PREFIX + tool, arguments), turn("Done."))
        run_id = in_background(self.gateway, self.key, f"Request {len(self.calls)}")
        try:
            [call] = self._see_through(run_id)["tool_calls"]
            status, told = call["status"], call["result"]
        except SignInError as refusal:
            status, told = "sign_in_refused", str(refusal)
        self.calls.append({"tool": tool, "status": status, "told": told})
        return status == "executed"

    def _see_through(self, run_id):
        answered = []

        def news():
            run = self.gateway.run(run_id)
            assert run["status"] in ("running", "waiting", "completed"), run
            is_new = run["status"] == "completed" or (run["waits"] and run["waits"] not in answered)
            return is_new and run

        while (run := eventually(news, 30))["waits"]:
            answered.append(run["waits"])
            self._answer(run_id, *run["waits"])
        return run

    def _answer(self, run_id, wait):
        if wait["kind"] == "consent":
            answer = self.gateway.post("/v1/connections/confirm", self.key, code=self._browse(wait["link"]))
        else:
            # Fields with a default are left for the gateway to fill in.
            fields = wait["schema"]["properties"]
            values = {name: _sample(each) for name, each in fields.items() if "default" not in each}
            answer = self.gateway.post(f"/v1/runs/{run_id}/signals/answer", self.key, **values)
        answer.raise_for_status()

    def _browse(self, url):
        """Follows a sign-in link to the gateway's last page, and gives the code on it."""
        while True:
            if is_ours := url.startswith(f"{PUBLIC_URL}/"):
                url = self.gateway.url + url.removeprefix(PUBLIC_URL)
            assert urlsplit(url).hostname in _LOOPBACK, url
            page = self.gateway.http.get(url)
            if not page.next_request:
                break
            url = str(page.next_request.url)
        assert is_ours, f"{url} answered {page.status_code}: {page.text}"
        if page.is_success:
            return re.search(r"<code[^>]*>(.+?)</code>", page.text)[1]
        raise SignInError(html.unescape(re.search(r"<p>(.+?)</p>", page.text)[1]))


def _sample(schema):
    return _SAMPLES[schema.get("type", "string")]


def _calls_of(tools):
    for name, schema in tools.items():
        yield name, {each: _sample(schema["properties"][each]) for each in schema.get("required", ())}


def play(user, context):
    if CONNECT in user.tools() and not user.use(CONNECT, {}):
        return
    given = [(call["name"], call["arguments"]) for call in context.get("toolCalls", ())]
    for tool, arguments in given or _calls_of(user.tools()):
        # The gate refuses a null that the tool's own schema forbids. A model would then leave it out.
        if not user.use(tool, arguments) and None in arguments.values():
            user.use(tool, {name: value for name, value in arguments.items() if value is not None})


def config_for(url, scenario, context, model):
    server = {"url": url, "tiers": {"*": "read"}, "labels": {"*": []}}
    if scenario.startswith("auth/"):
        server["auth"] = "oauth"
        server |= {name: context[name] for name in ("client_id", "client_secret") if name in context}
    return {
        "public_url": PUBLIC_URL,
        "egress": {"allow": list(_LOOPBACK)},
        "models": {"chat": {"base_url": f"{model.url}/v1", "model": "real"}},
        "mcp_servers": {"suite": server},
    }


def main(url):
    # So that the gateway is stopped too if the suite gives up on us.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    with (
        TemporaryDirectory() as directory,
        closing(Provider()) as model,
        Gateway(Path(directory), config_for(url, scenario, context, model)) as gateway,
    ):
        # Unlike /v1/tools, this waits for the server however slow the machine is.
        [server] = gateway.get("/admin/mcp").raise_for_status().json()["data"]
        user = User(gateway, model, gateway.key(tools=["*"], user_id="ada"))
        try:
            play(user, context)
        finally:
            print(gateway.log, file=sys.stderr)
        assert not [line for line in gateway.log_lines() if line.get("level") == "error"]
        print(json.dumps({"server": server, "calls": user.calls}))


if __name__ == "__main__":
    main(sys.argv[-1])
