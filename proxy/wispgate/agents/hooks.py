"""Runs the operator's hooks: functions that see a request, result or record, and may change or refuse it."""

import asyncio
import time
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Literal, TypeVar

import msgspec
import structlog
from msgspec import Struct
from msgspec.structs import asdict, replace

from wispgate.audit.search import Filter, search
from wispgate.config import Config
from wispgate.config.schema.agents import HooksConfig
from wispgate.core.background import repeat
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError, SetupError
from wispgate.core.ids import digest
from wispgate.core.messages import Message, Prompt
from wispgate.core.sanitize import Secrets
from wispgate.core.tool import HookContext, Refused
from wispgate.store import ConflictError, Put, Store
from wispgate.tools.configured import as_setup_error
from wispgate.tools.python import python_handler
from wispgate.wire.chat import conversation
from wispgate.wire.fields import parse_raw

# The gateway has acted on these already.
_READ_ONLY_FIELDS = ("model", "stream", "tools", "n")
_AUDIT_CURSOR_KEY = "audit-hook-cursor"
_AUDIT_PAGE_SIZE = 100
_AUDIT_POLL_SECONDS = 0.5
_AUDIT_RETRY_SECONDS = 5
_AUDIT_LEASE_SECONDS = 30

log = structlog.get_logger()

T = TypeVar("T")
Point = Literal["before_request", "after_response", "before_tool", "after_tool", "on_error", "on_audit"]
_Hook = tuple[str, Callable[[Any, HookContext], Awaitable[Any]]]


class HookError(GatewayError):
    """A hook refused or failed. Either way, the value that it was given goes no further."""


class Hooks:
    """The imported hooks of the gateway and of each agent. Raises `SetupError` if one can't be imported."""

    def __init__(self, config: Config, secrets: Secrets) -> None:
        settings = config.settings
        self._secrets = secrets
        self._timeout = settings.limits.hook
        shared = _load_hooks(settings.hooks, config, "hooks")
        self._by_agent: dict[str | None, dict[str, list[_Hook]]] = {None: shared}
        for name, agent in settings.agents.items():
            if agent.hooks.on_audit:
                raise SetupError(
                    f"{config.path}: agents.{name}.hooks.on_audit: move it to the top-level `hooks`"
                )
            own = _load_hooks(agent.hooks, config, f"agents.{name}.hooks")
            self._by_agent[name] = {point: shared[point] + own[point] for point in shared}

    def has(self, agent: str | None, *points: Point) -> bool:
        return any(self._hooks_at(agent, point) for point in points)

    async def apply(
        self, point: Point, value: T, context: HookContext, check: Callable[[T], object] | None = None
    ) -> T:
        """Pass a value through the hooks at a point. A hook that returns None passes on what it was given."""
        for name, hook in self._hooks_at(context.agent, point):
            task = asyncio.ensure_future(hook(value, context))
            try:
                # Not `timeout`, which a hook that swallows cancellation would outlast.
                done, _ = await asyncio.wait([task], timeout=self._timeout)
                if not done:
                    raise TimeoutError(f"it didn't finish within {self._timeout:g} s (limits.hook)")
                if task.cancelled():
                    raise RuntimeError("it was cancelled from within")
                result = task.result()
                if not isinstance(result, type(value) | None):
                    raise TypeError(
                        f"it returned a {type(result).__name__}, not a {type(value).__name__} or None"
                    )
                value = value if result is None else result
                if check:
                    check(value)
            except Refused as refusal:
                raise HookError(
                    403, "refused_by_hook", self._secrets.scrub(str(refusal)) or "Refused."
                ) from None
            except Exception as error:
                trace = self._secrets.scrub("".join(traceback.format_exception(error)))
                log.error("hook failed", point=point, hook=name, run_id=context.run_id, traceback=trace)
                raise HookError(
                    500, "hook_failed", f"A `{point}` hook failed. The gateway's log has the cause."
                ) from None
            finally:
                task.cancel()
        return value

    async def rewrite_error(self, message: str, context: HookContext) -> str:
        """Pass a message through `on_error`. If that fails, drop the message, which it may have hidden."""
        try:
            return await self.apply("on_error", message, context)
        except HookError as error:
            return error.problem.message

    def _hooks_at(self, agent: str | None, point: Point) -> list[_Hook]:
        return self._by_agent.get(agent, self._by_agent[None])[point]


