import shutil
from uuid import uuid4

import pytest

from tests.cli.shell import shell  # noqa: F401
from tests.support.gateway import Gateway

NOTES = """
def save(args, context):
    return args["text"]
"""
SAVE = {"name": "save", "arguments": {"text": "{text}"}}
CONFIG = {
    "approvals": {"hold": 0},
    "models": {
        "demo": {
            "provider": "mock",
            "script": [{"when": "(?s)(?P<text>.+)", "steps": [{"calls": [SAVE]}, {"say": "{result}"}]}],
        }
    },
    "tools": {
        "save": {
            "tier": "write",
            "parameters": {"type": "object", "properties": {"text": {"type": "string"}}},
            "python": "notes:save",
        }
    },
}


class SharedGateway(Gateway):
    """Serves tests in turn. Each finds no keys or waiting runs, and `audit` gives only its own records."""

    last_earlier_record = 0

    def audit(self, **query):
        return [record for record in super().audit(**query) if record["id"] > self.last_earlier_record]

    def reset(self):
        for approval in self.pending():
            self.post(f"/v1/runs/{approval['run_id']}/cancel").raise_for_status()
            self.run_once(approval["run_id"], "cancelled")
        while keys := self.get("/key/list", return_full_object=True).json()["keys"]:
            self.post("/key/delete", keys=[key["token_id"] for key in keys]).raise_for_status()
        self.last_earlier_record = max((record["id"] for record in super().audit()), default=0)


@pytest.fixture(scope="module")
def _shared_gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    (folder / "notes.py").write_text(NOTES)
    (folder / "policies").mkdir()
    (folder / "policies/strict.yaml").write_text("tiers: {write: deny}")
    paths = {"data_dir": str(folder / "data"), "policies": str(folder / "policies")}
    with SharedGateway(folder, CONFIG | paths) as gateway:
        yield gateway


@pytest.fixture
def fresh_gateway(tmp_path):
    """Makes `gateway` the test's own, for one that stops it or reads the store's whole history."""
    (tmp_path / "notes.py").write_text(NOTES)
    with Gateway(tmp_path, CONFIG) as gateway:
        yield gateway


@pytest.fixture
def gateway(request, tmp_path):
    """Running, with its config in the shell's folder. Its model saves what the user says, once approved."""
    if "fresh_gateway" in request.fixturenames:
        return request.getfixturevalue("fresh_gateway")
    gateway = request.getfixturevalue("_shared_gateway")
    gateway.reset()
    shutil.copy(gateway.directory / "wispgate.yaml", tmp_path)
    return gateway


@pytest.fixture
def waiting(gateway):
    """Makes a call that waits, and gives its approval."""

    def ask(text, user="ada"):
        key = gateway.key(user_id=user, tools=["*"])
        messages = [{"role": "user", "content": text}]
        # Without a key of its own, this would be taken for a retry of an earlier test's request.
        headers = {"authorization": f"Bearer {key}", "idempotency-key": str(uuid4())}
        body = {"model": "demo", "messages": messages}
        reply = gateway.http.post("/v1/chat/completions", json=body, headers=headers).raise_for_status()
        run_id = reply.headers["x-wispgate-run-id"]
        gateway.run_once(run_id, "waiting")
        [approval] = gateway.pending(run_id=run_id)
        return approval

    return ask
