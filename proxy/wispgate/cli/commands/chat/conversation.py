"""Holds a conversation with the gateway, in which each turn is one run."""

import asyncio
import json
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, aclosing, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import click

from wispgate.cli.client import ApiError, Client
from wispgate.cli.client.transports import auth_header, loopback_client, remote_client
from wispgate.cli.commands.chat.screen import NoTerminalError, Prompter, Transcript
from wispgate.cli.terminal import CommandError
from wispgate.core.sanitize import escape_unprintable

_TRUNCATION_CAUSES = {"length": "the output limit", "content_filter": "the provider's content filter"}
_REQUEST_ERROR_STATUSES = (400, 403, 404, 413, 422)
"""Statuses that blame what a request held. Kept in the history, it would fail every later turn too."""


@dataclass(frozen=True, slots=True)
class TurnResult:
    run: dict[str, Any]
    response: str | None
    """The last round's text. None unless the run completed."""
    error: str | None

    def to_json(self) -> dict[str, Any]:
        fields = {name: self.run[name] for name in ("tool_calls", "usage", "duration_ms", "model", "status")}
        return {"response": self.response, **fields, "run_id": self.run["id"], "error": self.error}


@dataclass
class Conversation:
    """Keeps the history. The event loop runs only during a turn, so reading a message can simply block."""

    model: str
    _loop: asyncio.Runner
    _client: Client
    _transcript: Transcript
    _prompter: Prompter
    _history: list[dict[str, Any]] = field(default_factory=list)

    def send(self, text: str) -> TurnResult:
        """Run one turn. Any exception cancels its run, which must not go on unseen."""
        turn = ChatTurn(self._client, self._transcript, self._prompter)
        message = {"role": "user", "content": text}
        try:
            return self._loop.run(turn.run(self.model, [*self._history, message]))
        except BaseException:
            self._loop.run(turn.cancel())
            raise
        finally:
            if (reply := turn.history_messages()) is not None:
                self._history += [message, *reply]
            self._transcript.end_line()


@contextmanager
def open_conversation(
    transcript: Transcript,
    *,
    config_path: Path,
    url: str | None,
    key: str | None,
    user: str | None,
    model: str | None,
    yes: bool,
) -> Iterator[Conversation]:
    """Connect to the gateway at `url`, or start a local one, and choose the model and the key."""
    if user is not None and (url is not None or key is not None):
        raise click.UsageError(
            "With --url or --key, the user is the key's: `wispgate keys create --user-id`."
        )
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):
        number = getattr(signal, name)
        if signal.getsignal(number) is not signal.SIG_IGN:  # nohup ignores it on purpose.
            signal.signal(number, _exit_on_signal)
    with ExitStack() as stack:
        if url is None:
            from wispgate.cli.commands.chat import local

            config, address = stack.enter_context(local.local_gateway(config_path))
            http = loopback_client(address, config.settings.master_key if key is None else key)
        else:
            http = remote_client(url, key, config_path)
        client = Client(http)
        loop = stack.enter_context(asyncio.Runner())
        stack.callback(lambda: loop.run(http.aclose()))
        model = model or loop.run(_default_model(client))
        if url is None and key is None:
            user = "local" if user is None else user
            key = loop.run(local.ensure_user_key(client, config.settings, user, model))
            http.headers.update(auth_header(key))
        yield Conversation(model, loop, client, transcript, Prompter(client, transcript, yes))


def _exit_on_signal(number: int, _: object) -> None:
    """Exit by raising an exception, so that the run is cancelled on the way out."""
    # Python's own handler is in place except while the loop turns, where any task could be hit.
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        with suppress(RuntimeError):
            asyncio.get_running_loop().call_soon_threadsafe(sys.exit, 128 + number)
            return
    sys.exit(128 + number)


async def _default_model(client: Client) -> str:
    """Return the only agent, or else the only model."""
    listed = (await client.get("/v1/models"))["data"]
    agents = [model["id"] for model in listed if model.get("agent")]
    match agents or [model["id"] for model in listed if not model.get("wildcard")]:
        case [name] if "*" not in name:
            return str(name)
        case []:
            raise CommandError("No agent or model is listed. Name one with --model.")
        case names:
            raise CommandError(f"Choose one with --model: {', '.join(names)}.")


