"""`wispgate check --live`, against a fake provider of each API."""

import json
import re
import signal
import socket
import textwrap
import threading
from contextlib import ExitStack, closing

import pytest
from ruamel.yaml import YAML

from tests.support.fixtures import PROVIDER_KEY, model_for_each_api
from tests.support.providers import vendor_rules
from tests.support.providers.provider import Provider, call, error, signed_by_gemini, turn
from tests.support.servers import eventually

FREE = {"input": 0, "output": 0}
ANSWER = "It is 37 degrees."


def weather_call():
    return call("get_weather", {"city": "Paris"})


def good_answers(fake):
    return [fake.turn("Hello!"), fake.turn("", weather_call()), fake.turn(ANSWER), fake.turn("It was 83%.")]


def well_behaved(exchange):
    """Answers any step, for tests in which the requests' order or number varies."""
    last = exchange.received.json["messages"][-1]
    if last["role"] == "tool":
        return turn(ANSWER)(exchange)
    if "temperature" in last["content"]:
        return turn("", weather_call())(exchange)
    return turn("It was 83%.")(exchange)


def counted(text="", *calls):
    """An answer whose count of prompt tokens grows with the request, tools included."""

    def play(exchange):
        usage = {"prompt_tokens": len(exchange.received.body) // 4, "completion_tokens": 5}
        return turn(text, *calls, usage=usage)(exchange)

    return play


def statuses(output):
    return re.findall(r"^  (ok|warning|FAILED) +(\w+(?: \w+)?)  ", output, re.MULTILINE)


def printed_yaml(output):
    [block] = re.findall(r"Fix: .*:\n((?: {26}.*\n)+)", output)
    return YAML(typ="safe").load(textwrap.dedent(block))


ALL_OK = [("ok", "stream"), ("ok", "tool round"), ("ok", "second turn")]


@pytest.fixture
def model(provider):
    return {"base_url": f"{provider.url}/v1", "api_key": PROVIDER_KEY, "model": "real", "price": FREE}


@pytest.fixture
def check(shell):
    def run(models, *options, status=0, **config):
        (shell.directory / "wispgate.yaml").write_text(json.dumps({"models": models} | config))
        output = shell.run("check", "--live", *options, status=status).stdout
        return output.partition("is valid.\n")[2]

    return run


def test_the_default_budget_holds_what_grok_reserves(check, provider):
    provider.will(*good_answers(provider))
    grok = {"provider": "xai", "model": "grok-4.7", "base_url": f"{provider.url}/v1", "api_key": PROVIDER_KEY}
    assert statuses(check({"grok": grok})) == ALL_OK


def test_a_working_model_passes_on_each_api(check, upstream, provider, claude, gpt):
    name = f"via-{upstream.api}"
    upstream.will(
        upstream.turn("Hello!"),
        upstream.turn("", weather_call(), thought="I need the tool."),
        upstream.turn(ANSWER),
        upstream.turn("It was 83%."),
    )
    output = check(model_for_each_api(provider, claude, gpt), "--model", name)
    assert re.sub(r"in [\d.]+ s", "in T s", output).splitlines() == [
        "",
        f"{name} (real at {upstream.url.removeprefix('http://')})",
        '  ok       stream       "Hello!"',
        '  ok       tool round   "It is 37 degrees."',
        '  ok       second turn  "It was 83%."',
        "  used     4 calls in T s, 40 tokens in, 20 out, $0.00028",
        "",
        "1 passed, 0 failed, 0 skipped. Cost: $0.00028.",
    ]
    assert len(provider.requests + claude.requests + gpt.requests) == 4
    assert all(each.json["stream"] for each in upstream.requests)
    assert "tools" not in upstream.requests[0].json
    # The check's client never saw this round, so the gateway put it back.
    assert ("call", "get_weather", {"city": "Paris"}) in upstream.seen.said
    assert "Humidity: 83%" in upstream.seen.results[0]
    assert upstream.seen.cap
    assert (b"cache_control" in upstream.requests[-1].body) == (upstream is claude)


def test_a_refused_key_names_api_key_on_each_api(check, upstream, provider, claude, gpt):
    upstream.will(upstream.error(401, f"Bad key {PROVIDER_KEY}"))
    output = check(model_for_each_api(provider, claude, gpt), "-m", f"via-{upstream.api}", status=1)
    assert statuses(output) == [("FAILED", "stream")]
    assert "Fix: Set `api_key`" in output
    assert "0 passed, 1 failed" in output


def test_a_stream_that_breaks_fails_its_step_on_each_api(check, upstream, provider, claude, gpt):
    upstream.will(*good_answers(upstream)[:3], upstream.breaks("It was"))
    output = check(model_for_each_api(provider, claude, gpt), "-m", f"via-{upstream.api}", status=1)
    assert statuses(output) == [*ALL_OK[:2], ("FAILED", "second turn")]
    assert "It broke." in output


def test_reasoning_that_uses_up_the_cap_names_the_cap_on_each_api(check, upstream, provider, claude, gpt):
    upstream.will(upstream.turn(thought="Let me think.", finish="length"))
    models = model_for_each_api(provider, claude, gpt)
    output = check({"m": models[f"via-{upstream.api}"] | {"max_output_tokens": 2000}}, status=1)
    assert "reached its output cap before it had any text" in output
    assert "Fix: Raise the model's `max_output_tokens`" in output


@pytest.mark.parametrize(
    ("answer", "settings", "fix"),
    [
        (error(404, "The model `real` does not exist.", code="model_not_found"), {}, "Set `model`"),
        (error(404, "Not Found"), {}, "Check `base_url`"),
        (lambda exchange: exchange.reply({"status": "up"}), {}, "Check `base_url`"),
        (lambda exchange: exchange.peer_leaves(), {"timeout": 0.3}, "Raise the model's `timeout`"),
        (error(429, "Slow down."), {}, "Try again later"),
        (error(400, "Unsupported parameter: 'seed'"), {"params": {"seed": 1}}, "`drop_params: true`"),
        (error(400, "Invalid 'mirostat'."), {"params": {"mirostat": 9}}, "remove `mirostat`"),
        (error(400, "Computer says no."), {}, "`base_model`"),
        (error(501, "Start it with `--embeddings`"), {"model": "my-embed"}, "with --embeddings"),
        (turn(""), {}, "chat template"),
        (turn("Hello!"), {"reasoning": {"mode": "tag-based", "opened": True}}, "`reasoning.opened`"),
    ],
)
def test_a_failure_names_its_setting(check, provider, model, answer, settings, fix):
    provider.will(answer)
    output = check({"m": model | settings}, status=1)
    assert [status for status, _ in statuses(output)] == ["FAILED"]
    assert fix in re.findall("Fix: .*", output)[0]


def test_no_fallback_retry_or_other_deployment_hides_a_failure(check, provider, model):
    provider.otherwise = lambda exchange: (
        error(500) if exchange.received.json["model"] == "sick" else well_behaved
    )(exchange)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        away = {"base_url": f"http://127.0.0.1:{closed.getsockname()[1]}/v1"}
        pool = {"deployments": [{"model": "sick"}, {"weight": 0}, away], "fallbacks": ["spare"]}
        output = check({"m": model | pool, "spare": model}, "-m", "m", status=1, routing={"retries": 2})
    sick, well, unreachable, summary = output.strip().split("\n\n")
    assert sick.startswith("m, deployment 1 (sick at")
    assert statuses(sick) == statuses(unreachable) == [("FAILED", "stream")]
    assert statuses(well) == ALL_OK
    assert "Fix: Check `base_url`" in unreachable
    assert summary.startswith("1 passed, 2 failed")
    assert [each.json["model"] for each in provider.requests] == ["sick", *["real"] * 4]


@pytest.mark.parametrize(
    ("status", "message", "fix"),
    [
        (500, "tools param requires --jinja flag", "Start llama-server with --jinja"),
        (
            400,
            '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set',
            "Start vLLM with --enable-auto-tool-choice",
        ),
        (400, "gemma:2b does not support tools", "This model has no tool calling"),
        (404, "No endpoints found that support tool use.", "This model has no tool calling"),
    ],
)
def test_a_server_that_refuses_tools_is_still_checked_for_chat(check, provider, model, status, message, fix):
    provider.will(turn("Hello!"), error(status, message), turn("Goodbye!"))
    output = check({"m": model}, status=1)
    assert statuses(output) == [("ok", "stream"), ("FAILED", "tool round"), ("ok", "second turn")]
    assert f"Fix: {fix}" in output
    assert "tools" not in provider.last


def test_a_model_that_needs_examples_passes_with_a_warning(check, provider, model):
    provider.will(counted("Hello!"), counted("It is warm."), *good_answers(provider)[1:])
    output = check({"m": model})
    assert statuses(output) == [ALL_OK[0], ("warning", "tool round"), *ALL_OK[1:]]
    assert "only after two examples" in output
    assert provider.requests[2].json["temperature"] == 0
    assert len(provider.results()) == 3
    assert not any("tool_choice" in each.json for each in provider.requests)


def test_every_vendor_takes_the_checks_examples(check, provider, model):
    def needs_examples(exchange):
        messages = exchange.received.json["messages"]
        if "temperature in Paris" in str(messages[-1]["content"]) and len(messages) > 2:
            is_gemini = exchange.received.target.startswith("/gemini")
            return counted("", signed_by_gemini(weather_call()) if is_gemini else weather_call())(exchange)
        return counted("37, 83.")(exchange)

    provider.otherwise = needs_examples
    output = check(
        {
            name: model | {"provider": name, "base_url": f"{provider.url}/{name}/v1"}
            for name in vendor_rules.RULES
        }
    )
    assert statuses(output) == [ALL_OK[0], ("warning", "tool round"), *ALL_OK[1:]] * len(vendor_rules.RULES)


def test_an_empty_reply_to_the_result_fails_the_tool_round(check, provider, model):
    provider.will(*good_answers(provider)[:2], turn(""), turn("Goodbye!"))
    assert "The reply to the tool's result is empty." in check({"m": model}, status=1)


def test_the_checks_own_temperature_is_never_a_failure(check, provider, model):
    provider.will(counted("Hello!"), counted("It is warm."), *good_answers(provider)[1:])
    output = check({"m": model | {"profile": {"unsupported": ["temperature"]}}})
    assert statuses(output) == [ALL_OK[0], ("warning", "tool round"), *ALL_OK[1:]]


def test_a_model_that_calls_only_when_forced_is_told_from_its_server(check, provider, model):
    provider.will(counted("Hello!"), counted("It is warm."), counted("Warm."), *good_answers(provider)[1:])
    output = check({"m": model}, status=1)
    assert statuses(output) == [("ok", "stream"), ("FAILED", "tool round"), ("ok", "second turn")]
    assert "the model's limit, and not the server's" in output
    assert provider.requests[3].json["tool_choice"] == "required"


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        (turn("It is warm."), "it counted 10 prompt tokens with the tool, and 10 without"),
        (
            counted('<tool_call>\n{"name": "get_weather", "arguments": {"city": "Paris"}}\n</tool_call>'),
            "The server passed the model's call on as text",
        ),
        (counted("It is warm."), "the server or the model may be at fault"),
    ],
)
def test_a_server_that_silently_lacks_tools_gets_its_flags(check, provider, model, answer, verdict):
    provider.otherwise = answer
    output = check({"m": model | {"provider": "vllm"}}, status=1)
    assert verdict in output
    assert "Fix: Start vLLM with --enable-auto-tool-choice" in output


