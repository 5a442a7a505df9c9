"""The user's side of a run: `Transcript` prints it as it happens, and `Prompter` asks what it waits for."""

import os
import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import click

from wispgate.cli.client import ApiError, Client
from wispgate.cli.terminal import escape, escape_multiline, interruptible

_MAX_VALUE_CHARS = 300
_UNFINISHED_STATUSES = ("new", "waiting", "started")
# Someone else was quicker, and the run's events will say what came of it.
_LOST_RACE_CODES = ("already_decided", "run_ended", "signal_pending")


class Transcript:
    """Prints the model's text on standard output, and everything else on standard error."""

    def __init__(self, *, streams_answer: bool) -> None:
        self._streams_answer = streams_answer
        # Reasoning is for someone who is watching, and would flood a script's log.
        self._shows_reasoning = streams_answer or sys.stderr.isatty()
        self._open_line: str | None = None
        """The kind of text that the cursor is in the middle of."""
        self._announced: set[str] = set()

    def show_delta(self, text: str, reasoning: str) -> None:
        if reasoning and self._shows_reasoning:
            self._stream("reasoning", reasoning)
        if text and self._streams_answer:
            self._stream("text", text)

    def show_round(self, text: str, calls: list[dict[str, Any]]) -> None:
        self.end_line()
        if calls and text and not self._streams_answer:
            self._stream("aside", text)
        for call in calls:
            self.show_call(call)

    def show_call(self, call: dict[str, Any]) -> None:
        name = escape(call["name"])
        if call["id"] not in self._announced:
            self._announced.add(call["id"])
            self.remark(f"-> {name} {_truncate(call['arguments'])}", "cyan")
        if call["status"] == "executed":
            self.remark(f"<- {name} {_truncate(call['result'])}", "cyan")
        elif call["status"] not in _UNFINISHED_STATUSES:
            self.remark(f"<- {name} {call['status']}: {_truncate(call['result'])}", "red")

    def show_progress(self, event: dict[str, Any]) -> None:
        amount = "/".join(f"{part:g}" for part in (event["progress"], event["total"]) if part is not None)
        self.remark(f"   {amount} {_truncate(event['message'] or '')}", "cyan")

    def remark(self, text: str, colour: str = "yellow") -> None:
        self.end_line()
        click.secho(escape(text), fg=colour, err=True)

    def end_line(self) -> None:
        if self._open_line:
            click.echo(err=self._open_line != "text")
            self._open_line = None

    def _stream(self, kind: str, text: str) -> None:
        """Print a piece of text, starting a new line if the open one holds another kind."""
        if kind != self._open_line:
            self.end_line()
        # A CRLF may come in two pieces.
        text = escape_multiline(text.replace("\r", ""))
        click.echo(text if kind == "text" else click.style(text, dim=True), nl=False, err=kind != "text")
        self._open_line = None if text.endswith("\n") else kind


def _truncate(value: Any) -> str:
    text = escape(value)
    return text if len(text) <= _MAX_VALUE_CHARS else f"{text[:_MAX_VALUE_CHARS]}... ({len(text)} characters)"


class NoTerminalError(Exception):
    """A run waits for its user, and there is no terminal to ask on."""


