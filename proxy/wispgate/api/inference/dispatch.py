"""The path of a request for a model's turn, in any API: it is parsed, then relayed or answered by a run."""

import random
from collections.abc import Awaitable
from dataclasses import dataclass
from urllib.parse import quote

from litestar.exceptions import MethodNotAllowedException
from litestar.types import Receive, Scope
from msgspec.structs import replace

from wispgate.api.http.bodies import read_body
from wispgate.api.http.context import Visit, visit_of
from wispgate.api.http.stream import Connection
from wispgate.core.caller import Caller
from wispgate.core.errors import bad_request
from wispgate.core.messages import Answerer, Delta, Prompt
from wispgate.oauth import codes
from wispgate.providers.reading import Emit
from wispgate.providers.valve import Listener
from wispgate.runs.intake.request import ReplyCursor, RunRequest
from wispgate.runs.replies import ReplyProjection
from wispgate.wire.answer import Writer
from wispgate.wire.codec import codec_of
from wispgate.wire.fields import plain
from wispgate.wire.request import Request


@dataclass(slots=True)
class ModelRequest:
    """A client's request for a model's turn, parsed only as far as choosing relay or run needs."""

    visit: Visit
    request: Request
    has_connection_code: bool
    stubs: tuple[str, ...] = ()

    @classmethod
    async def read(cls, scope: Scope, receive: Receive, request_type: type[Request]) -> "ModelRequest":
        """Read and check the body. If it holds the code for a connection, confirm that."""
        if scope.get("method") != "POST":
            raise MethodNotAllowedException("Use POST.", headers={"allow": "POST"})
        visit = visit_of(scope)
        limits = visit.gateway.config.settings.limits
        body = await read_body(visit, receive, limits.request_body)
        code = None
        if visit.gateway.connections:
            body, code = codes.take_from(body)
        request = request_type(
            body, max_depth=limits.json_depth, headers=visit.headers, max_items=limits.request_items
        )
        visit.use_model(request.prompt.model)
        if visit.caller.agent and request.prompt.api == "embeddings":
            raise bad_request(f"{visit.model!r} is an agent, which makes no embeddings.", "model")
        for optional in request.optional_tools:
            if not _may_use_hosted_tool(visit.caller, optional):
                request.withdraw(optional)
        model_request = cls(visit, request, bool(code))
        model_request.find_stubs()
        if code:
            await visit.gateway.runs.confirm_connection(visit.caller, code, will_resume=True)
        return model_request

    def find_stubs(self) -> None:
        """Check the request's tools against the server's, and note which are stubs."""
        self.stubs = self.visit.gateway.runs.find_stubs(self.visit.caller, self.request.functions)

    def needs_run(self) -> bool:
        """Return False if the request can be relayed. Raise if it needs a run, but can't have one."""
        gateway = self.visit.gateway
        caller = self.visit.caller
        request = self.request
        is_gated = gateway.runs.is_gated(caller)
        is_required = (
            is_gated
            or request.needs_run
            or request.background
            or b"idempotency-key" in self.visit.headers
            or caller.agent
            or gateway.hooks.has(None, "before_request", "after_response")
        )
        if not (is_required or gateway.models.needs_reasoning_kept(caller, request.prompt)):
            return False
        gateway.models.admit(caller, self.resolve_agent(request.prompt))
        obstacle = request.run_obstacle(is_gated=is_gated)
        if obstacle and is_required:
            raise obstacle
        return not obstacle

    def resolve_agent(self, prompt: Prompt) -> Prompt:
        """If the prompt names an agent, put that agent's model in its place."""
        agent = self.visit.gateway.agents.get(prompt.model)
        return replace(prompt, model=agent.config.model) if agent else prompt

    def to_run_request(self) -> RunRequest:
        """Parse the request in full, which only a run needs."""
        visit = self.visit
        prompt = self.request.prompt
        codec = codec_of(prompt.api)
        fields = plain(prompt.fields)
        messages = codec.take_conversation(fields)
        if self.stubs and fields.get("tools"):
            tools = ((tool, codec.function_of(tool)) for tool in fields["tools"])
            fields["tools"] = [
                tool for tool, function in tools if not (function and function.name in self.stubs)
            ]
        if visit.caller.agent and (memory := fields.pop("memory", None)) is not None:
            if not isinstance(memory, bool):
                raise bad_request("`memory` must be true or false.", "memory")
            prompt = replace(prompt, without_memory=not memory)
        client_tools = tuple(name for name in prompt.client_tools if name not in self.stubs)
        return RunRequest(
            caller=visit.caller,
            prompt=replace(prompt, fields=fields, client_tools=client_tools),
            messages=messages,
            stubs=self.stubs,
            hold_until=visit.arrived + visit.gateway.config.settings.approvals.hold,
            background=self.request.background,
            idempotency_key=self._idempotency_key(),
            has_connection_code=self.has_connection_code,
        )

    async def start_run(self, request: RunRequest) -> ReplyCursor:
        """Start the run before the connection is watched, so that a disconnect can't leave it half begun."""
        visit = self.visit
        visit.add_headers(await visit.gateway.models.means.ledger.count_request(visit.caller))
        cursor = await visit.gateway.runs.start(request)
        visit.run_id = cursor.run_id
        visit.response_headers.append((b"x-wispgate-run-id", cursor.run_id.encode()))
        return cursor

    async def send_reply(
        self, cursor: ReplyCursor, projection: ReplyProjection, writer: Writer, receive: Receive
    ) -> None:
        """Send the client the run's reply, as a stream or in one piece."""
        visit = self.visit
        is_stream = self.request.prompt.stream
        connection = Connection(visit, writer.failure, is_stream=is_stream)
        buffered: list[Delta] = []

        async def emit(deltas: list[Delta]) -> None:
            if projection.served_by and not (connection.streaming or buffered):
                _add_model_headers(visit, projection.served_by)
            if is_stream:
                await connection.write(b"".join(map(writer.chunk, deltas)))
            else:
                buffered.extend(deltas)

        async def send() -> None:
            turn = await visit.gateway.runs.reply(visit.reader, cursor, projection, emit)
            if is_stream:
                await connection.end(writer.last_chunks(turn))
            else:
                await connection.respond(writer.whole(buffered, turn))

        await connection.serve(send(), receive)

    def _idempotency_key(self) -> str:
        key = self.visit.header(b"idempotency-key").strip()
        # Strangers may share a key that has no user, so theirs must be too long to coincide.
        min_length = 16 if self.visit.caller.user_id is None else 1
        if b"idempotency-key" in self.visit.headers and not min_length <= len(key) <= 255:
            raise bad_request(f"`Idempotency-Key` must have {min_length} to 255 characters. A UUID will do.")
        return key


