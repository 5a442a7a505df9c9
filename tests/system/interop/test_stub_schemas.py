"""The stubs at /v1/tools, compiled by the real Ajv."""

import json
import subprocess

from tests.support.dialects import CASES
from tests.support.mcp_server import McpServer, tool
from tests.system.interop.peers import HERE, NODE


def ask_ajv(schemas, values):
    """Both map a case's name. Returns, by name, a verdict for each value or the message that Ajv threw."""
    asked = [{"parameters": schemas[name], "values": values[name]} for name in schemas]
    command = [*NODE, str(HERE / "compile_stubs.mjs")]
    done = subprocess.run(command, input=json.dumps(asked), capture_output=True, text=True, check=True)
    return dict(zip(schemas, json.loads(done.stdout), strict=True))


def test_ajv_compiles_each_stub_and_refuses_nothing_that_the_gate_accepts(own_gateway):
    with McpServer() as server:
        server.definitions = [tool(f"t{n}", schema=each.schema) for n, each in enumerate(CASES.values())]
        gateway = own_gateway(mcp_servers={"s": {"url": server.url}})
        assert gateway.get("/admin/mcp").json()["data"][0]["withheld"] == []
        listed = gateway.get("/v1/tools", gateway.key(tools=["s__*"])).json()["data"]
    by_tool = {each["name"]: each["parameters"] for each in listed}
    stubs = {name: by_tool[f"s__t{n}"] for n, name in enumerate(CASES)}

    accepted = {name: each.accepted for name, each in CASES.items()}
    assert ask_ajv(stubs, accepted) == {name: [True] * len(values) for name, values in accepted.items()}

    # Where draft-07 can say the same, a bad call is still stopped before its dialog opens.
    refused = ask_ajv(stubs, {name: each.refused for name, each in CASES.items()})
    for name in ("nullable", "nullable allOf", "draft-04", "$id", "a nested resource", "required as a flag"):
        assert not any(refused[name]), name


def test_ajv_throws_on_such_schemas_as_they_were_sent():
    names = ("nullable without type", "boolean bounds", "$id", "the same $id in another tool")
    thrown = ask_ajv({name: CASES[name].schema for name in names}, dict.fromkeys(names, ()))
    assert [name for name in names if not isinstance(thrown[name], str)] == ["$id"]
