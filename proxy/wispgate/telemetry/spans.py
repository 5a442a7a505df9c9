"""Measures each request, model call and tool call: always as metrics, and as a trace span if tracing is on.

Attributes follow OpenTelemetry's HTTP and GenAI semantic conventions. None of them holds content.
"""

from collections.abc import Mapping
from contextlib import suppress
from http import HTTPMethod
from time import monotonic
from typing import Any, Self
from urllib.parse import urlsplit

import msgspec

from wispgate.config import ModelConfig
from wispgate.core.errors import Problem
from wispgate.core.messages import Prompt
from wispgate.core.tool import CallContext, Tier
from wispgate.core.usage import Usage
from wispgate.core.usage_limits import NANO
from wispgate.telemetry import metrics, tracing
from wispgate.wire import json
from wispgate.wire.provider_api import ResponseReader

_HTTP_METHODS = frozenset(HTTPMethod)
_UNTRACED_PATHS = ("/health/", "/metrics")
_OUTCOMES = {
    "provider_key_refused": "key_refused",
    "provider_timeout": "timeout",
    "provider_unreachable": "unreachable",
}
# For other providers, the conventions use our name or have none.
_PROVIDER_NAMES = {"azure": "azure.ai.openai", "gemini": "gcp.gemini", "mistral": "mistral_ai", "xai": "x_ai"}
_SAMPLING_FIELDS = {
    "temperature": float,
    "top_p": float,
    "top_k": int,
    "frequency_penalty": float,
    "presence_penalty": float,
    "seed": int,
}


class RequestSpan:
    """Measures one HTTP request."""

    __slots__ = ("_scope", "_span", "_started")

    def __init__(self, scope: Mapping[str, Any], headers: Mapping[bytes, bytes]) -> None:
        self._scope = scope
        self._started = monotonic()
        self._span = None
        metrics.requests_in_flight[()] += 1
        if tracing.tracer and not scope["path"].startswith(_UNTRACED_PATHS):
            method = scope["method"] if scope["method"] in _HTTP_METHODS else "_OTHER"
            # No `url.path`: some paths hold a key.
            attributes = {"http.request.method": method, "url.scheme": scope["scheme"]}
            self._span = tracing.tracer.start_server_span(self._span_name, attributes, headers)

    def end(self, status: int, problem: Problem | None, request_id: str, run_id: str | None) -> None:
        route = self._scope.get("path_template")
        code = None
        has_failed = status >= 500
        label = route or "none"
        metrics.requests_in_flight[()] -= 1
        metrics.requests[label, str(status)] += 1
        metrics.request_seconds.observe((label,), monotonic() - self._started)
        if problem:
            is_ours = problem.source == "gateway"
            code = problem.code if is_ours else "provider_error"
            (metrics.refusals if is_ours and 400 <= status < 500 else metrics.failures)[code,] += 1
            # A stream that breaks has sent its 200 already.
            has_failed = not 400 <= status < 500
        if self._span:
            attributes = {
                "http.route": route,
                "http.response.status_code": status,
                "wispgate.request.id": request_id,
                "wispgate.run.id": run_id,
                "wispgate.error.code": code,
            }
            error = (code or str(status)) if has_failed else None
            self._span.end(attributes, error=error, name=f"{self._span_name} {route}" if route else "")

    @property
    def _span_name(self) -> str:
        method: str = self._scope["method"]
        return method if method in _HTTP_METHODS else "HTTP"


class ModelCallSpan:
    """Measures one attempt at a model call."""

    __slots__ = ("_is_stream", "_labels", "_span", "_started", "problem")

    def __init__(
        self, entry: str, model: ModelConfig, prompt: Prompt, cap: int | None, run_id: str | None
    ) -> None:
        """`entry` is the model's name in the config, which a client can't vary as it can a wildcard's."""
        self._labels = (entry,)
        self._is_stream = prompt.stream
        self._started = monotonic()
        self._span = None
        self.problem: Problem | None = None
        if tracing.tracer:
            attributes = _request_attributes(model, prompt, cap)
            attributes |= {"wispgate.model": entry, "wispgate.run.id": run_id}
            name = f"{_operation_for(prompt)} {model.model}"
            self._span = tracing.tracer.start_span(name, "CLIENT", attributes)
        metrics.model_calls_in_flight[self._labels] += 1

    def end(self, reader: ResponseReader, usage: Usage, cost: int | None, *, is_whole: bool) -> None:
        [entry] = labels = self._labels
        outcome = "ok" if is_whole and not self.problem else _outcome_for(self.problem)
        first_chunk = reader.started_at - self._started if self._is_stream and reader.started_at else None
        metrics.model_calls_in_flight[labels] -= 1
        metrics.model_calls[entry, outcome] += 1
        metrics.tokens[entry, "input"] += usage.input
        metrics.tokens[entry, "output"] += usage.output
        if usage.cached:
            metrics.cached_tokens[labels] += usage.cached
        if usage.cache_write:
            metrics.cache_write_tokens[labels] += usage.cache_write
        if usage.reasoning:
            metrics.reasoning_tokens[labels] += usage.reasoning
        if cost is not None:
            metrics.cost[labels] += cost / NANO
        if outcome == "ok":
            metrics.model_seconds.observe(labels, monotonic() - self._started)
        if first_chunk is not None:
            metrics.first_chunk_seconds.observe(labels, first_chunk)
        if self._span:
            attributes = _response_attributes(reader, usage, first_chunk)
            attributes["wispgate.outcome"] = outcome
            attributes["wispgate.cost_usd"] = None if cost is None else cost / NANO
            attributes["wispgate.usage.estimated"] = usage.estimated or None
            self._span.end(attributes, error=None if outcome in ("ok", "cancelled") else outcome)


