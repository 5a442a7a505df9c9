"""Exports spans through the OpenTelemetry SDK, which reads the rest of the OTEL_* variables itself."""

import threading
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any, Literal

from opentelemetry import context, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

_FLUSH_SECONDS = 2
_MAX_TEXT_LENGTH = 200
_PROPAGATOR = TraceContextTextMapPropagator()


class Span:
    """An open span. It is the parent of whatever its task starts, until that same task ends it."""

    def __init__(self, span: trace.Span) -> None:
        self._span = span
        self._token = context.attach(trace.set_span_in_context(span))

    def end(self, attributes: Mapping[str, Any], *, error: str | None = None, name: str = "") -> None:
        """End the span. `error` is a code and never a message, since messages quote prompts and arguments."""
        context.detach(self._token)
        if name:
            self._span.update_name(name)
        if error:
            self._span.set_status(trace.StatusCode.ERROR)
        self._span.set_attributes(_exportable({**attributes, "error.type": error}))
        self._span.end()


class Tracer:
    def __init__(self) -> None:
        service = {"service.name": "wispgate", "service.version": version("wispgate")}
        resource = Resource.create(service).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        # It sends from a thread of its own, and drops spans once its queue is full.
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("wispgate", service["service.version"])

    def install_globally(self) -> None:
        """Become the process's tracer provider, so that a Python tool's own spans appear under its call."""
        trace.set_tracer_provider(self._provider)

    def start_server_span(
        self, name: str, attributes: Mapping[str, Any], headers: Mapping[bytes, bytes]
    ) -> Span:
        given = (header for header in (b"traceparent", b"tracestate") if header in headers)
        carrier = {header.decode(): headers[header].decode("latin-1") for header in given}
        # From an empty context, or a request could inherit that of the one before it on its connection.
        parent = _PROPAGATOR.extract(carrier, context.Context())
        return Span(self._tracer.start_span(name, parent, trace.SpanKind.SERVER, _exportable(attributes)))

    def start_span(
        self, name: str, kind: Literal["CLIENT", "INTERNAL"], attributes: Mapping[str, Any]
    ) -> Span:
        name = name[:_MAX_TEXT_LENGTH]
        return Span(self._tracer.start_span(name, None, trace.SpanKind[kind], _exportable(attributes)))

    def traceparent(self) -> str:
        carrier: dict[str, str] = {}
        _PROPAGATOR.inject(carrier)
        return carrier.get("traceparent", "")

    def continue_trace(self, traceparent: str) -> None:
        context.attach(_PROPAGATOR.extract({"traceparent": traceparent}))

    def flush_and_stop(self) -> bool:
        """Return False if time ran out. The SDK alone would wait half a minute for a dead collector."""
        flush = threading.Thread(target=self._provider.shutdown, daemon=True)
        flush.start()
        flush.join(_FLUSH_SECONDS)
        return not flush.is_alive()


def _exportable(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Cut long text, and drop unknown values and numbers so large that they would spoil their whole batch."""
    return {
        name: value[:_MAX_TEXT_LENGTH] if isinstance(value, str) else value
        for name, value in attributes.items()
        if value is not None and not (isinstance(value, int) and abs(value) >= 2**63)
    }
