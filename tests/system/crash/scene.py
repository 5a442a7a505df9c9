"""One run, played to its end whatever kills the gateway."""

import time
from contextlib import suppress

import httpx

from tests.support.clients import user
from tests.support.providers.provider import call, stream, text, turn


class Scene:
    """Plays the model, the tools' API, the client and the approver, and restarts the gateway when it dies."""

    def __init__(self, gateway, provider, api, point):
        self.gateway, self.api, self.point = gateway, api, point
        self.deaths, self.approved, self.seen = [], [], []
        self.key = gateway.key(
            tools=["*", "wait_for_signal", "spawn_subagent"], user_id="ada", policy="mixed", max_budget=5
        )
        provider.otherwise = self.model
        api.handlers = dict.fromkeys(("GET", "POST", "DELETE"), self.tool)
        (gateway.directory / "crash-at").write_text(point)

    def model(self, exchange):
        rounds = [
            turn("Looking.", call("list_tasks"), call("add_task", {"title": "Milk"})),
            turn("", call("delete_task", {"id": 22})),
            turn("", call("wait_for_signal", {"name": "paid"})),
            turn("All done."),
        ]
        number = sum(message["role"] == "assistant" for message in exchange.received.json["messages"])
        if number == 3 and self.point == "in the model's text" and not self.deaths:
            dying = stream(text("All"), lambda _: time.sleep(0.6), lambda _: self.gateway.process.kill())
            return dying(exchange)
        return rounds[number](exchange)

    def tool(self, exchange):
        if self.point == f"in {exchange.command}" and not self.deaths:
            self.gateway.process.kill()
            self.gateway.process.wait()
        exchange.reply({"done": True})

    def play(self):
        run_id, has_signalled, deadline = None, False, time.monotonic() + 60
        while time.monotonic() < deadline:
            if self.gateway.process.poll() is not None:
                self.deaths.append(self.gateway.process.returncode)
                self.gateway.start()
            with suppress(httpx.TransportError):
                run_id = run_id or self.begin()
                records = self.gateway.audit()
                assert records[: len(self.seen)] == self.seen, "a record that had been read was lost"
                self.seen = records
                run = self.gateway.run(run_id)
                if run["status"] not in ("running", "waiting"):
                    return run
                for wait in run["waits"]:
                    if wait["kind"] == "confirm" and wait["approval_id"] not in self.approved:
                        route = f"/v1/approvals/{wait['approval_id']}"
                        self.gateway.post(route, self.key, approve=True).raise_for_status()
                        self.approved.append(wait["approval_id"])
                    elif wait["kind"] == "signal" and not has_signalled:
                        has_signalled = self.gateway.post(f"/v1/runs/{run_id}/signals/paid").is_success
            time.sleep(0.03)
        raise AssertionError("the run never ended")

    def begin(self):
        body = {"model": "chat", "messages": [user("Tidy up.")], "background": True, "stream": True}
        headers = {"authorization": f"Bearer {self.key}", "idempotency-key": "once"}
        with self.gateway.http.stream("POST", "/v1/chat/completions", json=body, headers=headers) as reply:
            return reply.headers["x-wispgate-run-id"]
