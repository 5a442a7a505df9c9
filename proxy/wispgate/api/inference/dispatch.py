"""The path of a request for a model's turn, in any API: it is parsed, then relayed or answered by a run."""

import random
from collections.abc import Awaitable
from dataclasses import dataclass
from urllib.parse import quote

from litestar.exceptions import MethodNotAllowedException
from litestar.types import Receive, Scope
from msgspec.structs import replace

from wispgate.api.http.bodies import read_body
from wispgate.api.http.context import RequestContext, Services, context_for
from wispgate.api.http.stream import ClientStream
from wispgate.core.caller import Caller
from wispgate.core.errors import bad_request
from wispgate.core.messages import Delta, Prompt, ServedBy
from wispgate.oauth import codes
from wispgate.providers.output import CallOptions, Emit
from wispgate.runs.intake.request import ReplyCursor, RunRequest
from wispgate.runs.replies import ReplyProjection
from wispgate.wire.client_api import ClientRequest, ReplyWriter, client_api_for
from wispgate.wire.fields import parse_raw


@dataclass(slots=True)
class ModelRequest:
    """A client's request for a model's turn, parsed only as far as choosing relay or run needs."""

    context: RequestContext
    services: Services
    request: ClientRequest
    has_connection_code: bool
    stubs: tuple[str, ...] = ()

    @classmethod
    async def read(cls, scope: Scope, receive: Receive, request_type: type[ClientRequest]) -> "ModelRequest":
        """Read and check the body. If it holds the code for a connection, confirm that."""
        if scope.get("method") != "POST":
            raise MethodNotAllowedException("Use POST.", headers={"allow": "POST"})
        context = context_for(scope)
        services = context.services
        limits = services.settings.limits
        body = await read_body(context, receive, limits.request_body)
        code = None
        if services.connections:
            body, code = codes.extract_code(body)
        request = request_type(
            body, max_depth=limits.json_depth, headers=context.headers, max_items=limits.request_items
        )
        context.use_model(request.prompt.model)
        if context.caller.agent and request.prompt.api == "embeddings":
            raise bad_request(f"{context.model!r} is an agent, which makes no embeddings.", "model")
        for optional in request.optional_tools:
            if not _may_use_hosted_tool(context.caller, optional):
                request.remove_optional_tool(optional)
        model_request = cls(context, services, request, bool(code))
        model_request.find_stubs()
        if code:
            await services.runs.confirm_connection(context.caller, code, will_resume=True)
        return model_request

    def find_stubs(self) -> None:
        """Check the request's tools against the server's, and note which are stubs."""
        self.stubs = self.services.runs.find_stubs(self.context.caller, self.request.functions)

    def needs_run(self) -> bool:
        """Return False if the request can be relayed. Raise if it needs a run, but can't have one."""
        services = self.services
        caller = self.context.caller
        request = self.request
        is_gated = services.runs.is_gated(caller)
        is_required = (
            is_gated
            or request.needs_run
            or request.background
            or b"idempotency-key" in self.context.headers
            or caller.agent
            or services.hooks.has(None, "before_request", "after_response")
        )
        if not (is_required or services.models.needs_reasoning_kept(caller, request.prompt)):
            return False
        services.models.admit(caller, self.resolve_agent(request.prompt))
        obstacle = request.find_run_error(is_gated=is_gated)
        if obstacle and is_required:
            raise obstacle
        return not obstacle

    def resolve_agent(self, prompt: Prompt) -> Prompt:
        """If the prompt names an agent, put that agent's model in its place."""
        agent = self.services.agents.get(prompt.model)
        return replace(prompt, model=agent.config.model) if agent else prompt

    def to_run_request(self) -> RunRequest:
        """Parse the request in full, which only a run needs."""
        context = self.context
        prompt = self.request.prompt
        api = client_api_for(prompt.api)
        fields = parse_raw(prompt.fields)
        messages = api.read_conversation(fields)
        if self.stubs and fields.get("tools"):
            tools = ((tool, api.function_for(tool)) for tool in fields["tools"])
            own = (tool for tool, function in tools if not (function and function.name in self.stubs))
            fields["tools"] = list(own)
        if context.caller.agent and (memory := fields.pop("memory", None)) is not None:
            if not isinstance(memory, bool):
                raise bad_request("`memory` must be true or false.", "memory")
            prompt = replace(prompt, without_memory=not memory)
        client_tools = tuple(name for name in prompt.client_tools if name not in self.stubs)
        return RunRequest(
            caller=context.caller,
            prompt=replace(prompt, fields=fields, client_tools=client_tools),
            messages=messages,
            stubs=self.stubs,
            hold_until=context.arrived + self.services.settings.approvals.hold,
            background=self.request.background,
            idempotency_key=self._idempotency_key(),
            has_connection_code=self.has_connection_code,
        )

    async def start_run(self, request: RunRequest) -> ReplyCursor:
        """Start the run before the connection is watched, so that a disconnect can't leave it half begun."""
        context = self.context
        context.add_headers(await self.services.ledger.count_request(context.caller))
        cursor = await self.services.runs.start(request)
        context.record_run(cursor.run_id)
        context.response_headers.append((b"x-wispgate-run-id", cursor.run_id.encode()))
        return cursor

    async def send_reply(
        self, cursor: ReplyCursor, projection: ReplyProjection, writer: ReplyWriter, receive: Receive
    ) -> None:
        """Send the client the run's reply, as a stream or in one piece."""
        context = self.context
        is_stream = self.request.prompt.stream
        connection = ClientStream(context, writer.write_error, is_stream=is_stream)
        buffered: list[Delta] = []

        async def emit(deltas: list[Delta]) -> None:
            if projection.served_by and not (connection.streaming or buffered):
                _add_model_headers(context, projection.served_by)
            if is_stream:
                await connection.write(b"".join(map(writer.write_delta, deltas)))
            else:
                buffered.extend(deltas)

        async def send() -> None:
            turn = await self.services.runs.reply(context.reader, cursor, projection, emit)
            if is_stream:
                await connection.end(writer.write_end(turn))
            else:
                await connection.respond(writer.write_body(buffered, turn))

        await connection.serve(send(), receive)

    def _idempotency_key(self) -> str:
        key = self.context.header(b"idempotency-key").strip()
        # Strangers may share a key that has no user, so theirs must be too long to coincide.
        min_length = 16 if self.context.caller.user_id is None else 1
        if b"idempotency-key" in self.context.headers and not min_length <= len(key) <= 255:
            raise bad_request(f"`Idempotency-Key` must have {min_length} to 255 characters. A UUID will do.")
        return key


