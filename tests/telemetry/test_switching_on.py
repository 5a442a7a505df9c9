"""Which variables turn traces on, and what happens when they can't be."""

import os
import sys

import pytest
from structlog.testing import capture_logs

from tests.support.gateway import Gateway
from wispgate.telemetry import tracing

ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://collector.invalid"}


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("variables", "warning"),
    [
        ({"OTEL_SERVICE_NAME": "edge"}, None),
        (ENDPOINT | {"OTEL_SDK_DISABLED": "TRUE"}, None),
        (ENDPOINT | {"OTEL_TRACES_EXPORTER": "none"}, None),
        (ENDPOINT | {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "http/protobuf"),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, "only otlp"),
        ({"OTEL_TRACES_EXPORTER": "otlp"}, "wispgate[otel]"),
        (ENDPOINT, "wispgate[otel]"),
    ],
)
async def test_without_the_extra_only_asking_for_traces_gets_a_warning(monkeypatch, variables, warning):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.delitem(sys.modules, "wispgate.telemetry.otel", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    with capture_logs() as lines:
        async with tracing.exporting():
            assert tracing.tracer is None
    assert [warning in line["message"] for line in lines] == ([True] if warning else [])


def test_the_sdk_is_not_imported_unless_asked_for(own_gateway, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    monkeypatch.setattr(Gateway, "preloaded", False)
    gateway = own_gateway()
    gateway.get("/v1/models").raise_for_status()
    assert "wispgate.telemetry.tracing" in gateway.log
    # Litestar itself looks for the API package, wherever that is installed.
    assert not any(name in gateway.log for name in ("opentelemetry.sdk", "opentelemetry.exporter"))
