"""Portkey's gateway, on Node, with no keys, cache or log page."""

from bench.subjects.peer import Peer


class Portkey(Peer):
    id, name = "portkey", "Portkey"
    health_path = "/"

    @classmethod
    def install(cls) -> None:
        pins = (cls.home() / "package-lock.json").read_text()
        cls.install_once("node_modules", pins, ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"])

    def environment(self) -> dict[str, str]:
        return super().environment() | {"NODE_ENV": "production"}

    def prepare(self, port: int) -> list[str]:
        server = self.home() / "node_modules/@portkey-ai/gateway/build/start-server.js"
        loopback = self.home() / "loopback.cjs"
        return ["node", "--require", str(loopback), str(server), f"--port={port}", "--headless"]

    def sign_in(self) -> dict[str, str]:
        """Each request names its provider."""
        return {
            "authorization": "Bearer unused",
            "x-portkey-provider": "openai",
            "x-portkey-custom-host": self.provider_url,
        }
