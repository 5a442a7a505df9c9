"""Reads a Responses provider's answer, streamed or whole."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from wispgate.core.messages import GAP, Block, Delta, ToolCall, Turn
from wispgate.core.usage import Usage
from wispgate.wire import json, sse
from wispgate.wire.answer import UNREADABLE, Reading, not_an_answer
from wispgate.wire.failures import read_error
from wispgate.wire.named import NamedEventReader
from wispgate.wire.responses.calls import BY_CALL, is_client_call, read_call
from wispgate.wire.responses.conversation import CALL, text_in, thought_in
from wispgate.wire.responses.usage import read_usage

_TEXT, _REFUSAL = "response.output_text.delta", "response.refusal.delta"
_SAYING = (_TEXT, _REFUSAL, "response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_ENDS = ("response.completed", "response.incomplete", "response.failed")
_WRITTEN_ANEW = ("id", "role", "status", "content", "summary", "part")
_OF_A_PART = ("annotations", "logprobs")


class _Part(Struct):
    annotations: list[Any] | None = None
    logprobs: list[Any] | None = None


class _Message(Struct):
    content: list[_Part] | None = None


class _McpCall(Struct):
    id: str
    name: str
    arguments: str
    status: Annotated[str, Meta(pattern=r"^\w+\Z")] | None = None


class _Plain(Struct, gc=False):
    type: str
    delta: str


_decode_plain = msgspec.json.Decoder(_Plain).decode
_SHAPES = {"message": _Message, "mcp_call": _McpCall}
"""Of the items whose fields a reply is built from."""


class AnswerReader(NamedEventReader):
    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._blocks: list[Block] = []
        self._calls: list[ToolCall] = []
        self._late: list[Delta] = []
        self._finish = ""
        self._refused = self._has_streamed = False

    @property
    def finished(self) -> bool:
        return bool(self._finish)

    @property
    def finish_reasons(self) -> list[str]:
        return (
            ["tool_calls" if self._calls and self._finish == "stop" else self._finish] if self._finish else []
        )

    def read_plain_frame(self, piece: bytes, most: int) -> Delta | None:
        if len(piece) > most or not (data := sse.data_of_named_frame(piece)):
            return None
        try:
            return self._more(_decode_plain(data), piece)
        except UNREADABLE:
            return None

    def read_whole(self, data: bytes) -> list[Delta]:
        match self._whole(data):
            case {"output": list(output)} as response if all(map(_is_item, output)):
                deltas = [Delta(wire=json.mend_surrogates(data))]
                for item in output:
                    deltas += [Delta(self._gap_before(item)), self._add(item, b"")]
                self._end(response)
                return deltas + ([] if self._reading.prompt.stream else self._notice_if_cut())
        raise not_an_answer("a response")

    def end_stream(self, usage: Usage) -> list[Delta]:
        # A lost event may have been a whole call.
        self._require_whole(
            has_calls=bool(self._reading.prompt.client_tools or self._reading.prompt.server_tools)
        )
        return [*self._late, *self._notice_if_cut(), Delta(wire=self._held)]

    def turn(self, usage: Usage) -> Turn:
        [finish] = self.finish_reasons
        is_plain = all(
            block["type"] in ("message", "function_call") and not block.get("phase") for block in self._blocks
        )
        blocks = () if is_plain else tuple(self._blocks)
        return Turn(tuple(self._calls), finish, usage, self._refused, api="responses", blocks=blocks)

    def _take(self, event: dict[str, Any], wire: bytes) -> Delta | None:
        match event:
            case {"type": kind, "delta": str(text)}:
                return self._more(_Plain(kind, text), wire)
            case {"type": "response.reasoning_summary_part.added", "summary_index": int(index)} if index:
                return Delta(reasoning=GAP, wire=wire)
            case {"type": "response.output_item.added", "item": dict(item)}:
                return Delta(self._gap_before(item), wire=wire)
            case {"type": "response.output_item.done"}:
                if not _is_item(event["item"]):
                    raise ValueError("not an item")
                return self._add(event["item"], wire)
            case {"type": kind, "response": dict(response)} if kind in _ENDS:
                self._end(response | {"status": kind.removeprefix("response.")})
                # Some servers give their items only here.
                unseen = (response.get("output") or [])[len(self._blocks) :]
                self._late = [self._add(item, b"") for item in unseen if _is_item(item)]
                self.done = True
                return self._hold(wire)
            case {"response": dict(response)}:
                self._begin(response.get("id"), response.get("model"))
                self.service_tier = response.get("service_tier")
        return Delta(wire=wire)

    def _more(self, plain: _Plain, wire: bytes) -> Delta:
        self.output_size += len(text := plain.delta)
        if plain.type not in _SAYING:
            return Delta(wire=wire)
        self._has_streamed = True
        if plain.type == _TEXT:
            return Delta(text, "", wire)
        return Delta(text, "", wire, text) if plain.type == _REFUSAL else Delta("", text, wire)

    def _gap_before(self, item: Block) -> str:
        return GAP if self._blocks and item.get("type") == self._blocks[-1]["type"] == "message" else ""

    def _is_only_the_clients(self, item_type: str) -> bool:
        """Whether the client would run a call of this type, wherever the item says that it runs."""
        prompt, kind = self._reading.prompt, BY_CALL.get(item_type)
        return bool(kind and kind.tool in prompt.client_tools and kind.tool not in prompt.hosted_tools)

    def _add(self, item: Block, wire: bytes) -> Delta:
        has_streamed, self._has_streamed, kind = self._has_streamed, False, item["type"]
        is_call = is_client_call(item) or self._is_only_the_clients(kind)
        self._blocks.append(CALL if is_call else item)
        self.output_size += 1
        if is_call:
            call = read_call(item)
            self._calls.append(self._call(call.id, call.name, call.arguments or "{}", call.opaque))
            return Delta(wire=wire)
        if kind not in ("message", "reasoning"):
            return Delta(wire=wire, block=item)
        unsaid = (
            "" if has_streamed else text_in(item.get("content")) if kind == "message" else thought_in(item)
        )
        self.output_size += len(unsaid)
        rest = {
            name: value for name, value in item.items() if name not in _WRITTEN_ANEW and value is not None
        }
        if kind == "reasoning":
            return Delta(reasoning=unsaid, wire=wire, block=rest)
        parts = item.get("content") or ()
        self._refused |= any(part.get("type") == "refusal" for part in parts)
        rest["part"] = {
            name: notes for name in _OF_A_PART if (notes := [n for p in parts for n in p.get(name) or ()])
        }
        return Delta(unsaid, wire=wire, refusal=unsaid if self._refused else "", block=rest)

    def _end(self, response: dict[str, Any]) -> None:
        self._begin(response.get("id"), response.get("model"))
        output = response.get("output")
        # Some servers give their items only at the end, and some only before it.
        items = max(self._blocks, output if isinstance(output, list) else [], key=len)
        self.usage = read_usage(response, filter(_is_item, items))
        match response:
            case {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}:
                self._finish = "content_filter"
            case {"status": "incomplete"}:
                self._finish = "length"
            case {"status": "failed" | "cancelled" | "queued" | "in_progress" as status}:
                raise read_error(
                    response.get("error") or f"its response is {status}", request=self._reading.request
                )
            case _:
                self._finish = "stop"


def _is_item(value: Any) -> bool:
    match value:
        case {"type": str(kind)} if kind in _SHAPES:
            try:
                return bool(msgspec.convert(value, _SHAPES[kind]))
            except msgspec.ValidationError:
                return False
        case {"type": str()}:
            return True
    return False
