"""A real Redis replica, whose link to its primary passes through a proxy that can hold it back or cut it."""

import socket
import threading
from contextlib import ExitStack, contextmanager, suppress

import redis

from tests.support.redis_server import RedisServer
from tests.support.servers import eventually


class Replica:
    def __init__(self, server, primary):
        self.url = server.url
        self._primary = primary
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self._flowing = threading.Event()
        self._flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def attach(self):
        with redis.Redis.from_url(self.url) as client, redis.Redis.from_url(self._primary.url) as primary:
            client.replicaof(*self._listener.getsockname())
            eventually(lambda: client.info()["master_link_status"] == "up")
            eventually(lambda: primary.info().get("slave0", {}).get("state") == "online")

    def hold(self):
        self._flowing.clear()

    def release(self):
        self._flowing.set()

    def cut(self):
        """What was held back is lost, and the replica can't reconnect."""
        for each in (self._listener, *self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
        self.release()

    def promote(self):
        self.cut()
        with redis.Redis.from_url(self.url) as client:
            client.replicaof("NO", "ONE")

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.create_connection(("127.0.0.1", self._primary.port))
                self._sockets += near, far
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=self._pass_on, args=pair, daemon=True).start()

    def _pass_on(self, source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                self._flowing.wait()
                target.sendall(data)


@contextmanager
def primary_and_replica(directory):
    """The replica is not attached yet."""
    with ExitStack() as stack:
        primary = stack.enter_context(RedisServer(directory / "primary", "--repl-diskless-sync", "no"))
        replica = Replica(stack.enter_context(RedisServer(directory / "replica")), primary)
        stack.callback(replica.cut)
        yield primary, replica