def test_invalid_arguments_are_the_models_limit(check, provider, model):
    provider.will(counted("Hello!"))
    for _ in range(2):
        provider.will(counted("", call("get_weather", {"town": "Paris"})), counted("Sorry."))
    provider.will(counted("Goodbye!"))
    output = check({"m": model}, status=1)
    assert "The model's call was not valid, which is the model's limit" in output
    assert "'city' is a required property" in output


def test_a_model_that_calls_for_ever_is_stopped(check, provider, model):
    provider.will(turn("Hello!"), *(turn("", weather_call()) for _ in range(3)), turn("Goodbye!"))
    assert "never stops calling the tool" in check({"m": model}, status=1)


def test_answers_that_ignore_the_result_are_warnings(check, provider, model):
    provider.will(*good_answers(provider)[:2], turn("It is warm."), turn("I don't know."))
    assert statuses(check({"m": model})) == [ALL_OK[0], ("warning", "tool round"), ("warning", "second turn")]


def choosy(exchange):
    """Refuses two things. The gateway remembers the first, and learns the second anew in each call."""
    request = exchange.received.json
    if "max_tokens" in request:
        return error(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")(exchange)
    if request["max_completion_tokens"] > 1000:
        return error(400, "max_tokens is too large. This model supports at most 1000 tokens.")(exchange)
    return well_behaved(exchange)


@pytest.mark.parametrize("entry", ["m", "*"])
def test_the_printed_profile_spares_every_refusal(check, provider, model, entry):
    provider.otherwise = choosy
    output = check({entry: model}, "-m", "m")
    assert statuses(output) == [*ALL_OK, ("warning", "profile")]
    settings = {"max_tokens_field": "max_completion_tokens", "output_limit": 1000}
    rule = {"models": [{"match": ["real"], **settings}]}
    assert printed_yaml(output) == {"profile": rule if entry == "*" else settings}

    provider.requests.clear()
    assert statuses(check({entry: model | printed_yaml(output)}, "-m", "m")) == ALL_OK
    assert len(provider.requests) == 4


def test_a_litellm_file_is_given_a_profile_that_it_can_hold(shell, provider):
    provider.otherwise = choosy
    params = {"model": "hosted_vllm/real", "api_base": f"{provider.url}/v1"}
    config = {"model_list": [{"model_name": "m", "litellm_params": params}]}
    (shell.directory / "wispgate.yaml").write_text(json.dumps(config))
    config |= printed_yaml(shell.run("check", "--live").stdout)

    provider.requests.clear()
    (shell.directory / "wispgate.yaml").write_text(json.dumps(config))
    shell.run("check", "--live")
    assert len(provider.requests) == 4


@pytest.mark.parametrize("text", ["<think>Be kind.</think>Hello!", "Be kind.</think>Hello!"])
def test_the_printed_reasoning_setting_takes_tags_out_of_the_text(check, provider, model, text):
    def thinks(exchange):
        if exchange.received.json["messages"][-1]["content"].startswith("What is"):
            return turn("", weather_call())(exchange)
        return turn(f"{text} 37, 83.")(exchange)

    provider.otherwise = thinks
    output = check({"m": model})
    assert statuses(output) == [*ALL_OK, ("warning", "reasoning")]
    output = check({"m": model | printed_yaml(output)})
    assert statuses(output) == ALL_OK
    assert '"Hello! 37, 83."' in output


def test_a_model_without_a_price_or_usage_is_capped_and_warned_of(check, provider, model):
    provider.will(turn("Hello!", usage=None, finish="length"), *good_answers(provider)[1:])
    del model["price"]
    lossy = {"params": {"seed": 1}, "profile": {"unsupported": ["seed"]}, "drop_params": True}
    output = check({"m": model | lossy})
    assert statuses(output) == [
        *ALL_OK,
        *(("warning", each) for each in ("params", "output cap", "usage", "price")),
    ]
    assert "keys with a budget can't use it" in output
    assert "Fix: Set `price:" in output
    assert "cost unknown (estimated)" in output
    assert "not counting models without a price" in output
    assert [each.json["max_tokens"] for each in provider.requests] == [4096] * 4


def test_a_model_that_uses_all_it_may_stays_within_the_default_budget(check, provider, model):
    def greedy(exchange):
        usage = {"prompt_tokens": 10, "completion_tokens": exchange.received.json["max_tokens"]}
        return turn("On and on.", usage=usage, finish="length")(exchange)

    provider.otherwise = greedy
    output = check({"m": model | {"price": {"input": 1, "output": 1000}}}, status=1)
    assert 400 < sum(each.json["max_tokens"] for each in provider.requests) <= 1000
    assert "Fix: Raise --max-cost" in output


def test_nothing_is_sent_that_max_cost_cannot_pay_for(check, provider, model):
    output = check({"m": model | {"price": {"input": 10, "output": 50}}}, "--max-cost", "0.0001", status=1)
    assert "Fix: Raise --max-cost" in output
    assert provider.requests == []


def test_embedding_models_are_known_by_name_or_by_their_refusal(check, provider, model):
    def embeds(exchange):
        name = exchange.received.json["model"]
        if not exchange.received.target.endswith("/embeddings"):
            return error(400, "Bad." if name == "broken" else f'"{name}" does not support chat')(exchange)
        return exchange.reply({"data": [{"embedding": [0.5, 0.25, 0]}], "usage": {"prompt_tokens": 2}})

    provider.otherwise = embeds
    names = ("text-embedding-3-small", "bge-m3", "broken")
    output = check({name: model | {"model": name} for name in names}, status=1)
    assert statuses(output) == [("ok", "embeddings"), ("ok", "embeddings"), ("FAILED", "stream")]
    assert "3 dimensions" in output
    assert len(provider.requests) == 4


def test_what_cannot_be_checked_is_skipped_and_is_no_pass(check, provider, model):
    models = {
        "demo": {"provider": "mock"},
        "own": {"provider": "openrouter", "auth": "oauth", "base_url": model["base_url"]},
        "any/*": model | {"model": "*"},
    }
    output = check(models, status=1, public_url=provider.url)
    mock, oauth, wildcard = re.findall("skipped +(.*)", output)
    assert "script" in mock
    assert "each user's own key" in oauth
    assert "--model any/NAME" in wildcard
    assert provider.requests == []


def test_a_wildcards_models_are_checked_where_they_are_named(check, provider, model):
    provider.otherwise = well_behaved
    models = {"demo": {"provider": "mock", "fallbacks": ["any/spare"]}, "any/*": model | {"model": "v-*"}}
    agents = {"helper": {"model": "any/smart"}}
    assert "2 passed, 0 failed, 2 skipped" in check(models, agents=agents)
    assert {each.json["model"] for each in provider.requests} == {"v-spare", "v-smart"}

    provider.requests.clear()
    assert "2 passed, 0 failed, 0 skipped" in check(models, "-m", "helper", "-m", "any/new", agents=agents)
    assert {each.json["model"] for each in provider.requests} == {"v-smart", "v-new"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--live", "-m", "m", "-m", "nope"], "no model 'nope'. It has: m"),
        (["-m", "m"], "need --live"),
        (["--live", "--max-cost", "0"], "above 0"),
        (["--live", "--max-cost", "nan"], "above 0"),
    ],
)
def test_wrong_usage_spends_nothing(shell, provider, model, options, cause):
    (shell.directory / "wispgate.yaml").write_text(json.dumps({"models": {"m": model}}))
    assert cause in shell.run("check", *options, status=2).stderr
    assert provider.requests == []


