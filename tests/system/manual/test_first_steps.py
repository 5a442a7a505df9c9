"""Examples that begin in an empty folder, and end in a gateway of their own."""

import hashlib
import json
from dataclasses import replace

import httpx

from tests.support.clients import user
from tests.support.gateway import MASTER_KEY
from tests.support.providers.provider import turn
from tests.system.manual.pages import runs
from tests.system.manual.terminal import Terminal

OLD_KEY = "sk-Qm9vdHN0cmFwcGVkS2V5MQ"


def answer(url, key, model):
    body = {"model": model, "messages": [user("Hi")]}
    reply = httpx.post(f"{url}/v1/chat/completions", json=body, headers={"x-api-key": key}, timeout=30)
    return reply.raise_for_status().json()["choices"][0]["message"]["content"]


@runs("README.md", start="wispgate init", ask="curl http://127.0.0.1:4000")
def test_the_quick_start_ends_in_a_tools_answer(tmp_path, start, ask):
    with Terminal(tmp_path).serving(
        start.without("pip install")
    ) as url:  # tests/system/packaging installs it
        *_, reply = Terminal(tmp_path / "my-gateway").run(ask.filled({"http://127.0.0.1:4000": url}))
    assert "Buy milk" in json.loads(reply)["choices"][0]["message"]["content"]


@runs("litellm.md", config="model_list", check="wispgate check", keys="keys import", serve="wispgate serve")
def test_after_the_move_an_old_key_reaches_its_model(tmp_path, provider, config, check, keys, serve):
    (tmp_path / "config.yaml").write_text(config.text)
    (tmp_path / "keys.csv").write_text(f"token,models\n{hashlib.sha256(OLD_KEY.encode()).hexdigest()},{{}}\n")
    variables = {"OPENAI_API_KEY": "sk-0123456789abcdef", "OPENAI_API_BASE": f"{provider.url}/v1"}
    steps = check.text + keys.without("psql").text + serve.filled({" --port 4001": ""}).text
    provider.will(turn("Hello."))
    with Terminal(tmp_path, LITELLM_MASTER_KEY=MASTER_KEY, **variables).serving(
        replace(serve, text=steps)
    ) as url:
        assert answer(url, OLD_KEY, "chat") == "Hello."
    assert provider.last["model"] == "gpt-6.2-sol"


@runs("observability.md", example="OTEL_EXPORTER_OTLP_ENDPOINT")
def test_one_variable_turns_traces_on(tmp_path, api, example):
    (tmp_path / "wispgate.yaml").write_text("models: {echo: {provider: mock}}")
    example = example.without("pip install").filled({"http://collector:4318": api.url})
    with Terminal(tmp_path, WISPGATE_MASTER_KEY=MASTER_KEY).serving(example) as url:
        answer(url, MASTER_KEY, "echo")
    assert set(api.saw("POST")) == {"/v1/traces"}
    assert any(b"chat echo" in request.body for request in api.requests)
