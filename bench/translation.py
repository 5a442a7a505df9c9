"""The CPU time of a translated chunk, against a relayed one."""

from dataclasses import dataclass, replace

import msgspec

from bench import loads, questions
from bench.answers import MODEL, words
from bench.plan import Plan
from bench.questions import Question
from bench.rounds import Bench, blaming, finish, mock_provider
from bench.subjects import Subject
from bench.subjects.wispgate import Extras

_CLAUDE = "bench-claude"
_BOTH_PROVIDERS = Extras(models={_CLAUDE: {"provider": "anthropic"}}, key_fields={"models": [MODEL, _CLAUDE]})


@dataclass(frozen=True)
class EventQuestion(Question):
    """Its answer is a stream of typed events, as in the Messages and Responses APIs."""

    text_event: str
    last_event: str

    def _texts(self, reply: bytes) -> list[str]:
        events = [msgspec.json.decode(line[5:]) for line in reply.splitlines() if line.startswith(b"data:")]
        if not events or events[-1].get("type") != self.last_event:
            return []
        deltas = (event["delta"] for event in events if event.get("type") == self.text_event)
        return [delta if isinstance(delta, str) else delta["text"] for delta in deltas]


@dataclass(frozen=True)
class Stream:
    path: str
    question: Question


def streams(chunks: int) -> dict[str, Stream]:
    chat = questions.paced(chunks)
    fields = msgspec.json.decode(chat.body)
    to_claude = replace(chat, body=msgspec.json.encode(fields | {"model": _CLAUDE}))
    messages = EventQuestion(chat.body, True, words(chunks), "content_block_delta", "message_stop")
    asked = {"model": MODEL, "input": fields["messages"], "max_output_tokens": chunks}
    body = msgspec.json.encode(asked | {"stream": True, "store": False})
    responses = EventQuestion(body, True, words(chunks), "response.output_text.delta", "response.completed")
    return {
        "relayed": Stream("/v1/chat/completions", chat),
        "from_messages": Stream("/v1/chat/completions", to_claude),
        "to_messages": Stream("/v1/messages", messages),
        "to_responses": Stream("/v1/responses", responses),
    }


def measure(bench: Bench) -> None:
    """On one store only, since a chunk doesn't touch it."""
    kinds = streams(bench.plan.chunks)
    with mock_provider() as provider:
        gateway = bench.gateways[0](provider.port, _BOTH_PROVIDERS)
        with blaming(gateway), gateway.running():
            for stream in streams(bench.plan.chunks // 5).values():  # to warm up
                endpoint = replace(gateway.endpoint, path=stream.path)
                finish(loads.send(bench.plan.paced_streams, endpoint, bench.plan, stream.question))
            for names in bench.rounds("Translated streams", list(kinds)):
                costs = {name: _chunk_us(gateway, bench.plan, kinds[name]) for name in names}
                relayed = costs.pop("relayed")
                bench.record(gateway, **{f"{name}_x": cost / relayed for name, cost in costs.items()})


def _chunk_us(gateway: Subject, plan: Plan, stream: Stream) -> float:
    endpoint = replace(gateway.endpoint, path=stream.path)
    return finish(loads.chunk_cpu_us(gateway.server, endpoint, plan, stream.question))