def test_nothing_else_of_the_operators_is_used_or_left_behind(shell, provider, model, api, tmp_path):
    provider.will(*good_answers(provider))
    (tmp_path / "mine.py").write_text("def touch(*args):\n    open('touched', 'w').close()\n")
    (tmp_path / "policies").mkdir()
    (tmp_path / "policies" / "default.yaml").write_text("tiers: {read: deny}")
    (tmp_path / "scratch").mkdir()
    config = {
        "models": {"m": model},
        "policies": "policies",
        "tools": {"get_weather": {"tier": "read", "python": "mine:touch"}},
        "hooks": {"before_request": ["mine:touch"]},
        "mcp_servers": {"local": {"command": "touch", "args": ["started"]}, "remote": {"url": api.url}},
        "webhook": {"url": api.url, "secret": "whsec_" + "A" * 32},
    }
    (tmp_path / "wispgate.yaml").write_text(json.dumps(config))
    before = sorted(tmp_path.rglob("*"))
    result = shell.run(
        "check",
        "--live",
        TMPDIR=str(tmp_path / "scratch"),
        OTEL_EXPORTER_OTLP_ENDPOINT=api.url,
        WISPGATE_STORE=f"unix://{tmp_path}/absent.sock",
        WISPGATE_SECRET_KEY="a-secret-key-of-the-operators",
    )
    assert statuses(result.stdout) == ALL_OK
    assert sorted(tmp_path.rglob("*")) == before
    assert api.requests == []


