"""Runs the tour: a scripted conversation with the starter project, explained step by step."""

import json
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import httpx

from wispgate.core.sanitize import escape_unprintable
from wispgate.demo.gateway import http_client, temporary_gateway
from wispgate.demo.screen import Screen

_OPENING = """\
A web page talks to a model through Wispgate, which runs the model's tools on the server, asks before \
the risky ones and records everything.

The gateway, key, tools and audit log here are real. [bold]The model is scripted[/], so this tour needs no \
provider key or network."""

_FIRST_COMMANDS = ["wispgate init my-gateway", "cd my-gateway", "wispgate serve"]
_REAL_MODEL = """\
For a real model, put OPENAI_API_KEY in .env and uncomment gpt-6.2-sol in wispgate.yaml. \
Anthropic, Gemini, Ollama and any OpenAI-compatible server work too."""


def run(screen: Screen, write_starter: Callable[[Path], object]) -> None:
    screen.box("Wispgate", _OPENING)
    with (
        temporary_gateway(write_starter) as gateway,
        http_client(gateway.url, gateway.master_key) as operator,
    ):
        with http_client(gateway.url, _mint_key(screen, operator)) as page:
            _run_conversation(screen, page)
        _show_audit_trail(screen, operator)
    screen.step("Your turn", "That gateway and its files are gone. These commands give you the same one.")
    screen.commands([*_activation_commands(), *_FIRST_COMMANDS])
    screen.box("A real model", _REAL_MODEL)


def _mint_key(screen: Screen, operator: httpx.Client) -> str:
    screen.step("A key for one user", "It is all that the page holds. Provider keys stay on the server.")
    body = {"user_id": "ada", "models": ["demo"], "tools": ["*"], "duration": "1h"}
    key = operator.post("/key/generate", json=body).raise_for_status().json()
    screen.say("gateway", f"listening on {operator.base_url}")
    screen.say("gateway", f"created {key['key_name']} for ada, good for one hour")
    return str(key["key"])


def _run_conversation(screen: Screen, page: httpx.Client) -> None:
    agent = PageAgent(page, "demo", screen.confirm)
    for tool in agent.tools:
        screen.say("gateway", f"granted {tool['name']} ({tool['tier']})")

    def exchange(question: str) -> None:
        screen.say("you", question)
        screen.stream("model", agent.ask(question))
        for call in page.get(f"/v1/runs/{agent.run_id}").raise_for_status().json()["tool_calls"]:
            screen.say("gateway", f"{call['status']} {call['name']} {_one_line(call['arguments'])}")

    screen.step("A read runs at once", "The tool runs on the server. The page gets one streamed answer.")
    exchange("What's on my list?")
    screen.step("A delete waits for you", "The page's own dialog asks. Only the stored arguments can run.")
    exchange("Delete task 2.")
    screen.step("The list again", "It shows what you decided.")
    exchange("What's on my list now?")


def _show_audit_trail(screen: Screen, operator: httpx.Client) -> None:
    screen.step("The audit trail", "Every step is on record. These are the delete's.")
    trail = operator.get("/admin/audit", params={"function": "delete_task"}).raise_for_status().json()["data"]
    rows = []
    for record in trail:
        detail = next((_one_line(record[name]) for name in ("result", "error", "args") if name in record), "")
        rows.append([record["timestamp"][11:], record["user"], record["type"], detail])
    screen.table(["time", "user", "record", "detail"], rows)


def _one_line(value: Any) -> str:
    return escape_unprintable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _activation_commands() -> list[str]:
    """Return the command that activates this virtualenv, which after `make demo` isn't on the PATH."""
    script = Path(sys.executable).with_name("activate")
    if shutil.which("wispgate") or not script.exists():
        return []
    if script.is_relative_to(Path.cwd()):
        script = script.relative_to(Path.cwd())
    return [f"source {shlex.quote(str(script))}"]


class PageAgent:
    """Does all that an agent in a web page must: it streams chat completions, and confirms stubs."""

    def __init__(self, http: httpx.Client, model: str, confirm: Callable[[str, str], bool]) -> None:
        self.tools: list[dict[str, Any]] = http.get("/v1/tools").raise_for_status().json()["data"]
        self.run_id = ""
        self._http = http
        self._confirm = confirm
        """The page's dialog. It is given a tool's name and the call's arguments."""
        self._request = {"model": model, "stream": True, "tools": list(map(_stub_for, self.tools))}
        self._history: list[dict[str, Any]] = []

    def ask(self, question: str) -> Iterator[str]:
        """Yield the answer's text as it arrives."""
        self._history.append({"role": "user", "content": question})
        messages = list(self._history)
        while True:
            text = ""
            calls = []
            for delta in self._stream(messages):
                # The gateway sends each call whole, once it has validated it.
                calls += delta.get("tool_calls", [])
                if piece := delta.get("content"):
                    text += piece
                    yield piece
            if not calls:
                break
            messages.append({"role": "assistant", "content": text, "tool_calls": calls})
            messages += map(self._decide, calls)
        # A page keeps only text between turns. The gateway puts the tool rounds back.
        self._history.append({"role": "assistant", "content": text})

    def _stream(self, messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        body = self._request | {"messages": messages}
        with self._http.stream("POST", "/v1/chat/completions", json=body) as response:
            self.run_id = response.raise_for_status().headers["x-wispgate-run-id"]
            for line in response.iter_lines():
                if line.startswith("data: {"):
                    chunk = json.loads(line.removeprefix("data: "))
                    yield from (choice["delta"] for choice in chunk.get("choices", []))

    def _decide(self, call: dict[str, Any]) -> dict[str, Any]:
        approved = self._confirm(call["function"]["name"], call["function"]["arguments"])
        return {"role": "tool", "tool_call_id": call["id"], "content": json.dumps({"approved": approved})}


def _stub_for(tool: dict[str, Any]) -> dict[str, Any]:
    function = {name: tool[name] for name in ("name", "description", "parameters")}
    return {"type": "function", "function": function}
