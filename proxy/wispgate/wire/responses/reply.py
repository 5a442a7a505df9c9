"""Writes a reply of the gateway's own as a response, or as the numbered events that build one."""

import time
from typing import Any

from msgspec.structs import replace

from wispgate.core.errors import Problem
from wispgate.core.messages import Block, Delta, Prompt, ToolCall, Turn
from wispgate.wire import json, sse
from wispgate.wire.answer import Writer
from wispgate.wire.errors import CONTEXT_OVERFLOW, for_openai
from wispgate.wire.failures import provider_failure
from wispgate.wire.fields import Fields, plain
from wispgate.wire.responses import calls, tools
from wispgate.wire.responses.kinds import REFUSAL, TEXT, THOUGHT, Kind
from wispgate.wire.responses.usage import encode_usage

_ECHOED: dict[str, Any] = {
    "instructions": None, "max_output_tokens": None, "parallel_tool_calls": True, "reasoning": None,
    "temperature": None, "text": {"format": {"type": "text"}}, "tool_choice": "auto", "top_p": None,
}  # fmt: skip
# For each item whose arguments stream as text: the field that holds them, and the prefix of their events.
_STREAMED = {kind: (each.payload, each.events) for kind, each in calls.BY_CALL.items() if each.events} | {
    "mcp_call": ("arguments", "response.mcp_call_arguments")
}
_ERROR_CODES = {400: "invalid_prompt", 429: "rate_limit_exceeded"}
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


