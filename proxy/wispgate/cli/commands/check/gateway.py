"""Runs a temporary gateway that has only the models to check and one tool."""

import json
import secrets
import socket
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
from msgspec.structs import replace

from wispgate.app import App, open_app
from wispgate.cli.client import Client, json_or_none
from wispgate.cli.client.transports import auth_header, loopback_client
from wispgate.cli.commands.check.deployments import CheckTarget
from wispgate.config import Config, LimitsConfig, RunsConfig, ensure_root_keys, load_config
from wispgate.core.errors import GatewayError
from wispgate.core.messages import extract_text
from wispgate.providers.refusals import Remedy
from wispgate.server.http_server import HttpServer
from wispgate.tools.definition import Tool
from wispgate.wire.sse import EventReader

# A call, one more try at it, and the answer.
_MAX_ROUNDS = 3
_MAX_RECORDS = 1000


@dataclass(slots=True)
class Reply:
    """A streamed chat reply, assembled from its chunks."""

    text: str = ""
    has_reasoning: bool = False
    finish: str | None = None
    run: dict[str, Any] = field(default_factory=dict)
    """The run behind it, as `/v1/runs/{id}` shows it. Empty for a relayed request."""


class TemporaryGateway:
    """A client of that gateway. Its methods raise the `GatewayError` that any client would have got."""

    def __init__(self, app: App, http: httpx.AsyncClient) -> None:
        self._http = http
        self._operator = Client(http)
        self.remedies: dict[str, list[Remedy]] = defaultdict(list)
        """What it took to repair refused calls, by model name."""
        app.services.models.observe_repairs(lambda model, remedies: self.remedies[model].extend(remedies))

    async def create_key(self, **fields: Any) -> str:
        # Hidden rounds are restored only for a key that has a user.
        user = secrets.token_hex(8)
        return str((await self._operator.post("/key/generate", user_id=user, **fields))["key"])

    async def update_key(self, key: str, **fields: Any) -> None:
        await self._operator.post("/key/update", key=key, **fields)

    async def model_calls(self, key: str) -> list[dict[str, Any]]:
        """Return the audit records of a key's model calls, which have their usage, cost and errors."""
        user = (await self._operator.get("/key/info", key=key))["info"]["user_id"]
        page = await self._operator.get("/admin/audit", type="model_call", user=user, limit=_MAX_RECORDS)
        return list(page["data"])

    async def embed(self, key: str, model: str, text: str) -> Any:
        body = {"model": model, "input": text}
        response = await self._http.post("/v1/embeddings", json=body, headers=auth_header(key), timeout=None)
        if response.is_error:
            raise _error_for(response.json(), response.status_code)
        return response.json()

    async def chat(self, key: str, **request: Any) -> Reply:
        request["stream"] = True
        chunks = []
        # The model's own `timeout` is what is being checked, so the client has none.
        async with self._http.stream(
            "POST", "/v1/chat/completions", json=request, headers=auth_header(key), timeout=None
        ) as response:
            # The gateway breaks the connection after a stream's error event.
            with suppress(httpx.RemoteProtocolError, httpx.ReadError):
                async for chunk in response.aiter_bytes():
                    chunks.append(chunk)
        body = b"".join(chunks)
        if response.is_error:
            raise _error_for(json.loads(body), response.status_code)
        reply = _read_reply(body)
        if run_id := response.headers.get("x-wispgate-run-id"):
            reply.run = await self._operator.get(f"/v1/runs/{run_id}")
        return reply


@asynccontextmanager
async def open_gateway(
    config: Config, deployments: Sequence[CheckTarget], tool: Tool
) -> AsyncIterator[TemporaryGateway]:
    """Serve each deployment under its label, on a loopback port and a store that is deleted afterwards."""
    with TemporaryDirectory(prefix="wispgate-check-") as folder:
        isolated = _isolated_config(config, Path(folder), deployments, tool)
        # Without background tasks, no telemetry is exported.
        async with open_app(isolated, with_background_tasks=False) as app:
            listener = socket.create_server(("127.0.0.1", 0))
            server = HttpServer(app)
            await server.start(listener)
            address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            try:
                async with loopback_client(address, isolated.settings.master_key) as http:
                    yield TemporaryGateway(app, http)
            finally:
                server.stop_accepting()
                await server.cut()


def _isolated_config(config: Config, folder: Path, deployments: Sequence[CheckTarget], tool: Tool) -> Config:
    """Build a config from an empty file and environment, with only the operator's models and limits."""
    path = folder / "wispgate.yaml"
    path.write_text("models: {}")
    empty, _ = ensure_root_keys(load_config(path, environ={}))
    limits = config.settings.limits
    settings = replace(
        empty.settings,
        models={deployment.label: deployment.model for deployment in deployments},
        runs=RunsConfig(max_rounds=_MAX_ROUNDS),
        limits=LimitsConfig(
            provider_silence=limits.provider_silence,
            provider_event=limits.provider_event,
            embeddings=limits.embeddings,
        ),
    )
    all_secrets = empty.secrets | config.secrets
    return replace(empty, settings=settings, secrets=all_secrets, app_tools={tool.spec.name: tool})


def _read_reply(body: bytes) -> Reply:
    reply = Reply()
    for event in EventReader(len(body)).feed(body):
        if event == b"[DONE]":
            return reply
        # A relayed stream is in the provider's own words, which may be anything.
        match json_or_none(event):
            case {"error": {"message": _}} as error:
                raise _error_for(error, 502)
            case {"choices": [{"delta": dict(delta)} as choice, *_]} if not choice.get("index"):
                reply.text += extract_text(delta.get("content"))
                reply.has_reasoning |= bool(delta.get("reasoning_content") or delta.get("reasoning"))
                reply.finish = choice.get("finish_reason") or reply.finish
    raise GatewayError(502, "provider_stream_cut", "The stream ended before its answer did.")


def _error_for(body: Any, status: int) -> GatewayError:
    error = body["error"]
    return GatewayError(status, error.get("code") or "", error["message"], param=error.get("param"))