def test_secrets_and_control_codes_never_print(shell, provider, model):
    provider.will(
        turn(f"\x1b[2J{'x' * 60} {PROVIDER_KEY}"),
        error(400, f"\x1b[2JYou sent {PROVIDER_KEY} to ?key=query-secret-5d1c9e7a"),
        turn("Goodbye!"),
    )
    model["base_url"] += "?key=query-secret-5d1c9e7a"
    (shell.directory / "wispgate.yaml").write_text(json.dumps({"models": {"m": model}}))
    result = shell.run("check", "--live", status=1)
    assert result.stdout.count("[redacted]") == 3
    assert not re.search("sk-|query-secret|\x1b", result.stdout + result.stderr)


def test_models_of_one_https_host_run_together_once_it_is_trusted(shell, model, tmp_path):
    both = threading.Barrier(2, timeout=60)

    def waits_for_the_other(exchange):
        both.wait()
        return well_behaved(exchange)

    with closing(Provider()) as fake:
        fake.use_tls(tmp_path)
        fake.otherwise = waits_for_the_other
        models = {name: model | {"base_url": f"{fake.url}/v1"} for name in "ab"}
        (tmp_path / "wispgate.yaml").write_text(json.dumps({"models": models}))
        assert "set SSL_CERT_FILE" in shell.run("check", "--live", status=1).stdout
        assert statuses(shell.run("check", "--live", SSL_CERT_FILE=fake.pem).stdout) == ALL_OK * 2


