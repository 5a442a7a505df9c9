"""A fake provider of OpenAI's Responses API."""

import itertools

from tests.support.providers import responses_rules
from tests.support.providers.provider import error
from tests.support.providers.scripted import Scripted, named_event, stream, words
from tests.support.seen import in_responses

USAGE = {
    "input_tokens": 10,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens": 5,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 15,
}
SEARCH = {
    "type": "web_search_call",
    "id": "ws_1",
    "status": "completed",
    "action": {"type": "search", "query": "weather in Oslo"},
}
CITATION = {
    "type": "url_citation",
    "url": "https://example.com/oslo",
    "title": "Oslo",
    "start_index": 0,
    "end_index": 5,
}

_CUT_SHORT = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ids = itertools.count(1)


def turn(content="", *calls, thought="", before=(), annotations=(), finish=None, usage=USAGE):
    """A well-behaved answer, streamed or whole as the request asks. `before` are items ahead of the text."""

    def play(exchange):
        request = exchange.received.json
        items = [*_opening(request, content, thought, before, annotations), *map(_function_call, calls)]
        if thought:
            exchange.server.owner.signed |= {_function_call(each)["id"]: items[0]["id"] for each in calls}
        response = _response() | {"status": "completed", "output": items, "usage": usage}
        if reason := _CUT_SHORT.get(finish):
            response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        if not request.get("stream"):
            return exchange.reply(response)
        return _stream(*_events(items), _event(response["status"], response=response))(exchange)

    return play


def breaks(content="", thought=""):
    """A stream that opens, gets this far, and fails."""

    def play(exchange):
        events = _events(_opening(exchange.received.json, content, thought))
        begun = itertools.takewhile(lambda event: not event["type"].endswith(".done"), events)
        failed = _response() | {"status": "failed", "error": {"code": "server_error", "message": "It broke."}}
        _stream(*begun, _event("failed", response=failed))(exchange)

    return play


def _response():
    return {
        "id": "resp_provider",
        "object": "response",
        "created_at": 1,
        "model": "real",
        "output": [],
        "status": "in_progress",
        "error": None,
        "incomplete_details": None,
        "usage": None,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "store": False,
    }


def _opening(request, content, thought, before=(), annotations=()):
    part = {"type": "output_text", "text": content, "annotations": list(annotations), "logprobs": []}
    message = {"type": "message", "id": f"msg_{next(_ids)}", "role": "assistant", "status": "completed"}
    reasoning = [_reasoning(request, thought)] if thought else []
    return [*reasoning, *before, *[message | {"content": [part]}] * bool(content)]


def _reasoning(request, thought):
    """Its summary comes only to those who ask."""
    item = {"type": "reasoning", "id": f"rs_{next(_ids)}", "summary": []}
    if (request.get("reasoning") or {}).get("summary"):
        item["summary"] = [{"type": "summary_text", "text": thought}]
    return item | {"encrypted_content": responses_rules.encrypted(item["id"])}


def _function_call(call):
    ids = {"id": f"fc_{call['id']}", "call_id": f"call_{call['id']}"}
    return {"type": "function_call", "status": "completed", **ids, **call["function"]}


def _event(kind, **fields):
    return {"type": f"response.{kind}", **fields}


def _stream(*events):
    return stream(*(named_event(event | {"sequence_number": n}) for n, event in enumerate(events)))


def _events(items):
    yield from (_event(kind, response=_response()) for kind in ("created", "in_progress"))
    for index, item in enumerate(items):
        emptied, inner = _TAKEN_APART[item["type"]]
        opened = {name: value for name, value in item.items() if name != "encrypted_content"} | emptied
        yield _event("output_item.added", output_index=index, item=opened)
        yield from (event | {"item_id": item["id"], "output_index": index} for event in inner(item))
        yield _event("output_item.done", output_index=index, item=item)


def _message_events(item):
    [part], at = item["content"], {"content_index": 0}
    yield _event("content_part.added", part=part | {"text": "", "annotations": []}, **at)
    yield from (_event("output_text.delta", delta=word, logprobs=[], **at) for word in words(part["text"]))
    for index, annotation in enumerate(part["annotations"]):
        yield _event("output_text.annotation.added", annotation=annotation, annotation_index=index, **at)
    yield _event("output_text.done", text=part["text"], logprobs=[], **at)
    yield _event("content_part.done", part=part, **at)


def _reasoning_events(item):
    at = {"summary_index": 0}
    for part in item["summary"]:
        yield _event("reasoning_summary_part.added", part=part | {"text": ""}, **at)
        yield from (_event("reasoning_summary_text.delta", delta=word, **at) for word in words(part["text"]))
        yield _event("reasoning_summary_text.done", text=part["text"], **at)
        yield _event("reasoning_summary_part.done", part=part, **at)


def _call_events(item):
    arguments = item["arguments"]
    yield from (
        _event("function_call_arguments.delta", delta=part) for part in (arguments[:3], arguments[3:])
    )
    yield _event("function_call_arguments.done", arguments=arguments)


def _search_events(_):
    return (_event(f"web_search_call.{stage}") for stage in ("in_progress", "searching", "completed"))


_TAKEN_APART = {
    "message": ({"status": "in_progress", "content": []}, _message_events),
    "reasoning": ({"summary": []}, _reasoning_events),
    "function_call": ({"status": "in_progress", "arguments": ""}, _call_events),
    "web_search_call": ({"status": "in_progress"}, _search_events),
}


class ResponsesProvider(Scripted):
    api = "responses"
    turn, error, breaks = map(staticmethod, (turn, error, breaks))

    @property
    def seen(self):
        return in_responses(self.last)

    def check(self, received):
        responses_rules.check(received, self.allowed, self.signed)
