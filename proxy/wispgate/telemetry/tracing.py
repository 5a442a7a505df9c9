"""Switches tracing on if the standard OTEL_* variables ask for it. Otherwise the SDK is not imported."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import structlog

if TYPE_CHECKING:
    from wispgate.telemetry.otel import Tracer

tracer: "Tracer | None" = None

log = structlog.get_logger()


@asynccontextmanager
async def exporting() -> AsyncIterator[None]:
    """Set `tracer` if tracing is on. Leaving sends the last spans."""
    global tracer
    try:
        tracer = _create_tracer() if _is_enabled() else None
    except ValueError as error:
        log.warning("traces are off", message=str(error))
    try:
        yield
    finally:
        if tracer:
            stopping = tracer
            tracer = None
            if not await asyncio.to_thread(stopping.flush_and_stop):
                log.warning("traces lost", message="The collector didn't take the last spans in time.")


def current_trace() -> str:
    """Return a `traceparent` to store with work that may go on later, or in another process."""
    return tracer.traceparent() if tracer else ""


def continue_trace(traceparent: str) -> None:
    """Put the rest of this task in that trace, unless a request has put it in one already."""
    if tracer and traceparent and not tracer.traceparent():
        tracer.continue_trace(traceparent)


def _is_enabled() -> bool:
    exporter = _setting("OTEL_TRACES_EXPORTER")
    if _setting("OTEL_SDK_DISABLED") == "true" or exporter == "none":
        return False
    return bool(exporter or _exporter_setting("ENDPOINT"))


def _create_tracer() -> "Tracer":
    exporters = _setting("OTEL_TRACES_EXPORTER") or "otlp"
    if "otlp" not in map(str.strip, exporters.split(",")):
        raise ValueError(f"OTEL_TRACES_EXPORTER is {exporters}, but only otlp is supported.")
    if (protocol := _exporter_setting("PROTOCOL")) not in ("", "http/protobuf"):
        raise ValueError(
            f"The OTLP protocol {protocol} is not supported. Set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL to "
            "http/protobuf, and the endpoint to the collector's HTTP port, usually 4318."
        )
    try:
        from wispgate.telemetry.otel import Tracer
    except ImportError:
        raise ValueError(
            "The OTEL_* variables ask for traces, but OpenTelemetry is not installed. "
            "Install wispgate with its extra: wispgate[otel]."
        ) from None
    return Tracer()


def _exporter_setting(name: str) -> str:
    return _setting(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or _setting(f"OTEL_EXPORTER_OTLP_{name}")


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip().lower()