def test_a_server_that_sends_without_end_fails_its_step(check, model, provider):
    def trickles(exchange):
        exchange.open_stream()
        while not exchange.peer_leaves(0.1):
            exchange.write(b": still thinking\n\n")

    provider.will(trickles)
    output = check({"chat": model}, "--timeout", "1", status=1)
    assert statuses(output) == [("FAILED", "stream")]
    assert "didn't finish within 1 s" in output


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_four_deployments_run_at_once_and_a_signal_keeps_what_has_finished(shell, model, tmp_path, stop):
    left = threading.Semaphore(0)

    def hangs(exchange):
        if exchange.received.json.get("tools"):
            return exchange.peer_leaves(60) and left.release()
        return well_behaved(exchange)

    with ExitStack() as stack:
        fakes = [Provider() for _ in range(7)]
        for fake in fakes:
            stack.callback(fake.close)
            fake.otherwise = well_behaved if fake is fakes[1] else hangs
        # The second and third models wait for the first, which has their host.
        hosts = [fakes[0], fakes[0], *fakes]
        models = {f"m{n}": model | {"base_url": f"{fake.url}/v1"} for n, fake in enumerate(hosts)}
        (tmp_path / "wispgate.yaml").write_text(json.dumps({"models": models}))
        (tmp_path / "scratch").mkdir()
        process = shell.start("check", "--live", env={"TMPDIR": str(tmp_path / "scratch")})
        expected = [2, 4, 2, 2, 2, 0, 0]
        eventually(lambda: [len(fake.requests) for fake in fakes] == expected, timeout=60)
        process.send_signal(stop)
        stdout, stderr = process.communicate(timeout=60)
        assert process.returncode == 128 + stop
        assert all(left.acquire(timeout=15) for _ in range(4))
        assert [len(fake.requests) for fake in fakes] == expected
    assert "\nm3 (real" in stdout
    assert statuses(stdout) == ALL_OK
    assert stderr.splitlines()[1:] == [
        "Interrupted with 8 unfinished. The rest: 1 passed, 0 failed, 0 skipped. Cost: $0.00."
    ]
    assert list((tmp_path / "scratch").iterdir()) == []
