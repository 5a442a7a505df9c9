"""Responses as views of runs: the projection of run events into items, and reading a response again."""

import time
from contextlib import aclosing
from dataclasses import dataclass

from wispgate.api.http.context import RequestContext
from wispgate.api.http.stream import ClientStream
from wispgate.core.errors import GatewayError, Problem, not_found
from wispgate.core.messages import PARAGRAPH_BREAK, Block, Delta, Prompt, Turn
from wispgate.runs import stream
from wispgate.runs.replies import ReplyProjection, StoredReply
from wispgate.store import Put
from wispgate.tools.catalogue import Catalogue
from wispgate.wire.responses import ids
from wispgate.wire.responses.client_response import ResponsesWriter


class ItemProjection(ReplyProjection):
    """Turns run events into a response's items, which show the server's calls as `mcp_call`s."""

    def __init__(self, prompt: Prompt, catalogue: Catalogue, *, is_stored: bool = False) -> None:
        super().__init__(prompt, is_stored=is_stored)
        self._catalogue = catalogue

    def _apply(self, event: stream.RunEvent) -> Turn | None:
        match event:
            case stream.CallStartEvent(call) if not call.runs_on_client:
                self._add_call(call, {"status": "in_progress"})
            case stream.CallResultEvent(call) if not call.runs_on_client:
                if call.status == "executed":
                    self._add_call(call, {"status": "completed", "output": call.result})
                else:
                    error = {"type": "mcp_tool_execution_error", "content": event.raw_result}
                    self._add_call(call, {"status": "failed", "error": error})
            case stream.HandoverEvent(tool_calls=[sent]) if _is_approval_request(event.calls[sent.id]):
                item = self._item("mcp_approval_request", "mcpr", event.calls[sent.id])
                self._deltas.append(Delta(block=item | {"arguments": sent.arguments}))
                return Turn((), "stop", self._usage)
        return super()._apply(event)

    def _end_round(self, event: stream.RoundEvent) -> None:
        super()._end_round(event)
        if any(not call.runs_on_client for call in event.calls):
            # The gap ends this round's message, so that the last message is the answer alone.
            if event.text and not self._prompt.structured:
                self._deltas.append(Delta(PARAGRAPH_BREAK))
            self._needs_gap = False
            self._has_text = False

    def _add_call(self, call: stream.CallInfo, outcome: Block) -> None:
        was_requested = call.was_handed_over and _is_approval_request(call)
        request_id = ids.with_prefix("mcpr", call.id) if was_requested else None
        item = self._item("mcp_call", "mcp", call)
        item |= {"approval_request_id": request_id, "output": None, "error": None}
        self._deltas.append(Delta(block=item | outcome))

    def _item(self, item_type: str, id_prefix: str, call: stream.CallInfo) -> Block:
        server, name = self._catalogue.split_name(call.name)
        return {
            "type": item_type,
            "id": ids.with_prefix(id_prefix, call.id),
            "server_label": server,
            "name": name,
            "arguments": call.arguments,
        }


@dataclass(frozen=True, slots=True)
class StoredResponse:
    """One reply of a stored run, as the request in `context` may read it."""

    context: RequestContext
    reply: StoredReply

    @classmethod
    async def get(cls, context: RequestContext, response_id: str) -> "StoredResponse":
        """Return the response, or raise a 404 if there is none that the caller may see."""
        run_id, start = ids.parse_response_id(response_id) or ("", 0)
        run = await context.services.runs.find(context.caller, run_id) if run_id else None
        if run:
            reply = StoredReply(run, start)
            is_kept = reply.exists and reply.request.prompt.gateway_fields.get("store")
            if is_kept and not await context.services.store.get(_tombstone_key(run.id, start)):
                context.record_run(run.id)
                return cls(context, reply)
        raise not_found("response", response_id)

    @property
    def id(self) -> str:
        return f"resp_{ids.make_stem(self.reply.run.id, self.reply.start)}"

    @property
    def prompt(self) -> Prompt:
        return self.reply.request.prompt

    def writer(self, prompt: Prompt) -> ResponsesWriter:
        writer = ResponsesWriter(ids.make_stem(self.reply.run.id, self.reply.start), prompt)
        writer.created_at = self.reply.request.at
        return writer

    async def to_json(self) -> bytes:
        """Return the response object as it now stands."""
        run = self.reply.run
        request = self.reply.request
        projection = self._projection()
        writer = self.writer(self.prompt)
        try:
            turn = projection.feed(self._stream().feed(run.events))
        except GatewayError as error:
            if projection.ended and projection.ended.was_stopped:
                return writer.write_unfinished(projection.drain(), "cancelled")
            return writer.write_unfinished(projection.drain(), "failed", error.problem)
        if not request.background:
            turn = turn or projection.on_idle(is_late=time.time() >= request.hold_until)
        if not turn:
            return writer.write_unfinished(projection.drain(), "cancelled" if run.ended else "in_progress")
        await self.context.services.runs.mark_fetched(self.context.caller, run)
        return writer.write_body(projection.drain(), turn)

    async def send_events(self, receive: object, starting_after: int) -> None:
        """Stream the response's events that come after the one with that sequence number."""
        writer = self.writer(self.prompt)
        writer.starting_after = starting_after
        projection = self._projection()

        def last_event(problem: Problem) -> bytes:
            # Only the run's own end takes a number, or a later read would give that to another event.
            return writer.write_error(problem) if projection.ended else writer.write_interruption(problem)

        connection = ClientStream(self.context, last_event)
        await connection.serve(self._follow(connection, projection, writer), receive)

    async def delete(self) -> None:
        """Delete the response. Its run is erased with the last of its responses."""
        services = self.context.services
        run = self.reply.run
        others = (start for start in self.reply.all_starts() if start != self.reply.start)
        if all(await services.store.get_many([_tombstone_key(run.id, start) for start in others])):
            await services.runs.erase(self.context.caller, run)
        else:
            settings = services.settings
            expires_at = time.time() + 2 * (settings.runs.retention + settings.approvals.expires)
            tombstone = Put(_tombstone_key(run.id, self.reply.start), b"", None, expires_at)
            await services.store.commit(tombstone, durable=True)

    async def _follow(
        self, connection: ClientStream, projection: ItemProjection, writer: ResponsesWriter
    ) -> None:
        context = self.context
        runs = context.services.runs
        events = self._stream()
        if_gone = not_found("response", self.id)
        batches = runs.follow(self.reply.run, events, context.credential, if_gone=if_gone)
        await connection.write(writer.write_delta(Delta()))
        async with aclosing(batches):
            async for batch in batches:
                try:
                    turn = projection.feed(batch)
                finally:
                    await connection.write(b"".join(map(writer.write_delta, projection.drain())))
                if turn:
                    if projection.ended:
                        await runs.mark_fetched(context.caller, events.run)
                    await connection.end(writer.write_end(turn))
                    return
                if projection.ended:
                    raise projection.ended.to_error()

    def _stream(self) -> stream.RunEventStream:
        return self.context.services.runs.stream(self.context.reader, self.reply.run.id, self.reply.start)

    def _projection(self) -> ItemProjection:
        return ItemProjection(self.prompt, self.context.services.catalogue, is_stored=True)


def _is_approval_request(call: stream.CallInfo) -> bool:
    """Return True if handing the call over means an `mcp_approval_request`, and not a function call."""
    return not (call.runs_on_client or call.is_stub)


def _tombstone_key(run_id: str, start: int) -> str:
    return f"response-deleted/{ids.make_stem(run_id, start)}"
