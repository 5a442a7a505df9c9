"""The provider and the tool servers. Each keeps its own account of what it was sent."""

import itertools
import json
import random
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

import anyio

from tests.support import mcp_server
from tests.support.providers.provider import DONE, OPENING, call, chunk, error, text, turn
from tests.support.providers.scripted import stream
from tests.support.servers import Server

TICKET = {"type": "object", "properties": {"ticket": {"type": "string"}}, "required": ["ticket"]}
_LONGEST_STALL = 3600
"""Past any soak's end, so that a connection which the gateway fails to close stays open."""


@dataclass(frozen=True)
class ModelCall:
    errand: str
    usage: tuple | None
    """The input and output tokens, if the provider set out to send its count."""
    was_refused: bool = False


@dataclass(frozen=True)
class Write:
    ticket: str
    """`ERRAND/ROUND/SERIAL`: the model gives each tool call its own."""
    at: float


def errand_of(ticket):
    return ticket.partition("/")[0]


class Model(Server):
    def __init__(self, errands, tally):
        super().__init__()
        self.errands, self.tally, self.calls, self._serials = errands, tally, [], itertools.count()
        self._idle = set()

    def answer(self, exchange):
        self.requests.clear()
        self._idle.discard(exchange.connection)
        self._play(exchange)
        self._idle.add(exchange.connection)

    def close_idle_connections(self):
        """As providers do, and sooner than the gateway's pool would."""
        while self._idle:
            with suppress(OSError):
                self._idle.pop().shutdown(socket.SHUT_RDWR)

    def _play(self, exchange):
        request, serial = exchange.received.json, next(self._serials)
        errand = self.errands[request["model"]]
        number = sum(message["role"] == "assistant" for message in request["messages"])
        # In the last round, when a run's writes are behind it, or else in the first.
        is_time = number == (len(errand.steps) if errand.is_keyed else 0)
        mishap = errand.befalls("model") if is_time else None
        if mishap:
            self.tally.note(f"provider: {mishap}")

        # Near the most that it could be, so that a budget has little slack.
        dice, size = random.Random(serial), len(exchange.received.body)
        counts = dice.randint(size // 2, size * 4 // 5), dice.randint(1, min(request["max_tokens"], 200))
        is_counted = mishap not in ("stall", "cut", "refusal", "no usage")
        self.calls.append(ModelCall(errand.name, counts if is_counted else None, mishap == "refusal"))
        usage = dict(zip(("prompt_tokens", "completion_tokens"), counts, strict=True)) if is_counted else None

        if mishap == "refusal":
            error(500)(exchange)
        elif mishap in ("stall", "cut"):
            _break_off(exchange, mishap)
        elif mishap in ("client leaves", "pause") and request.get("stream") and not errand.steps:
            ending = text(errand.last_words), chunk(finish="stop"), chunk(choices=[], usage=usage), DONE
            stream(OPENING, text("Well. "), lambda _: errand.pause(), *ending)(exchange)
        else:
            if mishap in ("client leaves", "pause"):
                errand.pause()
            if number < len(errand.steps):
                asked = call(errand.steps[number], {"ticket": f"{errand.name}/{number}/{serial}"})
                turn("One moment.", asked, usage=usage)(exchange)
            else:
                turn(errand.last_words, usage=usage)(exchange)


def _break_off(exchange, mishap):
    exchange.open_stream()
    exchange.write(OPENING + text("Half of") if exchange.received.json.get("stream") else b'{"choices": [')
    exchange.peer_leaves(_LONGEST_STALL) if mishap == "stall" else exchange.cut()


class Desk:
    """Where every tool server notes a call as it arrives. A write has happened once it is noted."""

    def __init__(self, errands, tally):
        self.errands, self.tally, self.writes = errands, tally, []

    def take(self, server, place, ticket):
        """Gives the mishap that is left for the server to act out."""
        if place == "write":
            self.writes.append(Write(ticket, time.time()))
        errand = self.errands[errand_of(ticket)]
        self.tally.note(f"{server} {place}")
        if mishap := errand.befalls(place):
            self.tally.note(f"{server}: {mishap}")
        if mishap in ("client leaves", "pause"):
            errand.pause()
        return mishap


class HttpTools(Server):
    def __init__(self, desk):
        super().__init__()
        self.desk = desk

    def answer(self, exchange):
        self.requests.clear()
        if exchange.command == "GET":
            place, [ticket] = "read", parse_qs(urlsplit(exchange.path).query)["ticket"]
        else:
            place, ticket = "write", exchange.received.json["ticket"]
        match self.desk.take("HTTP", place, ticket):
            case "stall":
                exchange.peer_leaves(_LONGEST_STALL)
            case "cut":
                exchange.cut()
            case _:
                exchange.reply({"done": ticket})


class McpTools(mcp_server.McpServer):
    def __init__(self, desk, **options):
        self.desk, self._to_cut = desk, set()
        super().__init__(**options)
        self.definitions = [mcp_server.tool(name, schema=TICKET) for name in ("read", "write")]
        self.intercept = self._watching_calls

    async def _run(self, context, params, arguments):
        match await anyio.to_thread.run_sync(self.desk.take, "MCP", params.name, arguments["ticket"]):
            case "stall":
                await anyio.sleep(_LONGEST_STALL)
            case "cut":
                self._to_cut.add(arguments["ticket"])
        return mcp_server.text({"done": arguments["ticket"]})

    async def _watching_calls(self, request):
        message = json.loads(await request.body() or "{}")
        if message.get("method") != "tools/call":
            return None

        async def respond(scope, receive, send):
            async def send_unless_cut(event):
                # uvicorn closes the connection of a response that is left unfinished.
                if event["type"] == "http.response.start" or ticket not in self._to_cut:
                    await send(event)

            await self._app(scope, receive, send_unless_cut)

        ticket = message["params"]["arguments"]["ticket"]
        return respond
