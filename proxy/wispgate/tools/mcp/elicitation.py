"""Elicitation: a server's questions to the user in the middle of a call.

Before revision 2026-07-28, the call stays open while the person answers. The run waits in the store and may
resume in any process, so the response and the call's next step both travel through the store.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from wispgate.core.ids import new_id
from wispgate.core.tool import NotConnectedError
from wispgate.core.units import MINUTE
from wispgate.store import Append, Store, StoreDownError, Trim
from wispgate.tools.json_schema.untrusted import validate_untrusted
from wispgate.tools.mcp.client import McpDeps

CANCEL = {"action": "cancel"}

_MAX_HOLD_SECONDS = 10 * MINUTE
_GRACE_SECONDS = 30
_POLL_SECONDS = 1
_YES = ("yes", "y", "true", "ok")
_NO = ("no", "n", "false")
_MAX_QUESTION_CHARS = 4000


class Form(Struct, frozen=True):
    """A server's form, which is shown to a person as text and filled from their answer."""

    message: str
    schema: dict[str, Any]

    @property
    def fields(self) -> dict[str, dict[str, Any]]:
        given = self.schema.get("properties")
        properties = given.items() if isinstance(given, dict) else ()
        return {name: field for name, field in properties if isinstance(field, dict)}

    def text(self) -> str:
        lines = [f"- {name}: {_describe_field(field)}" for name, field in self.fields.items()]
        question = "\n".join([self.message, *lines])[:_MAX_QUESTION_CHARS]
        instruction = {0: "`yes`", 1: "the value"}.get(len(self.fields), "a line of `name: value` for each")
        return f"{question}\n\nAnswer with {instruction}, or `decline`."

    async def response_to(self, answer: Any) -> dict[str, Any]:
        """Build MCP's result from an object of values or from typed text. Raises `ValueError` if invalid."""
        word = answer.strip(" \n`.").lower() if isinstance(answer, str) else None
        if word == "decline" or (word in _NO and len(self.fields) != 1):
            return {"action": "decline"}
        given = {} if word in _YES and len(self.fields) != 1 else self._parse_answer(answer)
        defaults = {name: field["default"] for name, field in self.fields.items() if "default" in field}
        values = {name: value for name, value in (defaults | given).items() if value is not None}
        for unknown in values.keys() - self.fields.keys():
            raise ValueError(f"there is no field {unknown[:100]!r}")
        if problem := await validate_untrusted("server", self.schema, values):
            raise ValueError(problem)
        return {"action": "accept", "content": values}

    def _parse_answer(self, answer: Any) -> dict[str, Any]:
        if isinstance(answer, str):
            with suppress(ValueError, RecursionError):
                return msgspec.json.decode(answer, type=dict[str, Any])
        if isinstance(answer, dict):
            return answer
        if len(self.fields) == 1:
            [(name, field)] = self.fields.items()
            if not isinstance(answer, str):
                return {name: answer}
            return {name: _parse_value(answer.strip().removeprefix(f"{name}:"), field)}
        lines = (line.strip().removeprefix("- ").partition(":") for line in str(answer).splitlines())
        texts = {name.strip(): text for name, _, text in lines if name}
        return {name: _parse_value(text, self.fields.get(name, {})) for name, text in texts.items()}


class Done(Struct, frozen=True, tag=True):
    text: str
    images: tuple[str, ...] = ()


class Failed(Struct, frozen=True, tag=True):
    message: str
    may_have_run: bool = False


class InputRequired(Struct, frozen=True, tag="Asking"):
    """The call needs the user's answers, or has to be sent again."""

    forms: dict[str, Form] = {}
    """The forms that have no response yet."""
    responses: dict[str, Any] = {}
    until: float = 0
    request_state: str | None = None
    """Since revision 2026-07-28: what the server wants back when the call is made again."""
    held: str | None = None
    """Before that revision: the channel on which the process that holds the call open awaits the response."""


Step = Done | Failed | InputRequired
"""The state of a call after a message from its server. It can be stored."""

AskUser = Callable[[Form], Awaitable[dict[str, Any]]]
_LOST = Failed("The call was lost while it waited for the user's answer.", may_have_run=True)