class Relay:
    """Answers a request with one model call, and stores nothing."""

    def __init__(self, visit: Visit, prompt: Prompt) -> None:
        self._visit = visit
        self._prompt = prompt
        writer_type = codec_of("chat" if prompt.api == "embeddings" else prompt.api).writer
        self._writer = writer_type(f"{random.getrandbits(96):024x}_0", prompt)
        self._connection = Connection(visit, self._writer.failure, is_stream=prompt.stream)
        self._is_verbatim = False
        self._buffered: list[Delta] = []

    def serve(self, receive: Receive) -> Awaitable[None]:
        return self._connection.serve(self._call_model(), receive)

    async def _call_model(self) -> None:
        visit = self._visit
        writer = self._writer
        listener = Listener(begin=self._on_start, on_admitted=visit.add_headers)
        turn = await visit.gateway.models.call(visit.caller, self._prompt, listener)
        if self._prompt.stream:
            await self._connection.end(writer.END if self._is_verbatim else writer.last_chunks(turn))
        else:
            await self._connection.respond(
                self._buffered[0].wire if self._is_verbatim else writer.whole(self._buffered, turn)
            )

    def _on_start(self, served_by: Answerer) -> Emit:
        """Choose how to pass on the output, now that it is known which model answers."""
        _add_model_headers(self._visit, served_by)
        self._is_verbatim = served_by.is_verbatim
        if not self._prompt.stream:
            return self._buffer
        return self._forward if self._is_verbatim else self._translate

    def _forward(self, deltas: list[Delta]) -> Awaitable[None]:
        return self._connection.write(
            deltas[0].wire if len(deltas) == 1 else b"".join([delta.wire for delta in deltas])
        )

    def _translate(self, deltas: list[Delta]) -> Awaitable[None]:
        return self._connection.write(b"".join(map(self._writer.chunk, deltas)))

    async def _buffer(self, deltas: list[Delta]) -> None:
        self._buffered += deltas


def _add_model_headers(visit: Visit, served_by: Answerer) -> None:
    # Quoted, because under a wildcard the name is the client's own text.
    visit.response_headers.append((b"x-wispgate-model", quote(served_by.model, safe="/:@").encode()))
    if served_by.dropped:
        visit.add_headers({"x-wispgate-dropped": ", ".join(served_by.dropped)})


def _may_use_hosted_tool(caller: Caller, kind: str) -> bool:
    return caller.grant.has_hosted_tool(kind) and all(account.budget is None for account in caller.accounts)
