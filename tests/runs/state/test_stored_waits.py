from typing import get_args

import msgspec

from wispgate.runs.state.waits import Wait

STORED = [
    {"kind": "confirm", "approval_id": "apr_1"},
    {"kind": "approve", "approval_id": "apr_1"},
    {"kind": "signal", "signal": "go"},
    {"kind": "question", "signal": "answer", "question": "Which?"},
    {"kind": "question", "signal": "answer", "question": "Which?", "server": "trips", "schema": "e30="},
    {"kind": "consent", "signal": "connected.call_1", "server": "trips", "link": "https://example.com"},
    {"kind": "timer"},
    {"kind": "client"},
    {"kind": "outcome"},
    {"kind": "nested"},
]


def test_every_kind_of_wait_keeps_its_stored_fields():
    stored = [{"call_id": "call_1", "until": 5.0, **fields} for fields in STORED]
    waits = msgspec.json.decode(msgspec.json.encode(stored), type=list[Wait])
    assert msgspec.json.decode(msgspec.json.encode(waits)) == stored
    assert [wait.kind for wait in waits] == [fields["kind"] for fields in STORED]
    assert set(map(type, waits)) == set(get_args(Wait))