class ReplyWriter(Writer):
    def __init__(self, stem: str, prompt: Prompt) -> None:
        self._stem, self._prompt = stem, prompt
        self.created_at = time.time()
        self.starting_after = -1
        """Events up to this number are counted, but not sent."""
        self._sequence, self._is_silent = 0, False
        self._ending: Block | None = None
        """The rest of the open item, once it has ended."""
        self._output: list[Block] = []
        self._void: set[int] = set()
        self._open: Kind | None = None
        self._where: dict[str, Any] = {}
        self._pieces: list[str] = []

    def chunk(self, delta: Delta) -> bytes:
        frames = b"" if self._sequence else self._begin()
        if delta.retracts:
            frames += self._retract()
        if delta.reasoning:
            frames += self._more(THOUGHT, delta.reasoning)
        if delta.text or delta.refusal:
            frames += self._more(REFUSAL if delta.refusal else TEXT, delta.refusal or delta.text)
        if block := delta.block:
            frames += (
                self._end_with(block) if block["type"] in ("message", "reasoning") else self._item(block)
            )
        return frames

    def last_chunks(self, turn: Turn) -> bytes:
        frames = self._conclude(turn)
        response = self._ended(turn)
        return frames + self._event(f"response.{response['status']}", response=response)

    def whole(self, deltas: list[Delta], turn: Turn) -> bytes:
        self._take_in(deltas)
        self._conclude(turn)
        return json.encode(self._ended(turn))

    def unfinished(self, deltas: list[Delta], status: str, problem: Problem | None = None) -> bytes:
        self._take_in(deltas)
        self._close("in_progress" if status == "in_progress" else "incomplete")
        return json.encode(self._response(status, error=problem and _error(problem)))

    def failure(self, problem: Problem) -> bytes:
        frames = b""
        if self._sequence:
            frames = self._close("incomplete")
            frames += self._event("response.failed", response=self._response("failed", error=_error(problem)))
        self._sequence += 1
        return frames + self.interruption(problem, self._sequence - 1)

    def interruption(self, problem: Problem, number: int | None = None) -> bytes:
        """A failure of the stream, and not of the response. It repeats the last number, to resume after."""
        # The event's own fields are as documented. SDKs raise an exception only for the `error` inside it.
        about = {"code": problem.code, "message": problem.message, "param": problem.param} | for_openai(
            problem
        )
        number = max(self._sequence - 1, self.starting_after) if number is None else number
        return sse.named_frame("error", json.encode({"type": "error", "sequence_number": number, **about}))

    def _take_in(self, deltas: list[Delta]) -> None:
        self._is_silent = True
        for delta in (Delta(), *deltas):
            self.chunk(delta)

    def _begin(self) -> bytes:
        response = self._response("in_progress")
        frames = [self._event(f"response.{name}", response=response) for name in ("created", "in_progress")]
        frames += (self._item({"id": self._next_id("mcpl"), **item}) for item in self._prompt.opening)
        return b"".join(frames)

    def _conclude(self, turn: Turn) -> bytes:
        status = "incomplete" if turn.finish in _INCOMPLETE else "completed"
        declared = tools.by_name(tools.declared_in(self._prompt.fields)) if turn.calls else {}
        well_formed = _well_formed_calls(turn, declared)
        frames = [self.chunk(Delta()), self._close(status)]
        for call in well_formed:
            item = calls.write_call(
                replace(call, opaque=Fields(call.opaque).some("type", "namespace")), declared
            )
            item_id = self._next_id(calls.BY_CALL[item["type"]].id_prefix)
            frames.append(self._item(item | {"id": item_id, "status": status}))
        return b"".join(frames)

    def _more(self, kind: Kind, text: str) -> bytes:
        goes_on = self._open is kind and (self._ending is None or text.isspace())
        frames = b"" if goes_on else self._start(kind)
        self._pieces.append(text)
        return frames + self._event(f"{kind.events}.delta", delta=text, **self._where)

    def _end_with(self, block: Block) -> bytes:
        """The item stays open for a gap that may follow it."""
        if self._open and self._open.item["type"] == block["type"] and self._ending is None:
            self._ending = block
            return b""
        is_signed = block["type"] == "reasoning" and len(block) > 1
        return (
            self._close() + self._item({"id": self._next_id("rs"), "summary": []} | block)
            if is_signed
            else b""
        )

    def _start(self, kind: Kind) -> bytes:
        frames, place = self._close(), len(self._output)
        item = {"id": self._next_id(kind.id_prefix), **kind.item, "status": "in_progress", kind.parts: []}
        self._open, self._where = kind, {"item_id": item["id"], "output_index": place, **kind.in_events}
        self._output.append(item)
        frames += self._event("response.output_item.added", output_index=place, item=item)
        return frames + self._event(f"{kind.part_events}.added", part=kind.part, **self._where)

    def _close(self, status: str = "completed") -> bytes:
        if not (kind := self._open):
            return b""
        said, rest = {kind.field: "".join(self._pieces)}, dict(self._ending or {})
        self._open, self._pieces, self._ending = None, [], None
        item, part = self._output[-1], kind.part | said | rest.pop("part", {})
        item |= rest | {"status": status, kind.parts: [part]}
        return (
            self._event(f"{kind.events}.done", **said, **self._where)
            + self._event(f"{kind.part_events}.done", part=part, **self._where)
            + self._event("response.output_item.done", output_index=len(self._output) - 1, item=item)
        )

    def _item(self, item: Block) -> bytes:
        """An `mcp_call` comes twice: when it starts, and when it has ended."""
        frames, kind = [self._close()], item["type"]
        known = (
            place
            for place, each in enumerate(self._output)
            if kind == "mcp_call" and each.get("id") == item["id"]
        )
        place = next(known, len(self._output))
        where = {"item_id": item.get("id"), "output_index": place}
        if place == len(self._output):
            field, events = _STREAMED.get(kind, ("", ""))
            opening = item | {field: "", "status": "in_progress"} if events else item
            frames.append(self._event("response.output_item.added", output_index=place, item=opening))
            if events:
                frames.append(self._event(f"{events}.delta", delta=item[field], **where))
                frames.append(
                    self._event(f"{events}.done", name=item["name"], **{field: item[field]}, **where)
                )
        self._output[place : place + 1] = [item]
        status = item.get("status") or "completed"  # A provider may leave it out.
        if kind == "mcp_call":
            frames.append(self._event(f"response.mcp_call.{status}", **where))
        if kind != "mcp_call" or status != "in_progress":
            frames.append(self._event("response.output_item.done", output_index=place, item=item))
        return b"".join(frames)

    def _retract(self) -> bytes:
        """Their events have been sent, but the response leaves the round's items out."""
        frames = self._close("incomplete")
        for place in reversed(range(len(self._output))):
            if self._output[place]["type"].startswith("mcp_"):
                break
            self._void.add(place)
        return frames

    def _next_id(self, prefix: str) -> str:
        return f"{prefix}_{self._stem}_{len(self._output)}"

    def _ended(self, turn: Turn) -> dict[str, Any]:
        reason, usage = _INCOMPLETE.get(turn.finish), encode_usage(turn.usage)
        details = reason and {"reason": reason}
        return self._response(
            "incomplete" if reason else "completed", usage=usage, incomplete_details=details
        )

    def _response(self, status: str, **more: Any) -> dict[str, Any]:
        fields, kept = self._prompt.fields, self._prompt.kept
        asked = plain({name: fields[name] for name in (*_ECHOED, "tools") if name in fields})
        return {
            "id": f"resp_{self._stem}",
            "object": "response",
            "created_at": int(self.created_at),
            "status": status,
            "model": self._prompt.model,
            "output": [item for place, item in enumerate(self._output) if place not in self._void],
            **dict.fromkeys(("error", "incomplete_details", "usage")),
            **{
                name: default if asked.get(name) is None else asked[name] for name, default in _ECHOED.items()
            },
            **kept,
            "tools": (asked.get("tools") or []) + kept.get("tools", []),
            **more,
        }

    def _event(self, kind: str, **fields: Any) -> bytes:
        self._sequence = (number := self._sequence) + 1
        if self._is_silent or number <= self.starting_after:
            return b""
        return sse.named_frame(kind, json.encode({"type": kind, "sequence_number": number, **fields}))


def _well_formed_calls(turn: Turn, declared: dict[str, tools.Tool]) -> list[ToolCall]:
    """Returns the calls that can be written as items. Any other fails the reply, unless it was cut short."""
    kept = []
    for call in turn.calls:
        if not (fault := calls.payload_fault(call, declared)):
            kept.append(call)
        elif turn.finish not in _INCOMPLETE:
            message = f"The model's call of {call.name} has arguments that are not valid: {fault}."
            raise provider_failure("invalid_tool_arguments", message)
    return kept


def _error(problem: Problem) -> dict[str, str]:
    """Only a few codes are documented here. OpenAI also sends the one for an overflow, which Codex reads."""
    code = (
        problem.code if problem.code == CONTEXT_OVERFLOW else _ERROR_CODES.get(problem.status, "server_error")
    )
    return {"code": code, "message": problem.message}
