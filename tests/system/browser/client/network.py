"""What stands around the browser: a site on an origin of its own, and a proxy that sees every byte."""

import http.client
import select
from contextlib import closing
from urllib.parse import urlsplit

from tests.support.servers import Server

_TYPES = {"html": "text/html", "js": "text/javascript"}
_PER_HOP = {"connection", "proxy-connection", "keep-alive", "transfer-encoding", "content-length"}


class Site(Server):
    """Serves the files of a folder."""

    def __init__(self, folder):
        super().__init__()
        self._folder = folder

    def answer(self, exchange):
        file = self._folder / (urlsplit(exchange.path).path.strip("/") or "page.html")
        if not file.is_file():
            return exchange.reply(b"", 404)
        return exchange.reply(file.read_bytes(), headers={"content-type": _TYPES[file.suffix[1:]]})


class Tap(Server):
    """An HTTP proxy to loopback, for a browser context and so for its pop-ups too.

    `intercept(exchange)` may answer in the server's place, and says whether it did. `meddle(exchange, piece)`
    sees each piece of a response's body first, and drops the rest by returning true.
    """

    def __init__(self):
        super().__init__()
        self.streams, self._responses = set(), []
        self.intercept = self.meddle = lambda *_: False

    def carried(self, text):
        """Whether it was in any request or response: address, headers or body."""
        requests = (f"{each.target} {each.headers} {each.body}".encode() for each in self.requests)
        return any(text.encode() in each for each in (*requests, *self._responses))

    def sent(self, method, path):
        return [each for each in self.requests if each.method == method and path in each.target]

    def answer(self, exchange):
        url, received = urlsplit(exchange.path), exchange.received
        if url.hostname != "127.0.0.1":
            return exchange.reply(b"", 403)
        if self.intercept(exchange):
            return None
        # Uncompressed, or a secret could pass unseen.
        headers = {name: value for name, value in received.headers.items() if name not in _PER_HOP}
        headers["accept-encoding"] = "identity"
        with closing(http.client.HTTPConnection(url.netloc)) as server:
            try:
                target = exchange.path.removeprefix(f"http://{url.netloc}")
                server.request(received.method, target, received.body or None, headers)
                self._relay(exchange, server.getresponse())
            except (OSError, http.client.HTTPException):
                exchange.cut()
            finally:
                self.streams.discard(exchange)
        return None

    def _relay(self, exchange, response):
        self._responses.append(record := bytearray(str(response.headers).encode()))
        exchange.send_response_only(response.status)
        for name, value in response.getheaders():
            if name.lower() not in _PER_HOP:
                exchange.send_header(name, value)
        if response.status in (204, 304):
            return exchange.end_headers()
        exchange.send_header("transfer-encoding", "chunked")
        exchange.end_headers()
        self.streams.add(exchange)
        while piece := response.read1():
            record += piece
            if self.meddle(exchange, piece):
                return None
            if select.select([exchange.connection], [], [], 0)[0]:
                raise ConnectionError("The browser has left.")
            exchange.write(piece)
        return exchange.write(b"")
