"""Wispgate as it is deployed: a key with a budget and every limit, the audit log and a log line a request."""

import json
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import httpx

from bench import BenchError, machine
from bench.answers import MODEL
from bench.server import free_port, serve
from bench.subjects.base import Subject

KEY_FIELDS = {
    "models": [MODEL],
    "user_id": "bench",
    "duration": "1h",
    "max_budget": 100_000,
    "budget_duration": "1d",
    "rpm_limit": 10**6,
    "tpm_limit": 10**10,
    "max_parallel_requests": 10**5,
}
"""What the key that sends every request is minted with."""

_SETTLING_SECONDS = 60
_MASTER_KEY = f"sk-{secrets.token_hex(16)}"
OPERATOR = {"authorization": f"Bearer {_MASTER_KEY}"}


@dataclass(frozen=True)
class Extras:
    """What one part of the benchmark needs besides."""

    settings: dict[str, Any] = field(default_factory=dict)
    key_fields: dict[str, Any] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """Beside the config."""
    models: dict[str, dict[str, Any]] = field(default_factory=dict)
    """More of them, by how each differs from the usual one."""


_NO_EXTRAS = Extras()


class WispgateOnSqlite(Subject):
    id, name = "sqlite", "Wispgate, SQLite"
    health_path = "/health/readiness"
    store_url = ""

    def __init__(self, provider_port: int, extras: Extras = _NO_EXTRAS) -> None:
        super().__init__(provider_port)
        self.extras = extras
        self.key_fields = KEY_FIELDS | extras.key_fields

    def settings(self) -> dict[str, Any]:
        model = {
            "base_url": self.provider_url,
            "api_key": f"sk-{secrets.token_hex(16)}",
            "price": {"input": 2.50, "output": 10.00},
        }
        models = {MODEL: model} | {name: model | more for name, more in self.extras.models.items()}
        keys = {"master_key": _MASTER_KEY, "secret_key": secrets.token_hex(32)}
        return keys | {"models": models} | self.extras.settings

    def prepare(self, port: int) -> list[str]:
        for name, text in self.extras.files.items():
            (self.directory / name).parent.mkdir(exist_ok=True)
            (self.directory / name).write_text(text)
        config = self.directory / "wispgate.yaml"
        config.write_text(json.dumps(self.settings()))
        return [sys.executable, "-m", "wispgate", "serve", "--config", str(config), "--port", str(port)]

    def sign_in(self) -> dict[str, str]:
        key = self.as_operator("POST", "/key/generate", json=self.key_fields)["key"]
        return {"authorization": f"Bearer {key}"}

    def check_books(self) -> None:
        # When thousands of streams end at once, the store may be slow enough that they are settled later.
        deadline = time.monotonic() + _SETTLING_SECONDS
        while len(calls := list(self.records("model_call"))) < self.endpoint.requests:
            if time.monotonic() > deadline:
                break
            time.sleep(1)
        counts = {
            "model_call records": len(calls),
            "priced, successful model_call records": sum("cost" in it and "error" not in it for it in calls),
            "log lines": self.log.read_text().count('"/v1/chat/completions"'),
        }
        for what, count in counts.items():
            if count != self.endpoint.requests:
                raise BenchError(f"{count} {what} for {self.endpoint.requests} requests")

    def check_tool_calls(self, calls: int) -> None:
        if (count := sum(1 for _ in self.records("function_executed"))) != calls:
            raise BenchError(f"{count} function_executed records for {calls} calls")

    def records(self, kind: str) -> Iterator[dict[str, Any]]:
        query = {"type": kind, "limit": 1000, "after": 0}
        while (page := self.as_operator("GET", "/admin/audit", params=query))["data"]:
            yield from page["data"]
            query["after"] = page["next"]

    def as_operator(self, method: str, path: str, **options: Any) -> Any:
        url = f"http://127.0.0.1:{self.endpoint.port}{path}"
        try:
            response = httpx.request(method, url, headers=OPERATOR, timeout=30, trust_env=False, **options)
        except httpx.TransportError as error:
            raise BenchError(f"{path} didn't answer: {error}") from None
        if not response.is_success:
            raise BenchError(f"{path} answered {response.status_code}: {response.text}")
        return response.json()


class WispgateOnRedis(WispgateOnSqlite):
    id, name = "redis", "Wispgate, Redis"

    @classmethod
    def install(cls) -> None:
        if not shutil.which("redis-server"):
            raise BenchError("install Redis with `apt install redis-server` or `brew install redis`")

    def settings(self) -> dict[str, Any]:
        self.store_url = self._start_redis()
        return super().settings() | {"store": self.store_url}

    def _start_redis(self) -> str:
        port, log = free_port(), self.directory / "redis.log"
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--dir", str(self.directory)]
        command += ["--save", "", "--appendonly", "yes", "--appendfsync", "always"]
        self.cleanup.enter_context(
            serve(command, port=port, probe=(b"PING\r\n", b"+PONG"), log=log, core=machine.LOAD_CORE)
        )
        return f"redis://127.0.0.1:{port}/0"