def hook_context_for(caller: Caller, run_id: str | None, **fields: Any) -> HookContext:
    return HookContext(run_id=run_id, user=caller.user, key_id=caller.key_id, agent=caller.agent, **fields)


def _load_hooks(hooks: HooksConfig, config: Config, setting: str) -> dict[str, list[_Hook]]:
    loaded: dict[str, list[Any]] = {}
    for point, names in asdict(hooks).items():
        with as_setup_error(config, f"{setting}.{point}"):
            loaded[point] = [(name, python_handler(name, config.path.parent)) for name in names]
    return loaded


async def apply_before_request(hooks: Hooks, prompt: Prompt, context: HookContext) -> Prompt:
    """Show a model call to the `before_request` hooks as a plain request, and apply their changes."""
    if not hooks.has(context.agent, "before_request"):
        return prompt
    messages = prompt.messages or []
    encoded = list(map(conversation.encode_message, messages))
    unchanged = dict(zip(map(digest, encoded), messages, strict=True))
    original = prompt.fields | {"model": prompt.model, "messages": encoded}

    def to_prompt(request: dict[str, Any]) -> Prompt:
        fields = parse_raw(request)
        for name in _READ_ONLY_FIELDS:
            if fields.get(name) != original.get(name):
                raise ValueError(f"it changed `{name}`, which no hook can")
        returned = [
            unchanged.get(digest(message)) or _decode_changed_message(message, prompt)
            for message in fields.pop("messages")
        ]
        return replace(prompt, fields=fields, messages=returned)

    return to_prompt(await hooks.apply("before_request", parse_raw(original), context, to_prompt))


def _decode_changed_message(fields: dict[str, Any], prompt: Prompt) -> Message:
    """Decode a message whose parts are in the client's API. An assistant's loses any signed reasoning."""
    [message] = conversation.read_conversation({"messages": [fields]})
    has_parts = isinstance(message.content, list) or message.opaque
    return replace(message, api=prompt.api) if has_parts and prompt.api != "embeddings" else message


class _AuditCursor(Struct, frozen=True):
    position: int = 0
    leased_until: float = 0


async def deliver_audit_records(store: Store, current_hooks: Callable[[], Hooks]) -> None:
    """Pass each audit record to the `on_audit` hooks: in order, at least once, on one replica at a time."""

    async def deliver() -> None:
        with suppress(ConflictError):
            while current_hooks().has(None, "on_audit") and await _deliver_audit_page(store, current_hooks()):
                pass

    await repeat("on_audit delivery", deliver, every=_AUDIT_POLL_SECONDS)


async def _deliver_audit_page(store: Store, hooks: Hooks) -> bool:
    """Lease the cursor and deliver the next records. Return False if there was nothing to do."""
    stored = await store.get(_AUDIT_CURSOR_KEY)
    cursor = msgspec.json.decode(stored.value, type=_AuditCursor) if stored else _AuditCursor()
    if time.time() < cursor.leased_until:
        return False
    records, _ = await search(store, Filter(), after=cursor.position, limit=_AUDIT_PAGE_SIZE)
    if not records:
        return False

    async def save(position: int, leased_until: float, version: int) -> int:
        value = msgspec.json.encode(_AuditCursor(position, leased_until))
        return (await store.commit(Put(_AUDIT_CURSOR_KEY, value, version)))[0]

    position = cursor.position
    lease_ends = time.time() + _AUDIT_LEASE_SECONDS
    version = await save(position, lease_ends, stored.version if stored else 0)
    retry_at = 0.0
    for record in records:
        if time.time() > lease_ends - _AUDIT_LEASE_SECONDS / 2:
            break
        number = record["id"]  # Read first, since a hook may change the record.
        ids = {name: record.get(name) for name in ("run_id", "key_id", "call_id")}
        try:
            await hooks.apply("on_audit", record, HookContext(**ids))
        except HookError:
            retry_at = time.time() + _AUDIT_RETRY_SECONDS
            break
        position = number
    await save(position, retry_at, version)
    return True