class Prompter:
    """Asks the user for the confirmations, answers and sign-ins that a run waits for."""

    def __init__(self, client: Client, transcript: Transcript, yes: bool) -> None:
        self._client = client
        self._transcript = transcript
        self._assume_yes = yes
        self._seen: set[tuple[str, str, str]] = set()

    async def handle_waits(self, run_id: str, waits: list[dict[str, Any]]) -> None:
        """Resolve one wait at most. The run's next event then lists those that are left."""
        # An answer goes to the first question, whichever it was meant for.
        later_questions = [wait for wait in waits if wait["kind"] == "question"][1:]
        for wait in waits:
            identity = (wait["call_id"], wait["kind"], wait.get("approval_id") or wait["until"])
            if identity in self._seen or wait in later_questions:
                continue
            self._seen.add(identity)
            try:
                if await self._resolve(run_id, wait):
                    return
            except ApiError as error:
                if error.code not in _LOST_RACE_CODES:
                    raise

    async def _resolve(self, run_id: str, wait: dict[str, Any]) -> bool:
        """Prompt for a wait and return True, or only describe one that the user can't resolve."""
        match wait["kind"]:
            case "confirm":
                return await self._confirm(f"/v1/approvals/{wait['approval_id']}")
            case "question":
                asker = f"The MCP server {wait['server']}" if "server" in wait else "The assistant"
                question = f"{asker} asks: {wait['question']}"
                prompt = f"{escape_multiline(question)}\nAnswer: "
                answer = self._ask(prompt, f"Nobody can answer. {question}")
                await self._client.request("POST", f"/v1/runs/{run_id}/signals/answer", json=answer)
                return True
            case "consent":
                await self._sign_in(wait["server"], wait["link"])
                return True
        self._transcript.remark(_describe_wait(run_id, wait))
        return False

    async def _confirm(self, route: str) -> bool:
        # Show the stored arguments in full, since they are what will run, whatever the model wrote.
        approval = await self._client.get(route)
        if approval["status"] != "pending":
            return False
        call = f"{escape(approval['tool'])} {escape(approval['arguments'])}"
        no_terminal = f"{call} needs a confirmation, and there is no terminal to ask on. --yes gives it."
        question = f"Run {call} ({approval['tier']})? [y/N] "
        approve = self._assume_yes or self._ask(question, no_terminal).strip().lower() in ("y", "yes")
        await self._client.post(route, approve=approve)
        return True

    async def _sign_in(self, server: str, link: str) -> None:
        no_terminal = f"{server} is not connected, and there is no terminal to sign in from."
        while True:
            code = self._ask(escape(f"To connect {server}, sign in at {link}") + "\nCode: ", no_terminal)
            try:
                await self._client.post("/v1/connections/confirm", code=code)
            except ApiError as error:
                self._transcript.remark(error.message)
            else:
                return

    def _ask(self, prompt: str, no_terminal: str) -> str:
        """Read a line from the terminal. If there is none, raise with `no_terminal` as the message."""
        terminal = _open_terminal() if sys.stderr.isatty() else None
        if not terminal:
            raise NoTerminalError(escape(no_terminal))
        self._transcript.end_line()
        with terminal as keys, interruptible():
            if sys.platform != "win32":
                import termios

                # What was typed or pasted before the question was shown can't be its answer.
                termios.tcflush(keys.fileno(), termios.TCIFLUSH)
            click.secho(prompt, bold=True, nl=False, err=True)
            line = b""
            try:
                line = keys.readline()
            finally:
                if not line.endswith(b"\n"):
                    click.echo(err=True)
        if not line:
            raise KeyboardInterrupt  # Ctrl-D is no answer either.
        return str(line.decode(sys.stderr.encoding, errors="replace").rstrip("\r\n"))


def _open_terminal() -> Any:
    """Open the terminal that prompts appear on, since standard input may be a pipe."""
    if sys.stdin and sys.stdin.isatty():
        return nullcontext(sys.stdin.buffer)
    with suppress(OSError):
        return Path("CONIN$" if sys.platform == "win32" else os.ttyname(sys.stderr.fileno())).open("rb")
    return None


def _describe_wait(run_id: str, wait: dict[str, Any]) -> str:
    match wait["kind"]:
        case "approve":
            what = f"for an operator: wispgate approvals approve {wait['approval_id']}"
        case "signal":
            what = f"for a signal: wispgate runs signal {run_id} {wait['signal']}"
        case "timer":
            what = f"until {wait['until']}"
        case _:
            what = "for another call to finish"
    return f"{wait['tool']} waits {what}"
