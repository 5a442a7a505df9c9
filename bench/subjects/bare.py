"""What Python and Wispgate's HTTP libraries cost before the gateway does anything."""

import sys

from bench.subjects.peer import Peer


class BareRelay(Peer):
    id, name = "bare", "Bare relay"
    health_path, health_status = "/", 404

    def prepare(self, port: int) -> list[str]:
        return [sys.executable, "-m", "bench.bare_relay", str(port), f"{self.provider_url}/chat/completions"]