def _outcome_for(problem: Problem | None) -> str:
    if problem is None or problem.source == "gateway":
        return "cancelled"
    if problem.status < 500:
        return "rate_limited" if problem.status == 429 else "rejected"
    return _OUTCOMES.get(problem.code, "error")


def _operation_for(prompt: Prompt) -> str:
    return "embeddings" if prompt.api == "embeddings" else "chat"


def _request_attributes(model: ModelConfig, prompt: Prompt, cap: int | None) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        "gen_ai.operation.name": _operation_for(prompt),
        "gen_ai.provider.name": _PROVIDER_NAMES.get(model.provider, model.provider),
        "gen_ai.request.model": model.model,
        "gen_ai.request.stream": prompt.stream or None,
        "gen_ai.request.max_tokens": cap or prompt.max_output,
        "gen_ai.request.choice.count": None if prompt.choices == 1 else prompt.choices,
    }
    if (url := urlsplit(model.base_url)).hostname:
        attributes["server.address"] = url.hostname
        attributes["server.port"] = url.port or (443 if url.scheme == "https" else 80)
    fields = model.params | prompt.fields
    for name in _SAMPLING_FIELDS.keys() & fields.keys():
        attributes[f"gen_ai.request.{name}"] = _decode_as(fields[name], _SAMPLING_FIELDS[name])
    if response_format := _decode_as(fields.get("response_format"), dict):
        is_json = response_format.get("type") in ("json_object", "json_schema")
        attributes["gen_ai.output.type"] = "json" if is_json else "text"
    elif prompt.structured:
        attributes["gen_ai.output.type"] = "json"
    return attributes


def _response_attributes(reader: ResponseReader, usage: Usage, first_chunk: float | None) -> dict[str, Any]:
    return {
        "gen_ai.response.id": reader.id or None,
        "gen_ai.response.model": reader.model or None,
        "gen_ai.response.finish_reasons": [reason[:50] for reason in reader.finish_reasons] or None,
        "gen_ai.response.time_to_first_chunk": first_chunk,
        "gen_ai.usage.input_tokens": usage.input,
        "gen_ai.usage.output_tokens": usage.output,
        "gen_ai.usage.cache_read.input_tokens": usage.cached or None,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write or None,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning or None,
    }


def _decode_as(field: Any, kind: type) -> Any:
    """Return the field if it has this type. Fields are relayed unread, so one may hold anything."""
    with suppress(msgspec.DecodeError, ValueError):
        return msgspec.json.decode(json.encode(field), type=kind)
    return None


def count_tool_call(name: str, outcome: str, *, is_known: bool) -> None:
    """Count how a call ended. A model can make up any name, so only a configured one becomes a label."""
    metrics.tool_calls[name if is_known else "(unknown)", outcome] += 1


class ToolSpan:
    """Measures one run of a server tool's handler."""

    def __init__(self, name: str, tier: Tier, context: CallContext) -> None:
        self._name = name
        self.outcome = "cancelled"
        self._started = monotonic()
        self._span = None
        if tracing.tracer:
            attributes = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": name,
                "gen_ai.tool.call.id": context.call_id,
                "gen_ai.tool.type": "function",
                "wispgate.tool.tier": tier,
                "wispgate.run.id": context.run_id,
            }
            self._span = tracing.tracer.start_span(f"execute_tool {name}", "INTERNAL", attributes)
        metrics.tool_calls_in_flight[name,] += 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        metrics.tool_calls_in_flight[self._name,] -= 1
        metrics.tool_seconds.observe((self._name,), monotonic() - self._started)
        if self.outcome == "cancelled":
            # It never reaches the end of the gate, where the others are counted.
            count_tool_call(self._name, self.outcome, is_known=True)
        if self._span:
            error = self.outcome if self.outcome in ("errored", "unknown") else None
            self._span.end({"wispgate.outcome": self.outcome}, error=error)
