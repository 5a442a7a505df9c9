"""Which model the demo's page gets. Every address here is that of a fake."""

import os
import socket
from contextlib import closing
from urllib.parse import urlsplit

import click
import httpx
import pytest

from tests.support.demo import Demo, Ollama, impersonal
from tests.support.providers.messages_provider import MessagesProvider
from tests.support.providers.provider import USAGE, Provider, turn
from wispgate.demo.models import DEFAULT_MODELS, choose_model


@pytest.fixture(autouse=True)
def ollama(monkeypatch):
    for name in os.environ.keys() - impersonal(os.environ).keys():
        monkeypatch.delenv(name)
    with closing(Ollama(embedder=["embedding"], caller=["completion", "tools"])) as ollama:
        monkeypatch.setenv("OLLAMA_HOST", ollama.url)
        yield ollama
    assert ollama.faults == []


def ask(demo):
    """As a freshly loaded page would."""
    with httpx.Client(base_url=demo.page, timeout=60) as page:
        page.get("/")
        headers = {"authorization": f"Bearer {page.post('/token').json()['token']}", "origin": demo.page}
        asked = {"model": "assistant", "messages": [{"role": "user", "content": "Hello"}]}
        return page.post(f"{demo.gateway}/v1/chat/completions", json=asked, headers=headers)


def test_with_no_variable_it_is_scripted_and_connects_to_nothing(monkeypatch):
    monkeypatch.delenv("OLLAMA_HOST")
    monkeypatch.setenv("OPENAI_API_KEY", " ")
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address: pytest.fail(f"It looked up {address}."))
    assert choose_model(None) is None


@pytest.mark.parametrize("provider", DEFAULT_MODELS)
def test_a_key_chooses_its_provider_before_ollama(monkeypatch, ollama, provider):
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", "secret")
    chosen = choose_model(None)
    assert chosen.name == f"{provider}/{DEFAULT_MODELS[provider]}"
    assert "price" not in chosen.config, "it has no list price"
    assert "secret" not in repr(chosen)
    assert choose_model("scripted") is None
    assert ollama.requests == []


@pytest.mark.parametrize("form", ["127.0.0.1:{}", ":{}", "0.0.0.0:{}", "http://127.0.0.1:{}/v1/"])
def test_ollama_gives_its_first_model_that_calls_tools(monkeypatch, ollama, form):
    monkeypatch.setenv("OLLAMA_HOST", form.format(urlsplit(ollama.url).port))
    chosen = choose_model(None)
    assert (chosen.name, chosen.source) == ("ollama/caller", ollama.url)


@pytest.mark.parametrize(
    ("models", "problem"), [({}, "no model that calls tools"), ({"a": 1}, "didn't list")]
)
def test_an_unusable_ollama_is_an_error_only_if_it_was_asked_for(ollama, capsys, models, problem):
    ollama.models = models
    assert choose_model(None) is None
    assert problem in capsys.readouterr().err
    with pytest.raises(click.ClickException, match=problem):
        choose_model("ollama")


def test_a_mistaken_model_is_named(shell):
    assert shell.error("demo", "--serve", "--model", "groq") == "--model groq needs GROQ_API_KEY."
    assert "'gpt' is not one of scripted" in shell.run("demo", "--serve", "--model", "gpt", status=2).stderr
    assert "is not an address" in shell.error("demo", "--serve", "--model", "ollama", OLLAMA_HOST=":port")


def test_the_page_talks_to_ollama(tmp_path, ollama):
    ollama.will(turn("Hello from here."))
    with Demo(tmp_path, OLLAMA_HOST=ollama.url) as demo:
        assert "ollama/caller" in demo.printed
        assert "Hello from here." in ask(demo).text
    assert ollama.last["model"] == "caller"


def test_the_page_talks_to_anthropic(tmp_path):
    with closing(MessagesProvider()) as provider:
        provider.will(provider.turn("Hello from there."))
        with Demo(
            tmp_path, ANTHROPIC_API_KEY="provider-key-7c41e09b", ANTHROPIC_BASE_URL=provider.url
        ) as demo:
            assert "Hello from there." in ask(demo).text
    assert provider.requests[-1].headers["x-api-key"] == "provider-key-7c41e09b"


def test_a_paid_model_stops_at_the_budget_however_many_tokens_are_minted(tmp_path):
    with closing(Provider()) as provider:
        # $1 a call, at the price that is assumed for an unknown model.
        provider.otherwise = turn("Hello.", usage=USAGE | {"prompt_tokens": 200_000})
        variables = {"OPENAI_API_KEY": "provider-key-7c41e09b", "OPENAI_BASE_URL": f"{provider.url}/v1"}
        with Demo(tmp_path, "--model", "openai/unlisted", **variables) as demo:
            assert "$2.00 in all" in demo.printed
            replies = [ask(demo) for _ in range(3)]
    assert [each.is_success for each in replies] == [True, True, False]
    assert "budget" in replies[-1].text
    assert len(provider.requests) == 2
