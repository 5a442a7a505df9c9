"""Writes a reply to a Responses client, as one response or as the numbered events that build one."""

import time
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from wispgate.core.errors import Problem
from wispgate.core.messages import Block, Delta, Prompt, ToolCall, Turn
from wispgate.core.usage import Usage
from wispgate.wire import json, sse
from wispgate.wire.client_api import ReplyWriter
from wispgate.wire.errors import CONTEXT_OVERFLOW, to_openai_error
from wispgate.wire.fields import FieldReader, parse_raw, without
from wispgate.wire.provider_errors import provider_failure
from wispgate.wire.responses import calls, tools

_ECHOED_FIELDS: dict[str, Any] = {
    "instructions": None, "max_output_tokens": None, "parallel_tool_calls": True, "reasoning": None,
    "temperature": None, "text": {"format": {"type": "text"}}, "tool_choice": "auto", "top_p": None,
}  # fmt: skip
# For each item whose arguments stream as text: the field that holds them, and the prefix of their events.
_STREAMED = {kind: (entry.payload, entry.events) for kind, entry in calls.BY_CALL.items() if entry.events} | {
    "mcp_call": ("arguments", "response.mcp_call_arguments")
}
_ERROR_CODES = {400: "invalid_prompt", 429: "rate_limit_exceeded"}
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


class _PartKind(Struct, frozen=True, kw_only=True):
    """How text, a refusal or reasoning streams: as one part of one item, under names of its own."""

    id_prefix: str = "msg"
    item: Block
    parts: str = "content"
    """The item's field that lists its parts."""
    part: Block
    field: str = "text"
    """The part's field that holds the text."""
    events: str
    part_events: str = "response.content_part"
    event_fields: dict[str, Any]


_TEXT = _PartKind(
    item={"type": "message", "role": "assistant"},
    part={"type": "output_text", "text": "", "annotations": []},
    events="response.output_text",
    event_fields={"content_index": 0, "logprobs": []},
)
_REFUSAL = _PartKind(
    item=_TEXT.item,
    part={"type": "refusal", "refusal": ""},
    field="refusal",
    events="response.refusal",
    event_fields={"content_index": 0},
)
_REASONING = _PartKind(
    id_prefix="rs",
    item={"type": "reasoning"},
    parts="summary",
    part={"type": "summary_text", "text": ""},
    events="response.reasoning_summary_text",
    part_events="response.reasoning_summary_part",
    event_fields={"summary_index": 0},
)


