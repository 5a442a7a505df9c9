"""What the fake providers share: a script of answers, and refusals that fail the test."""

import hashlib
import json
import re
from collections import deque

from tests.support.servers import Server


class Fault(Exception):
    """Something in a request that the real provider would refuse."""


def require(condition, fault):
    if not condition:
        raise Fault(fault)


def require_known(value, known, where):
    require(not (extra := set(value) - set(known)), f"unknown fields in {where}: {sorted(extra)}")


def signature(signer, text):
    """Holds for this text from this signer only."""
    return hashlib.sha256(f"{signer}:{text}".encode()).hexdigest()


def words(content):
    return re.findall(r"\s*\S+", content)


def named_event(value):
    return b"event: %b\ndata: %b\n\n" % (value["type"].encode(), json.dumps(value).encode())


def stream(*pieces, end=True):
    """These bytes, a write each. A function among them is called with the exchange."""

    def play(exchange):
        exchange.open_stream()
        for piece in pieces:
            piece(exchange) if callable(piece) else exchange.write(piece)
        exchange.write(b"") if end else exchange.cut()

    return play


class Scripted(Server):
    """Each kind also has `turn`, `error` and `breaks` for its script, and `seen` for the latest request.

    They take and give the same in every API, so that one test serves all.
    """

    def __init__(self):
        super().__init__()
        self.reset()

    def reset(self):
        self.requests, self.faults, self._script = [], [], deque()
        self.otherwise = None
        self.allowed = set()
        """Request fields to take, though the API has none of that name."""
        self.signed = {}
        """By a call's id: the signed reasoning that led to it."""

    def will(self, *answers):
        self._script += answers

    @property
    def last(self):
        return self.requests[-1].json

    def check(self, received):
        raise NotImplementedError

    def answer(self, exchange):
        if exchange.command == "GET" and exchange.path.partition("?")[0].endswith("/models"):
            # The gateway asks this for a wildcard entry. It is no part of a test's script.
            self.requests.remove(exchange.received)
            return exchange.reply({"object": "list", "data": []})
        try:
            self.check(exchange.received)
            require(self._script or self.otherwise, "a request beyond the script")
        except (Fault, KeyError, TypeError, AttributeError, ValueError) as fault:
            self.faults.append(str(fault) if isinstance(fault, Fault) else f"a malformed request: {fault!r}")
            return self.error(400, self.faults[-1])(exchange)
        return (self._script.popleft() if self._script else self.otherwise)(exchange)