class HeldCall:
    """Runs a call in the background, and holds it open while the user answers its questions."""

    def __init__(self, deps: McpDeps, run_id: str, timeout: float) -> None:
        self._deps = deps
        self._run_id = run_id
        self._timeout = timeout
        self._first: asyncio.Future[Step] = asyncio.Future()
        self._question_lock = asyncio.Lock()
        self._deadline = asyncio.timeout(None)
        self._channel = ""

    async def first_step(self, send: Callable[[AskUser], Awaitable[Step]]) -> Step:
        """Start the call, and return its result or its first question."""
        task = self._deps.tasks.start("mcp call", self._run(send))
        try:
            return await self._first
        except asyncio.CancelledError:
            task.cancel()
            raise

    async def _run(self, send: Callable[[AskUser], Awaitable[Step]]) -> None:
        step: Step = _LOST
        try:
            async with self._deadline:
                step = await send(self._ask)
        except NotConnectedError as error:
            if not self._first.done():
                return self._first.set_exception(error)
        except TimeoutError:
            pass
        finally:
            with suppress(StoreDownError):
                await self._publish(step)

    async def _ask(self, form: Form) -> dict[str, Any]:
        async with self._question_lock:
            if self._first.done() and not self._channel:
                return CANCEL
            hold = min(_MAX_HOLD_SECONDS, self._deps.approval_expiry)
            now = asyncio.get_running_loop().time()
            self._deadline.reschedule(now + hold + _GRACE_SECONDS + self._timeout)
            channel = new_id("held")
            await self._publish(InputRequired({"": form}, until=time.time() + hold, held=channel))
            self._channel = channel
            deadline = time.monotonic() + hold + _GRACE_SECONDS
            while time.monotonic() < deadline:
                if response := await _receive(self._deps.store, f"{channel}/response", dict, _POLL_SECONDS):
                    return dict(response)
                if not await self._deps.is_live(self._run_id):
                    break
            self._channel = ""  # Nobody is waiting for the next step.
            return CANCEL

    async def _publish(self, step: Step) -> None:
        if self._channel:
            await _append(self._deps.store, f"{self._channel}/next", step)
        elif not self._first.done():
            self._first.set_result(step)


async def next_step(store: Store, pending: InputRequired, timeout: float) -> Step:
    """Send the user's response to the process that holds the call, and wait for what follows."""
    await _append(store, f"{pending.held}/response", pending.responses[""])
    step: Step | None = await _receive(store, f"{pending.held}/next", Step, timeout)
    return step or _LOST


async def _append(store: Store, log_name: str, value: object) -> None:
    await store.commit(Append(log_name, msgspec.json.encode(value), time.time() + _MAX_HOLD_SECONDS))


async def _receive(store: Store, log_name: str, kind: Any, seconds: float) -> Any:
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        if entries := await store.read(log_name, limit=1, wait=left):
            # It is a user's data, and from here on their run's journal holds it.
            await store.commit(Trim(log_name))
            return msgspec.json.decode(entries[0].value, type=kind)
    return None


def _describe_field(field: dict[str, Any]) -> str:
    kind = " | ".join(map(str, _choices(field))) or field.get("type", "string")
    default = f", by default {field['default']}" if "default" in field else ""
    return f"{field.get('description') or field.get('title') or ''} ({kind}{default})".lstrip()


def _choices(field: Any) -> list[Any]:
    match field:
        case {"enum": list(choices)}:
            return choices
        case {"oneOf": list(titled)} | {"anyOf": list(titled)}:
            return [item["const"] for item in titled if isinstance(item, dict) and "const" in item]
        case {"items": items}:
            return _choices(items)
    return []


def _parse_value(text: str, field: dict[str, Any]) -> Any:
    """Convert text to the field's type. What doesn't fit stays text, for the schema to reject."""
    text = text.strip()
    match field.get("type"):
        case "boolean" if text.lower() in _YES + _NO:
            return text.lower() in _YES
        case "number" | "integer":
            with suppress(ValueError):
                return msgspec.json.decode(text, type=int | float)
        case "array":
            return [item.strip() for item in text.split(",") if item.strip()]
    return text
