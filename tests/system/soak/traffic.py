"""Clients that run errands, trying the other replica when one fails, and a clerk who decides approvals."""

import http.client
import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import httpx

from tests.support.clients import chat, function, result, user
from tests.support.gateway import MASTER_KEY
from tests.system.soak import errands, peers, routes

CLIENTS = 8
MOST_ERRANDS = 20_000
PATIENCE = 120
_PAUSE = 0.3


class Traffic:
    def __init__(self, rig, seed):
        self.rig, self.seed, self._numbers = rig, seed, itertools.count()
        self.is_called_off = False
        """Set when the soak itself has failed, so that no client sits out its patience."""
        self.decisions = {}
        """Those that the gateway acknowledged, by approval."""
        tools = rig.door(0).get("/v1/tools", rig.keys["confirm"]).raise_for_status().json()["data"]
        self._stubs = [function(tool["name"], tool["description"], tool["parameters"]) for tool in tools]

    @contextmanager
    def flowing(self):
        """On leaving, waits for the errands under way. What a client raises is raised then."""
        over, all_home = threading.Event(), threading.Event()

        def client():
            while not over.wait(_PAUSE) and (number := next(self._numbers)) < MOST_ERRANDS:
                self.run(errands.draw(self.seed, number))

        def clerk():
            while not all_home.wait(_PAUSE):
                self.decide_pending()

        with ThreadPoolExecutor(CLIENTS + 1) as pool:
            deciding, clients = pool.submit(clerk), [pool.submit(client) for _ in range(CLIENTS)]
            try:
                yield
            except BaseException:
                self.is_called_off = True
                raise
            finally:
                over.set()
                try:
                    for each in clients:
                        each.result()
                finally:
                    all_home.set()
            deciding.result()

    def run(self, errand):
        self.rig.errands[errand.name], errand.began = errand, time.time()
        if errand.leaves:
            self._ask_and_leave(errand)
        if errand.leaves and not errand.is_keyed and errand.route != "mcp":
            errand.ending = "left"
        elif errand.has_twin:
            with ThreadPoolExecutor(2) as pool:
                errand.ending = max(pool.map(self._persist, [errand] * 2, (0, 1)))
        else:
            errand.ending = self._persist(errand, errand.replica)
        errand.ended, errand.in_dialog = time.time(), False
        for trait in _traits(errand) if errand.ending == "done" else [f"errand {errand.ending}"]:
            self.rig.tally.note(trait)
        return errand

    def decide_pending(self):
        for door in self.rig.doors:
            with suppress(httpx.HTTPError):
                for approval in door.get("/v1/approvals", status="pending").raise_for_status().json()["data"]:
                    errand = self.rig.errands[peers.errand_of(approval["arguments"]["ticket"])]
                    if not errand.in_dialog:
                        self._decide(door, approval["id"], errand)

    def _decide(self, door, approval_id, errand):
        is_operators = errand.key == "approve"
        key = MASTER_KEY if is_operators else self.rig.keys[errand.key]
        if door.post(f"/v1/approvals/{approval_id}", key, approve=errand.consents).is_success:
            self.decisions[approval_id] = errand.consents
            consent = "approved by an operator" if is_operators else "confirmed out of band"
            self.rig.tally.note(consent if errand.consents else "rejected")

    def _has_time(self, errand):
        return time.time() < errand.began + PATIENCE and not self.is_called_off

    def _request(self, errand):
        fields = {"model": errand.model, "stream": errand.stream}
        fields |= {"background": True} if errand.in_background else {}
        return fields | ({"tools": self._stubs} if errand.in_dialog else {})

    def _persist(self, errand, replica):
        messages, fields = [user(f"This is {errand.name}.")], self._request(errand)
        while self._has_time(errand):
            door, key = self.rig.door(replica), self.rig.keys[errand.key]
            headers = {"idempotency-key": f"{errand.name}/{len(messages)}"} if errand.is_keyed else {}
            try:
                if errand.route == "chat":
                    reply = chat(door, key, messages, headers=headers, timeout=60, **fields)
                else:
                    reply = routes.ask(door, key, errand, headers)
            except httpx.TransportError:
                errand.answers.append((0, "connection"))
            else:
                code = reply.error["code"] if reply.error else "connection" if reply.cut else None
                errand.answers.append((reply.status, code))
                errand.run_ids |= {reply.headers.get("x-wispgate-run-id")} - {None}
                if code == "budget_exceeded":
                    return "over budget"
                if not code and errand.route == "mcp":
                    if "make the same call again" in reply.text:
                        continue
                    return "done"
                if not code and reply.calls:
                    [asked] = reply.calls
                    messages = [*messages, reply.message, result(asked, {"approved": errand.consents})]
                    self.rig.tally.note("confirmed in a dialog" if errand.consents else "rejected")
                    continue
                if not code and reply.text.endswith(errand.last_words):
                    return "done"
                if not code and not errand.steps:
                    return f"took {reply.text!r} for a whole reply"
                if not code and (ending := self._follow(errand, reply.run_id, replica)):
                    return ending
            replica += 1
            time.sleep(_PAUSE)
        return "never ended"

    def _follow(self, errand, run_id, replica):
        """A reply that ended before its run did. Gives nothing if the request is worth sending again."""
        errand.in_dialog = False
        while self._has_time(errand):
            try:
                door = self.rig.door(replica)
                run = door.get(f"/v1/runs/{run_id}", self.rig.keys[errand.key]).raise_for_status().json()
            except httpx.HTTPError:
                replica += 1
            else:
                if run["status"] == "completed":
                    return (
                        "done" if run["output_text"].endswith(errand.last_words) else "completed unfinished"
                    )
                if run["status"] not in ("running", "waiting"):
                    return "over budget" if (run["error"] or {}).get("code") == "budget_exceeded" else None
            time.sleep(_PAUSE)
        return None

    def _ask_and_leave(self, errand):
        body = json.dumps(routes.body_of(errand))
        headers = routes.HEADERS | {"authorization": f"Bearer {self.rig.keys[errand.key]}"}
        headers |= {"idempotency-key": f"{errand.name}/1"} if errand.is_keyed else {}
        port = self.rig.door(errand.replica).port
        with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", port, timeout=10)) as client:
            client.request("POST", routes.PATHS[errand.route], body, headers)
            if errand.reached.wait(3):
                self.rig.tally.note(f"client left during a {errand.mishap[0]} call")
        # Mostly enough for the gateway to notice first. The books must hold either way, but at /mcp, where
        # a result that was sent counts as received.
        time.sleep(1 if errand.route == "mcp" else 0.1)
        errand.released.set()


def _traits(errand):
    if errand.route == "mcp":
        yield "call at /mcp, repeated after leaving" if errand.leaves else "call at /mcp"
        return
    yield f"{'run' if errand.steps else 'relay'}, {'streamed' if errand.stream else 'whole'}"
    yield f"{'run' if errand.steps else 'relay'} through {errand.route}"
    if errand.in_background:
        yield "run in the background"
    if errand.has_twin:
        yield "one request sent twice at once"
    if errand.is_keyed and any(code for _, code in errand.answers):
        yield "retry with an Idempotency-Key"
