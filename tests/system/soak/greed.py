"""A visitor of a public page who takes all that they can, while other users go on."""

import http.client
import itertools
import json
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

import redis

from tests.support.clients import user
from tests.support.fixtures import ORIGIN
from tests.system.soak.errands import READS, WRITES, Errand

NAME = "greedy"
MB = 10**6
_SECONDS = 6
_MOST_REQUESTS = 20_000


@dataclass
class Greed:
    answers: dict
    """For each kind of greedy request, how often each status came."""
    bystanders: list
    """The names of the errands that other users ran meanwhile."""
    peak_memory: int
    store_growth: int
    store_capacity: int


def greedy_caller(traffic, dice):
    """Goes for the second replica, so that the first one's memory still shows any leak."""
    rig, over = traffic.rig, threading.Event()
    replica = rig.replicas[1]
    errand = rig.errands[NAME] = Errand(NAME, NAME, is_free=True, ending="left")
    token = _visit(rig)
    stored, _ = _redis_memory(rig)
    serials = itertools.count()

    def request(model, text):
        return lambda: {"model": model, "messages": [user(f"{next(serials)} {text}")]}

    kinds = {
        "huge and over budget": (1, request(f"patient/{NAME}", "x" * 30 * MB)),
        "huge": (1, request(errand.model, "x" * 4 * MB)),
        "countless messages": (1, lambda: {"model": errand.model, "messages": [user("a")] * 100_000}),
        "many": (24, request(errand.model, "Again.")),
        "refused": (4, request("unknown", "Again.")),
    }
    answers = {kind: Counter() for kind in kinds}

    def keep_asking(kind, make_body):
        with closing(http.client.HTTPConnection("127.0.0.1", replica.port, timeout=60)) as client:
            while not over.is_set() and next(serials) < _MOST_REQUESTS:
                client.request("POST", "/v1/chat/completions", json.dumps(make_body()), _headers(token))
                with client.getresponse() as response:
                    response.read()
                    answers[kind][response.status] += 1

    with ThreadPoolExecutor(sum(count for count, _ in kinds.values())) as pool, ExitStack() as connections:
        senders = [
            pool.submit(keep_asking, kind, make_body)
            for kind, (count, make_body) in kinds.items()
            for _ in range(count)
        ]
        try:
            bystanders = _stand_by(traffic, dice, until=lambda: all(answers.values()))
            _stall(connections, replica.port, token)
            bystanders += _stand_by(traffic, dice, until=lambda: True)
        finally:
            over.set()
        for sender in senders:
            sender.result()
    now_stored, capacity = _redis_memory(rig)
    rig.greed.append(Greed(answers, bystanders, _peak_memory(replica), now_stored - stored, capacity))


def _visit(rig):
    key = rig.replicas[1].key(
        key_alias=f"{NAME}-{len(rig.greed)}",
        public=True,
        origins=[ORIGIN],
        tools=["http_read"],
        max_budget=0.01,
    )
    return (
        rig.door(1).http.post("/v1/tokens", json={}, headers=_headers(key)).raise_for_status().json()["token"]
    )


def _headers(credential):
    return {"authorization": f"Bearer {credential}", "origin": ORIGIN}


def _stall(connections, port, token):
    """Leaves open uploads that are nearly whole, headers that are half sent, and silent connections."""
    head = f"POST /v1/chat/completions HTTP/1.1\r\nAuthorization: Bearer {token}\r\n"
    upload = f"{head}Content-Length: {30 * MB}\r\n\r\n".encode() + b" " * 29 * MB
    for data in [upload] * 30 + [head.encode(), b""] * 100:
        connection = connections.enter_context(socket.create_connection(("127.0.0.1", port), timeout=60))
        with suppress(ConnectionError):
            connection.sendall(data)


def _stand_by(traffic, dice, until):
    """Runs other users' errands on the same replica, for half of the time and then `until` that holds."""
    names, began = [], time.monotonic()
    while len(names) < 2 or (took := time.monotonic() - began) < _SECONDS / 2 or (took < 60 and not until()):
        names.append(f"bystander{len(traffic.rig.errands)}")
        steps = (dice.choice(READS), dice.choice(WRITES)) if len(names) % 2 else ()
        traffic.run(Errand(names[-1], "allow" if steps else "relay", replica=1, stream=True, steps=steps))
    return names


def _redis_memory(rig):
    with redis.Redis(port=rig.redis.port, host="127.0.0.1") as client:
        memory = client.info("memory")
    return memory["used_memory_dataset"], memory["maxmemory"]


def _peak_memory(replica):
    status = Path(f"/proc/{replica.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024
