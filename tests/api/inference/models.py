"""The models of the gateway that these tests share."""

from tests.support.fixtures import model_for_each_api

DEAR = {"input": 20, "output": 100}
CACHING = {"input": 2, "output": 10, "cached_input": 0.2, "cache_write": 2.5}


def models(provider, claude, gpt):
    plain = model_for_each_api(provider, claude, gpt)
    chat, messages = plain["via-chat"], plain["via-messages"]

    def like(name, **settings):
        """The path tells the fake whose rules to apply."""
        return chat | {"provider": name, "base_url": f"{provider.url}/{name}/v1"} | settings

    def pool(*names, **routing):
        return chat | {"deployments": [{"model": name} for name in names], "routing": routing}

    variants = {
        "lenient": {"drop_params": True},
        "caching": {"price": CACHING},
        "dear": {"price": DEAR},
        "none": {"reasoning": {"mode": "none"}},
        "extended": {"reasoning": {"mode": "extended"}},
    }
    varied = {
        f"{variant}-{name.removeprefix('via-')}": model | settings
        for name, model in plain.items()
        for variant, settings in variants.items()
    }
    falling = {
        f"{name.removeprefix('via-')}-then-{api}": model | {"fallbacks": [f"dear-{api}"]}
        for name, model in plain.items()
        for api in ("chat", "messages", "responses")
    }
    profiled = {
        **{name: like(name) for name in ("mistral", "gemini", "deepseek", "groq", "openrouter")},
        "azure": like("azure", profile={"apis": ["chat"]}),
        "house": like("house"),
        "budgeted": messages | {"profile": {"budget_thinkers": "^real$"}},
        "uncounted": chat | {"profile": {"stream_options": False}},
        "choosy": chat | {"profile": {"unsupported": ["seed"]}},
        "choosy-lenient": chat | {"profile": {"unsupported": ["seed"]}, "drop_params": True},
        "tagged": chat | {"reasoning": {"mode": "tag-based", "tag": "scratch"}},
        "opened": chat | {"reasoning": {"mode": "tag-based", "opened": True}},
    }
    steady = {"allowed_fails": 10**6, "backoff": 0}
    routed = {
        "weighted": chat | {"deployments": [{"model": "big", "weight": 9}, {"model": "small"}]},
        "pair": pool("a", "b", **steady),
        "retrying": pool("a", "b", retries=1, **steady) | {"fallbacks": ["second", "third"]},
        "cooling": pool("sick", "well", allowed_fails=1, cooldown="1h"),
        "recovering": pool("sick", "well", allowed_fails=0, cooldown=0.2),
        "first": chat | {"model": "first", "fallbacks": ["second"]},
        "second": chat | {"model": "second", "fallbacks": ["third"]},
        "third": chat | {"model": "third"},
        "hasty": chat | {"timeout": 0.3, "fallbacks": ["second"]},
        "wild/*": chat | {"model": "*", "fallbacks": ["second"]},
        "deepseek-then-mistral": like("deepseek", fallbacks=["mistral"]),
        "mistral-then-gemini": like("mistral", fallbacks=["gemini"]),
        "gemini-then-mistral": like("gemini", fallbacks=["mistral"]),
    }
    return plain | varied | falling | profiled | routed
