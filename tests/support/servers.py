"""A small HTTP server on loopback, for playing a provider or a tool's API byte by byte."""

import json
import select
import socket
import ssl
import struct
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def eventually(check, timeout=15):
    """Wait for `check` to give something true, and give that."""
    deadline = time.monotonic() + timeout
    while not (value := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def within_one_minute(seconds=4):
    """Rate limits count by the clock's minute, so wait for one that has this long to run."""
    if (left := 60 - time.time() % 60) < seconds:
        time.sleep(left)


def make_certificate(directory):
    """Write a self-signed certificate for 127.0.0.1 to it.pem, and its key to key.pem."""
    command = "openssl req -x509 -days 1 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=it"
    command += " -keyout key.pem -out it.pem -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    return directory / "it.pem"


@dataclass
class Received:
    method: str
    target: str
    headers: dict
    body: bytes
    port: int

    @property
    def json(self):
        return json.loads(self.body)


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.received = Received(self.command, self.path, headers, body, self.client_address[1])
        self.server.owner.requests.append(self.received)
        self.server.owner.answer(self)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_CONNECT = answer

    def handle(self):
        with suppress(OSError, ValueError):
            super().handle()

    def log_message(self, *_):
        pass

    def reply(self, body, status=200, headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self._head(
            status, {"content-type": "application/json", "content-length": len(body)} | (headers or {})
        )
        self.wfile.write(body)

    def open_stream(self):
        self._head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})

    def write(self, piece):
        """An empty piece ends the stream."""
        self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))

    def cut(self, *, reset=False):
        self.close_connection = True
        if reset:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.shutdown(socket.SHUT_RD if reset else socket.SHUT_RDWR)

    def peer_leaves(self, timeout=20):
        """Wait for the other side to close the connection, and say whether it did."""
        self.close_connection = True
        try:
            return bool(select.select([self.connection], [], [], timeout)[0]) and not self.connection.recv(1)
        except ConnectionError:
            return True

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()


def raw(answer):
    def play(exchange):
        exchange.wfile.write(answer)
        exchange.close_connection = True

    return play


class Muttering:
    """Plays `answer`. Then, at `go_on`, it sends an error that nobody asked for, and stays connected."""

    def __init__(self, answer):
        self._answer = answer

    def __call__(self, exchange):
        self._connection = exchange.connection
        self._answer(exchange)

    def go_on(self):
        self._connection.sendall(b"HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\n\r\n")


class _Listener(ThreadingHTTPServer):
    request_queue_size = 512


class Server:
    """Keeps every request, and gives each to `answer`."""

    def __init__(self):
        self.requests = []
        self._listener = _Listener(("127.0.0.1", 0), Exchange)
        self._listener.owner = self
        self.url = f"http://127.0.0.1:{self._listener.server_port}"
        threading.Thread(target=self._listener.serve_forever, args=(0.02,), daemon=True).start()

    def answer(self, exchange):
        raise NotImplementedError

    def use_tls(self, directory):
        """With a certificate of its own making, which is in `pem`."""
        make_certificate(directory)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(directory / "it.pem", directory / "key.pem")
        self._listener.socket = context.wrap_socket(self._listener.socket, server_side=True)
        self.url, self.pem = self.url.replace("http:", "https:"), str(directory / "it.pem")

    def close(self):
        self._listener.shutdown()
        self._listener.server_close()


class Proxy(Server):
    """Makes tunnels, and answers any other request itself, with `body`."""

    def __init__(self, body=b""):
        super().__init__()
        self._body = body

    def answer(self, exchange):
        if exchange.command != "CONNECT":
            exchange.reply(self._body)
            return
        with socket.create_connection(("127.0.0.1", int(exchange.path.rpartition(":")[2]))) as onward:
            exchange.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {exchange.connection: onward, onward: exchange.connection}
            while piece := (source := select.select(other, [], [])[0][0]).recv(65536):
                other[source].sendall(piece)
        exchange.close_connection = True


class ToolApi(Server):
    """Stands where an operator's own API would. `handlers` maps a method to how it is answered."""

    def __init__(self):
        super().__init__()
        self.handlers = {}

    def reset(self):
        self.requests, self.handlers = [], {}

    def answer(self, exchange):
        if handler := self.handlers.get(exchange.command):
            handler(exchange)
        elif exchange.command == "GET":
            exchange.reply([{"id": 11, "title": "Buy milk"}, {"id": 22, "title": "Call Ada"}])
        else:
            exchange.reply({"done": f"{exchange.command} {exchange.path}"})

    def saw(self, method):
        return [request.target for request in self.requests if request.method == method]
