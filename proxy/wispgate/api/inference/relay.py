"""A request answered by one model call, with nothing stored."""

import random
from collections.abc import Awaitable
from urllib.parse import quote

from litestar.types import Receive

from wispgate.api.http.context import Visit
from wispgate.api.http.stream import Connection
from wispgate.core.messages import Answerer, Delta, Prompt
from wispgate.providers.reading import Emit
from wispgate.providers.valve import Listener
from wispgate.wire.codec import codec_of


class Relay:
    def __init__(self, visit: Visit, prompt: Prompt) -> None:
        self._visit, self._prompt = visit, prompt
        writer_kind = codec_of("chat" if prompt.api == "embeddings" else prompt.api).writer
        self._writer = writer_kind(f"{random.getrandbits(96):024x}_0", prompt)
        self._connection = Connection(visit, self._writer.failure, is_stream=prompt.stream)
        self._is_verbatim = False
        self._whole: list[Delta] = []

    def serve(self, receive: Receive) -> Awaitable[None]:
        return self._connection.serve(self._answer(), receive)

    async def _answer(self) -> None:
        visit, writer = self._visit, self._writer
        listener = Listener(begin=self._begin, on_admitted=visit.add_headers)
        turn = await visit.gateway.models.call(visit.caller, self._prompt, listener)
        if self._prompt.stream:
            await self._connection.end(writer.END if self._is_verbatim else writer.last_chunks(turn))
        else:
            await self._connection.respond(
                self._whole[0].wire if self._is_verbatim else writer.whole(self._whole, turn)
            )

    def _begin(self, answerer: Answerer) -> Emit:
        name_answerer(self._visit, answerer)
        self._is_verbatim = answerer.is_verbatim
        if not self._prompt.stream:
            return self._keep
        return self._forward if self._is_verbatim else self._translate

    def _forward(self, deltas: list[Delta]) -> Awaitable[None]:
        return self._connection.write(
            deltas[0].wire if len(deltas) == 1 else b"".join([each.wire for each in deltas])
        )

    def _translate(self, deltas: list[Delta]) -> Awaitable[None]:
        return self._connection.write(b"".join(map(self._writer.chunk, deltas)))

    async def _keep(self, deltas: list[Delta]) -> None:
        self._whole += deltas


def name_answerer(visit: Visit, answerer: Answerer) -> None:
    # Under a wildcard, the name is the client's own text.
    visit.response_headers.append((b"x-wispgate-model", quote(answerer.model, safe="/:@").encode()))
    if answerer.dropped:
        visit.add_headers({"x-wispgate-dropped": ", ".join(answerer.dropped)})
