"""Watching a gateway's processes, and holding its streams open."""

import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.support.clients import chat
from tests.support.providers.provider import DONE, USAGE, chunk, stream, text
from tests.support.servers import eventually

TWO_WORKERS = ("--workers", "2")
alone_and_with_workers = pytest.mark.parametrize("options", [(), TWO_WORKERS], ids=["alone", "workers"])


def logged(gateway, event):
    return [line for line in gateway.log_lines() if line["event"] == event]


def hang_up(gateway):
    """Ask for a reload, and give the line that reports it."""

    def outcomes():
        return [line for line in gateway.log_lines() if line["event"].startswith("config re")]

    seen = len(outcomes())
    gateway.process.send_signal(signal.SIGHUP)
    return eventually(lambda: outcomes()[seen:])[0]


def workers(gateway):
    return psutil.Process(gateway.process.pid).children()


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def refuses_connections(gateway):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", gateway.port)) != 0


def each_process(gateway):
    """Goes round once for each serving process, with the others paused, so that new connections reach it."""
    everyone = workers(gateway)
    for one in everyone or [None]:
        others = [worker for worker in everyone if worker != one]
        for other in others:
            other.suspend()
        try:
            yield
        finally:
            for other in others:
                other.resume()


@contextmanager
def held_stream(gateway, provider, key):
    """A stream that has begun. What this gives lets the provider finish, and returns the reply."""
    began, released = threading.Event(), threading.Event()
    ending = (text(" and after"), chunk(finish="stop"), chunk(choices=[], usage=USAGE), DONE)
    provider.will(stream(text("Before"), lambda _: released.wait(60), *ending))
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(chat, gateway, key, "Hi", on_text=lambda _: began.set())

        def finish():
            released.set()
            return reply.result(30)

        try:
            eventually(began.is_set)
            yield finish
        finally:
            released.set()