@dataclass
class ChatTurn:
    """Starts one run and shows it from its events, since its reply hides the tool calls."""

    _client: Client
    _transcript: Transcript
    _prompter: Prompter
    _task: asyncio.Task[Any] | None = None
    _run_id: str = ""
    _round_text: str = ""
    _answer: str | None = None
    _finish_reason: str = "stop"
    _is_complete: bool = False
    _is_refused: bool = False
    _calls: list[dict[str, Any]] = field(default_factory=list)

    async def run(self, model: str, messages: list[dict[str, Any]]) -> TurnResult:
        self._task = asyncio.current_task()
        try:
            return await self._follow(model, messages)
        except ApiError as error:
            self._is_refused = not self._run_id and error.status in _REQUEST_ERROR_STATUSES
            raise

    async def _follow(self, model: str, messages: list[dict[str, Any]]) -> TurnResult:
        async with self._client.start_run(model, messages) as (self._run_id, failure):
            route = f"/v1/runs/{self._run_id}"
            if failure:
                return TurnResult(self._record_end(await self._client.get(route)), None, failure)
            try:
                async with aclosing(self._client.follow_events(f"{route}/events")) as events:
                    async for event in events:
                        await self._on_event(event)
            except NoTerminalError as error:
                return TurnResult(await self._client.post(f"{route}/cancel"), None, str(error))
        run = self._record_end(await self._client.get(route))
        if run["status"] != "completed":
            reason = run["error"]["message"] if run["error"] else f"The run is {run['status']}."
            return TurnResult(run, None, escape_unprintable(reason))
        self._is_complete = True
        cause = _TRUNCATION_CAUSES.get(self._finish_reason)
        return TurnResult(run, self._answer or "", cause and f"The answer was cut short by {cause}.")

    async def cancel(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)
        if not (run_id := self._run_id):
            return  # Its reply hadn't begun, so closing the connection has stopped it.
        try:
            run = await self._client.post(f"/v1/runs/{run_id}/cancel")
        except CommandError:
            self._transcript.remark(f"The run may still be going. To stop it: wispgate runs cancel {run_id}")
        else:
            self._record_end(run)
            if run["status"] == "running":
                self._transcript.remark("A write that is under way finishes first.")

    def history_messages(self) -> list[dict[str, Any]] | None:
        """Return the messages that stand for the reply in later turns. None drops the user's message too."""
        if self._is_complete:
            return [{"role": "assistant", "content": self._answer or ""}]
        if self._is_refused:
            return None
        if not self._round_text:
            # The gateway restores the run's finished rounds in place of this marker.
            marker = f"[Wispgate {self._run_id}] This turn was not finished."
            return [{"role": "assistant", "content": marker}] if self._run_id else []
        # The marker would replace the unfinished text too. A call's id finds the run and keeps the text.
        calls = [call for call in self._calls if "parent_id" not in call]
        return [*chain(*map(_call_messages, calls)), {"role": "assistant", "content": self._round_text}]

    def _record_end(self, run: dict[str, Any]) -> dict[str, Any]:
        self._calls = run["tool_calls"]
        status = run["error"] and run["error"].get("status")
        self._is_refused = status in _REQUEST_ERROR_STATUSES and not (self._calls or self._round_text)
        return run

    async def _on_event(self, event: dict[str, Any]) -> None:
        match event["type"]:
            case "running" if event["restarts_round"] and self._round_text:
                self._round_text = ""
                self._transcript.remark("The model starts this answer again.")
            case "delta":
                self._round_text += event["text"]
                self._transcript.show_delta(event["text"], event["reasoning"])
            case "round":
                self._answer = self._round_text
                self._round_text = ""
                self._finish_reason = event["finish_reason"]
                self._calls += event["tool_calls"]
                self._transcript.show_round(self._answer, event["tool_calls"])
            case "tool_call":
                self._transcript.show_call(event)
            case "progress":
                self._transcript.show_progress(event)
            case "waiting":
                await self._prompter.handle_waits(self._run_id, event["waits"])


def _call_messages(call: dict[str, Any]) -> list[dict[str, Any]]:
    function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
    return [
        {"role": "assistant", "tool_calls": [{"id": call["id"], "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": call["id"], "content": call["result"] or ""},
    ]
