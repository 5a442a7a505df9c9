"""Serves this folder, and mints a token for its pages. The key never leaves this process."""

import json
import os
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import Request, urlopen

GATEWAY = "http://127.0.0.1:4000"
HEADERS = {"Authorization": f"Bearer {os.environ['MINTING_KEY']}", "Content-Type": "application/json"}


class Handler(SimpleHTTPRequestHandler):
    def do_POST(self) -> None:
        if self.path != "/token":
            return self.send_error(404)
        # Take the user from your own session, never from the request: the token acts as them.
        wanted = {"user": "example-user", "ttl": "15m"}
        try:
            with urlopen(Request(f"{GATEWAY}/v1/tokens", json.dumps(wanted).encode(), HEADERS)) as minted:
                body = minted.read()
        except OSError as error:
            return self.send_error(502, f"The gateway gave no token: {error}")
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body)
        return None


if __name__ == "__main__":
    handler = partial(Handler, directory=Path(__file__).parent)
    ThreadingHTTPServer(("127.0.0.1", 8000), handler).serve_forever()
