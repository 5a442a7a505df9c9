"""What a request for a model's turn goes through, in any API: it is read, then relayed or made a run."""

from dataclasses import dataclass

from litestar.exceptions import MethodNotAllowedException
from litestar.types import Receive, Scope
from msgspec.structs import replace

from wispgate.api.http.bodies import read_body
from wispgate.api.http.context import Visit, visit_of
from wispgate.api.http.stream import Connection
from wispgate.api.inference.relay import name_answerer
from wispgate.api.user import connections
from wispgate.core.caller import Caller
from wispgate.core.errors import bad_request
from wispgate.core.messages import Delta, Prompt
from wispgate.oauth import codes
from wispgate.runs.gate import client_calls, stubs
from wispgate.runs.intake import idempotency
from wispgate.runs.intake.intake import WAKE_IN, Place
from wispgate.runs.replies.projection import Telling
from wispgate.runs.replies.stream import Reply
from wispgate.wire.answer import Writer
from wispgate.wire.codec import codec_of
from wispgate.wire.fields import plain
from wispgate.wire.request import Request


@dataclass(slots=True)
class Asking:
    visit: Visit
    request: Request
    stubs: tuple[str, ...]
    brings_code: bool

    @classmethod
    async def read(cls, scope: Scope, receive: Receive, kind: type[Request]) -> "Asking":
        if scope.get("method") != "POST":
            raise MethodNotAllowedException("Use POST.", headers={"allow": "POST"})
        visit = visit_of(scope)
        limits = visit.gateway.config.settings.limits
        body, code = await read_body(visit, receive, limits.request_body), None
        if visit.gateway.connections:
            body, code = codes.take_from(body)
        request = kind(
            body, max_depth=limits.json_depth, headers=visit.headers, max_items=limits.request_items
        )
        visit.use_model(request.prompt.model)
        if visit.caller.agent and request.prompt.api == "embeddings":
            raise bad_request(f"{visit.model!r} is an agent, which makes no embeddings.", "model")
        for optional in request.optional_tools:
            if not _may_use_hosted(visit.caller, optional):
                request.withdraw(optional)
        declared = stubs.among(request.functions, visit.gateway.catalogue, visit.caller)
        if code:
            await connections.confirm(visit, code, WAKE_IN)
        return cls(visit, request, declared, bool(code))

    @property
    def hold_until(self) -> float:
        return self.visit.arrived + self.visit.gateway.config.settings.approvals.hold

    def is_run(self) -> bool:
        gateway, caller, request = self.visit.gateway, self.visit.caller, self.request
        is_gated = gateway.catalogue.has_any(caller) or client_calls.are_governed(
            gateway.config.policies, caller
        )
        must_be = (
            is_gated or request.needs_run or request.background or b"idempotency-key" in self.visit.headers
        )
        must_be |= bool(caller.agent) or gateway.hooks.has(None, "before_request", "after_response")
        if not (must_be or gateway.models.needs_reasoning_kept(caller, request.prompt)):
            return False
        gateway.models.admit(caller, self.for_model(request.prompt))
        obstacle = request.run_obstacle(is_gated=is_gated)
        if obstacle and must_be:
            raise obstacle
        return not obstacle

    def for_model(self, prompt: Prompt) -> Prompt:
        agent = self.visit.gateway.agents.get(prompt.model)
        return replace(prompt, model=agent.config.model) if agent else prompt

    def for_run(self) -> idempotency.Request:
        """Parsed in full, as only a run needs it."""
        prompt, codec = self.request.prompt, codec_of(self.request.prompt.api)
        messages = codec.take_conversation(fields := plain(prompt.fields))
        if self.stubs and fields.get("tools"):
            tools = ((tool, codec.function_of(tool)) for tool in fields["tools"])
            fields["tools"] = [
                tool for tool, function in tools if not (function and function.name in self.stubs)
            ]
        if self.visit.caller.agent and (memory := fields.pop("memory", None)) is not None:
            if not isinstance(memory, bool):
                raise bad_request("`memory` must be true or false.", "memory")
            prompt = replace(prompt, without_memory=not memory)
        own = tuple(name for name in prompt.client_tools if name not in self.stubs)
        return idempotency.Request(
            caller=self.visit.caller,
            prompt=replace(prompt, fields=fields, client_tools=own),
            messages=messages,
            stubs=self.stubs,
            hold_until=self.hold_until,
            background=self.request.background,
            idempotency_key=_idempotency_key(self.visit),
            brings_code=self.brings_code,
        )

    async def admit(self, request: idempotency.Request) -> Place:
        """Before the connection is watched, so that a client's leaving can't strand a run half admitted."""
        visit = self.visit
        visit.add_headers(await visit.gateway.models.means.ledger.count_request(visit.caller))
        place = await visit.gateway.intake.admit(request)
        visit.run_id = place.run_id
        visit.response_headers.append((b"x-wispgate-run-id", place.run_id.encode()))
        return place

    async def reply(self, place: Place, telling: Telling, writer: Writer, receive: Receive) -> None:
        connection = Connection(self.visit, writer.failure, is_stream=self.request.prompt.stream)
        reply = Reply(self.visit.gateway.runner, place, self.hold_until, telling)
        await connection.serve(self._send(reply, telling, writer, connection), receive)

    async def _send(self, reply: Reply, telling: Telling, writer: Writer, connection: Connection) -> None:
        whole: list[Delta] = []

        async def forward(deltas: list[Delta]) -> None:
            if telling.answerer and not (connection.streaming or whole):
                name_answerer(self.visit, telling.answerer)
            if self.request.prompt.stream:
                await connection.write(b"".join(map(writer.chunk, deltas)))
            else:
                whole.extend(deltas)

        turn = await reply.send(forward)
        if self.request.prompt.stream:
            await connection.end(writer.last_chunks(turn))
        else:
            await connection.respond(writer.whole(whole, turn))


def _may_use_hosted(caller: Caller, kind: str) -> bool:
    return caller.grant.has_hosted_tool(kind) and all(each.budget is None for each in caller.accounts)


def _idempotency_key(visit: Visit) -> str:
    key = visit.header(b"idempotency-key").strip()
    # Strangers may share a key that has no user, so theirs must be too long to coincide.
    least = 16 if visit.caller.user_id is None else 1
    if b"idempotency-key" in visit.headers and not least <= len(key) <= 255:
        raise bad_request(f"`Idempotency-Key` must have {least} to 255 characters. A UUID will do.")
    return key
