"""One turn: a run, shown from its events, since its reply hides the tool calls."""

import asyncio
import json
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

import click

from wispgate.cli.chat.person import NobodyToAskError, Person
from wispgate.cli.chat.screen import Screen
from wispgate.cli.client import Client, RefusedError
from wispgate.core.printable import printable

_CUT_SHORT = {"length": "the output limit", "content_filter": "the provider's content filter"}
REFUSALS = (400, 403, 404, 413, 422)
"""Statuses that blame what a request held. Kept in the history, it would fail every later turn too."""


@dataclass(frozen=True, slots=True)
class Outcome:
    run: dict[str, Any]
    response: str | None
    """The last round's text. None unless the run completed."""
    error: str | None

    def as_json(self) -> dict[str, Any]:
        facts = {name: self.run[name] for name in ("tool_calls", "usage", "duration_ms", "model", "status")}
        return {"response": self.response, **facts, "run_id": self.run["id"], "error": self.error}


class Turn:
    def __init__(self, client: Client, screen: Screen, person: Person) -> None:
        self._client, self._screen, self._person = client, screen, person
        self._taking: asyncio.Task[Any] | None = None
        self._run_id, self._round = "", ""
        self._answer: str | None = None
        self._finish, self._is_complete, self._is_refused = "stop", False, False
        self._calls: list[dict[str, Any]] = []

    async def take(self, model: str, messages: list[dict[str, Any]]) -> Outcome:
        self._taking = asyncio.current_task()
        try:
            return await self._follow(model, messages)
        except RefusedError as error:
            self._is_refused = not self._run_id and error.status in REFUSALS
            raise

    async def _follow(self, model: str, messages: list[dict[str, Any]]) -> Outcome:
        async with self._client.attending({"model": model, "messages": messages}) as (self._run_id, failure):
            route = f"/v1/runs/{self._run_id}"
            if failure:
                return Outcome(self._note_end(await self._client.get(route)), None, failure)
            try:
                async with aclosing(self._client.follow(f"{route}/events")) as events:
                    async for event in events:
                        await self._read(event)
            except NobodyToAskError as error:
                return Outcome(await self._client.post(f"{route}/cancel"), None, str(error))
        run = self._note_end(await self._client.get(route))
        if run["status"] != "completed":
            why = run["error"]["message"] if run["error"] else f"The run is {run['status']}."
            return Outcome(run, None, printable(why))
        self._is_complete, cause = True, _CUT_SHORT.get(self._finish)
        return Outcome(run, self._answer or "", cause and f"The answer was cut short by {cause}.")

    async def cancel(self) -> None:
        if self._taking:
            self._taking.cancel()
            await asyncio.gather(self._taking, return_exceptions=True)
        if not (run_id := self._run_id):
            return  # Its reply hadn't begun, so closing the connection has stopped it.
        try:
            run = await self._client.post(f"/v1/runs/{run_id}/cancel")
        except click.ClickException:
            self._screen.remark(f"The run may still be going. To stop it: wispgate runs cancel {run_id}")
        else:
            self._note_end(run)
            if run["status"] == "running":
                self._screen.remark("A write that is under way finishes first.")

    def for_history(self) -> list[dict[str, Any]] | None:
        """The messages that stand for the reply in later turns. None leaves the user's message out too."""
        if self._is_complete:
            return [{"role": "assistant", "content": self._answer or ""}]
        if self._is_refused:
            return None
        if not self._round:
            # By this mark the gateway puts the run's finished rounds back.
            mark = {"role": "assistant", "content": f"[Wispgate {self._run_id}] This turn was not finished."}
            return [mark] if self._run_id else []
        # The mark would replace the unfinished text too. A call's id finds the run and keeps the text.
        calls = [message for call in self._calls if "parent_id" not in call for message in _messages_of(call)]
        return [*calls, {"role": "assistant", "content": self._round}]

    def _note_end(self, run: dict[str, Any]) -> dict[str, Any]:
        self._calls = run["tool_calls"]
        status = run["error"] and run["error"].get("status")
        self._is_refused = status in REFUSALS and not (self._calls or self._round)
        return run

    async def _read(self, event: dict[str, Any]) -> None:
        match event["type"]:
            case "running" if event["restarts_round"] and self._round:
                self._round = ""
                self._screen.remark("The model starts this answer again.")
            case "delta":
                self._round += event["text"]
                self._screen.delta(event["text"], event["reasoning"])
            case "round":
                self._answer, self._round, self._finish = self._round, "", event["finish_reason"]
                self._calls += event["tool_calls"]
                self._screen.round(self._answer, event["tool_calls"])
            case "tool_call":
                self._screen.call(event)
            case "progress":
                self._screen.progress(event)
            case "waiting":
                await self._person.attend(self._run_id, event["waits"])


def _messages_of(call: dict[str, Any]) -> list[dict[str, Any]]:
    function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
    return [
        {"role": "assistant", "tool_calls": [{"id": call["id"], "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": call["id"], "content": call["result"] or ""},
    ]