class Relay:
    """Answers a request with one model call, and stores nothing."""

    def __init__(self, context: RequestContext, prompt: Prompt) -> None:
        self._context = context
        self._prompt = prompt
        writer_type = client_api_for(prompt.api).writer_type
        self._writer = writer_type(f"{random.getrandbits(96):024x}_0", prompt)
        self._connection = ClientStream(context, self._writer.write_error, is_stream=prompt.stream)
        self._is_verbatim = False
        self._buffered: list[Delta] = []

    def serve(self, receive: Receive) -> Awaitable[None]:
        return self._connection.serve(self._call_model(), receive)

    async def _call_model(self) -> None:
        context = self._context
        writer = self._writer
        options = CallOptions(on_start=self._on_start, on_admitted=context.add_headers)
        turn = await context.services.models.call(context.caller, self._prompt, options)
        if self._prompt.stream:
            await self._connection.end(writer.STREAM_END if self._is_verbatim else writer.write_end(turn))
        else:
            body = self._buffered[0].wire if self._is_verbatim else writer.write_body(self._buffered, turn)
            await self._connection.respond(body)

    def _on_start(self, served_by: ServedBy) -> Emit:
        """Choose how to pass on the output, now that it is known which model answers."""
        _add_model_headers(self._context, served_by)
        self._is_verbatim = served_by.is_verbatim
        if not self._prompt.stream:
            return self._buffer
        return self._forward if self._is_verbatim else self._translate

    def _forward(self, deltas: list[Delta]) -> Awaitable[None]:
        data = deltas[0].wire if len(deltas) == 1 else b"".join([delta.wire for delta in deltas])
        return self._connection.write(data)

    def _translate(self, deltas: list[Delta]) -> Awaitable[None]:
        return self._connection.write(b"".join(map(self._writer.write_delta, deltas)))

    async def _buffer(self, deltas: list[Delta]) -> None:
        self._buffered += deltas


def _add_model_headers(context: RequestContext, served_by: ServedBy) -> None:
    # Quoted, because under a wildcard the name is the client's own text.
    context.response_headers.append((b"x-wispgate-model", quote(served_by.model, safe="/:@").encode()))
    if served_by.dropped:
        context.add_headers({"x-wispgate-dropped": ", ".join(served_by.dropped)})


def _may_use_hosted_tool(caller: Caller, kind: str) -> bool:
    return caller.grant.has_hosted_tool(kind) and all(account.budget is None for account in caller.accounts)