class ResponsesWriter(ReplyWriter):
    def __init__(self, stem: str, prompt: Prompt) -> None:
        self._stem = stem
        self._prompt = prompt
        self.created_at = time.time()
        self.starting_after = -1
        """Events up to this number are counted, but not sent."""
        self._sequence = 0
        self._is_silent = False
        self._ending: Block | None = None
        """The rest of the open item, once it has ended."""
        self._output: list[Block] = []
        self._retracted: set[int] = set()
        self._open: _PartKind | None = None
        self._location: dict[str, Any] = {}
        self._pieces: list[str] = []

    def write_delta(self, delta: Delta) -> bytes:
        frames = b"" if self._sequence else self._begin()
        if delta.retracts:
            frames += self._retract()
        if delta.reasoning:
            frames += self._append(_REASONING, delta.reasoning)
        if delta.text or delta.refusal:
            frames += self._append(_REFUSAL if delta.refusal else _TEXT, delta.refusal or delta.text)
        if block := delta.block:
            has_parts = block["type"] in ("message", "reasoning")
            frames += self._end_with(block) if has_parts else self._item(block)
        return frames

    def write_end(self, turn: Turn) -> bytes:
        frames = self._conclude(turn)
        response = self._final_response(turn)
        return frames + self._event(f"response.{response['status']}", response=response)

    def write_body(self, deltas: list[Delta], turn: Turn) -> bytes:
        self._replay(deltas)
        self._conclude(turn)
        return json.encode(self._final_response(turn))

    def write_unfinished(self, deltas: list[Delta], status: str, problem: Problem | None = None) -> bytes:
        """Return the body of a response that is still running, has failed or was cancelled."""
        self._replay(deltas)
        self._close("in_progress" if status == "in_progress" else "incomplete")
        return json.encode(self._response(status, error=problem and _error_object(problem)))

    def write_error(self, problem: Problem) -> bytes:
        frames = b""
        if self._sequence:
            frames = self._close("incomplete")
            response = self._response("failed", error=_error_object(problem))
            frames += self._event("response.failed", response=response)
        self._sequence += 1
        return frames + self.write_interruption(problem, self._sequence - 1)

    def write_interruption(self, problem: Problem, number: int | None = None) -> bytes:
        """Report that the stream failed, not the response. It repeats the last number, to resume after."""
        # The event's own fields are as documented. SDKs raise an exception only for the `error` inside it.
        fields = {"code": problem.code, "message": problem.message, "param": problem.param}
        fields |= to_openai_error(problem)
        number = max(self._sequence - 1, self.starting_after) if number is None else number
        return sse.named_frame("error", json.encode({"type": "error", "sequence_number": number, **fields}))

    def _replay(self, deltas: list[Delta]) -> None:
        self._is_silent = True
        for delta in (Delta(), *deltas):
            self.write_delta(delta)

    def _begin(self) -> bytes:
        response = self._response("in_progress")
        frames = [self._event(f"response.{name}", response=response) for name in ("created", "in_progress")]
        frames += (self._item({"id": self._next_id("mcpl"), **item}) for item in self._prompt.opening_items)
        return b"".join(frames)

    def _conclude(self, turn: Turn) -> bytes:
        status = "incomplete" if turn.finish in _INCOMPLETE else "completed"
        declared = tools.index_by_name(tools.list_declared(self._prompt.fields)) if turn.calls else {}
        well_formed = _well_formed_calls(turn, declared)
        frames = [self.write_delta(Delta()), self._close(status)]
        for call in well_formed:
            opaque = FieldReader(call.opaque).take_present("type", "namespace")
            item = calls.write_call(replace(call, opaque=opaque), declared)
            item_id = self._next_id(calls.BY_CALL[item["type"]].id_prefix)
            frames.append(self._item(item | {"id": item_id, "status": status}))
        return b"".join(frames)

    def _append(self, kind: _PartKind, text: str) -> bytes:
        continues = self._open is kind and (self._ending is None or text.isspace())
        frames = b"" if continues else self._start(kind)
        self._pieces.append(text)
        return frames + self._event(f"{kind.events}.delta", delta=text, **self._location)

    def _end_with(self, block: Block) -> bytes:
        """Note the end of the open item, which stays open for a paragraph break that may follow it."""
        if self._open and self._open.item["type"] == block["type"] and self._ending is None:
            self._ending = block
            return b""
        is_signed = block["type"] == "reasoning" and len(block) > 1
        if not is_signed:
            return b""
        return self._close() + self._item({"id": self._next_id("rs"), "summary": []} | block)

    def _start(self, kind: _PartKind) -> bytes:
        frames = self._close()
        index = len(self._output)
        item = {"id": self._next_id(kind.id_prefix), **kind.item, "status": "in_progress", kind.parts: []}
        self._open = kind
        self._location = {"item_id": item["id"], "output_index": index, **kind.event_fields}
        self._output.append(item)
        frames += self._event("response.output_item.added", output_index=index, item=item)
        return frames + self._event(f"{kind.part_events}.added", part=kind.part, **self._location)

    def _close(self, status: str = "completed") -> bytes:
        if not (kind := self._open):
            return b""
        content = {kind.field: "".join(self._pieces)}
        rest = dict(self._ending or {})
        self._open = None
        self._pieces = []
        self._ending = None
        item = self._output[-1]
        part = kind.part | content | rest.pop("part", {})
        item |= rest | {"status": status, kind.parts: [part]}
        return (
            self._event(f"{kind.events}.done", **content, **self._location)
            + self._event(f"{kind.part_events}.done", part=part, **self._location)
            + self._event("response.output_item.done", output_index=len(self._output) - 1, item=item)
        )

    def _item(self, item: Block) -> bytes:
        """Write a complete item. An `mcp_call` comes twice: when it starts, and when it has ended."""
        frames = [self._close()]
        kind = item["type"]
        written = enumerate(self._output) if kind == "mcp_call" else ()
        index = next((index for index, entry in written if entry.get("id") == item["id"]), len(self._output))
        where = {"item_id": item.get("id"), "output_index": index}
        if index == len(self._output):
            field, events = _STREAMED.get(kind, ("", ""))
            opening = item | {field: "", "status": "in_progress"} if events else item
            frames.append(self._event("response.output_item.added", output_index=index, item=opening))
            if events:
                frames.append(self._event(f"{events}.delta", delta=item[field], **where))
                payload = {"name": item["name"], field: item[field]}
                frames.append(self._event(f"{events}.done", **payload, **where))
        self._output[index : index + 1] = [item]
        status = item.get("status") or "completed"  # A provider may leave it out.
        if kind == "mcp_call":
            frames.append(self._event(f"response.mcp_call.{status}", **where))
        if kind != "mcp_call" or status != "in_progress":
            frames.append(self._event("response.output_item.done", output_index=index, item=item))
        return b"".join(frames)

    def _retract(self) -> bytes:
        """Leave the current round's items out of the final response, although their events have been sent."""
        frames = self._close("incomplete")
        for index in reversed(range(len(self._output))):
            if self._output[index]["type"].startswith("mcp_"):
                break
            self._retracted.add(index)
        return frames

    def _next_id(self, prefix: str) -> str:
        return f"{prefix}_{self._stem}_{len(self._output)}"

    def _final_response(self, turn: Turn) -> dict[str, Any]:
        reason = _INCOMPLETE.get(turn.finish)
        details = reason and {"reason": reason}
        status = "incomplete" if reason else "completed"
        return self._response(status, usage=_encode_usage(turn.usage), incomplete_details=details)

    def _response(self, status: str, **more: Any) -> dict[str, Any]:
        fields = self._prompt.fields
        gateway_fields = self._prompt.gateway_fields
        requested = parse_raw({name: fields[name] for name in (*_ECHOED_FIELDS, "tools") if name in fields})
        return {
            "id": f"resp_{self._stem}",
            "object": "response",
            "created_at": int(self.created_at),
            "status": status,
            "model": self._prompt.model,
            "output": [item for index, item in enumerate(self._output) if index not in self._retracted],
            **dict.fromkeys(("error", "incomplete_details", "usage")),
            **_ECHOED_FIELDS,
            **without(requested, ("tools",)),
            **gateway_fields,
            "tools": (requested.get("tools") or []) + gateway_fields.get("tools", []),
            **more,
        }

    def _event(self, kind: str, **fields: Any) -> bytes:
        number = self._sequence
        self._sequence += 1
        if self._is_silent or number <= self.starting_after:
            return b""
        return sse.named_frame(kind, json.encode({"type": kind, "sequence_number": number, **fields}))


def _well_formed_calls(turn: Turn, declared: dict[str, tools.DeclaredTool]) -> list[ToolCall]:
    """Return the calls that can be written as items. Any other fails the reply, unless it was cut short."""
    kept = []
    for call in turn.calls:
        if not (error := calls.find_argument_error(call, declared)):
            kept.append(call)
        elif turn.finish not in _INCOMPLETE:
            message = f"The model's call of {call.name} has arguments that are not valid: {error}."
            raise provider_failure("invalid_tool_arguments", message)
    return kept


def _error_object(problem: Problem) -> dict[str, str]:
    """Use one of the few documented codes, or the one for an overflow, which OpenAI sends and Codex reads."""
    code = _ERROR_CODES.get(problem.status, "server_error")
    return {"code": problem.code if problem.code == CONTEXT_OVERFLOW else code, "message": problem.message}


def _encode_usage(usage: Usage) -> dict[str, Any]:
    return {
        "input_tokens": usage.input,
        "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": usage.cache_write},
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.input + usage.output,
    } | ({"estimated": True} if usage.estimated else {})
