import pytest

from wispgate.config import RoutingConfig


def model_list(*entries):
    """Each entry is a name, perhaps with more `litellm_params` after a space."""
    lines = [
        f"  - {{model_name: '{name}', litellm_params: {{model: ollama/m{index}, {more}}}}}\n"
        for index, (name, _, more) in enumerate(entry.partition(" ") for entry in entries)
    ]
    return "model_list:\n" + "".join(lines)


def remarks(config):
    return [warning.split(" ", 1)[1] for warning in config.warnings]


@pytest.mark.parametrize(
    ("first", "second", "weights", "warned"),
    [
        ("", "", [1, 1], []),
        ("weight: 9", "weight: 1", [9, 1], []),
        ("", "weight: 2", [0, 2], []),
        (
            "rpm: 60, tpm: 5",
            "rpm: 30",
            [60, 30],
            ["rpm: this sets the deployment's share", "tpm: this LiteLLM"],
        ),
        ("weight: 0, tpm: 5", "tpm: 10", [5, 10], ["tpm: this sets the deployment's share"]),
        ("weight: 1, rpm: 60", "weight: 2", [1, 2], ["rpm: this LiteLLM setting is ignored"]),
    ],
)
def test_a_repeated_name_is_balanced_as_simple_shuffle_does(load, first, second, weights, warned):
    config = load(model_list(f"a {first}", "b", f"a {second}"))
    pool = config.settings.models["a"].pool
    assert [(each.model, each.weight) for each in pool] == list(zip(("m0", "m2"), weights, strict=True))
    assert all(words in warning for words, warning in zip(warned, config.warnings, strict=True))


def test_retries_and_cool_downs_come_from_the_nearest_place(load):
    config = load(
        model_list("a", "b num_retries: 0, drop_params: no", "b cooldown_time: 5, num_retries: 7")
        + "router_settings: {num_retries: 3, retry_after: 2, cooldown_time: 60,\n"
        + "  routing_strategy: simple-shuffle}\n"
        + "litellm_settings: {allowed_fails: 0, drop_params: True}"
    )
    a, b = config.settings.models.values()
    assert a.routing == RoutingConfig(retries=3, backoff=2, allowed_fails=0, cooldown=60)
    assert b.routing == RoutingConfig(retries=0, backoff=2, allowed_fails=0, cooldown=5)
    assert [each.drop_params for each in config.settings.deployments] == [True, False, True]
    [remark] = remarks(config)
    assert remark.startswith("model_list[2].litellm_params.num_retries: this is ignored")


def test_our_own_routing_wins_and_litellms_is_named(load):
    config = load(
        model_list("a") + "routing: {retries: 1}\nrouter_settings: {num_retries: 3, disable_cooldowns: true}"
    )
    assert config.settings.models["a"].routing == RoutingConfig(retries=1, cooldown=0)
    assert remarks(config) == ["router_settings.num_retries: this LiteLLM setting is ignored"]


@pytest.mark.parametrize("section", ["router_settings", "litellm_settings"])
@pytest.mark.parametrize("default", ["], default_fallbacks: [b, c]", ", {'*': [b, c]}]"])
def test_a_model_without_fallbacks_of_its_own_gets_the_default(load, section, default):
    config = load(
        model_list("a", "a", "b", "c", "x/*") + f"{section}: {{fallbacks: [a: [x/y, model: c]{default}}}"
    )
    fallbacks = {name: model.fallbacks for name, model in config.settings.models.items()}
    assert (fallbacks, config.warnings) == (
        {"a": ["x/y", "c"], "b": ["c"], "c": ["b"], "x/*": ["b", "c"]},
        (),
    )


def test_an_alias_has_the_deployments_and_fallbacks_of_its_model(load):
    models = load(
        model_list("a", "a", "b") + "router_settings: {model_group_alias: {z: a}, fallbacks: [a: [z, b]]}"
    ).settings.models
    assert models["z"] == models["a"]
    assert (len(models["z"].pool), models["z"].fallbacks) == (2, ["b"])


def test_a_fallback_that_cannot_be_honoured_is_a_warning(load):
    config = load(
        model_list("a", "b")
        + "router_settings: {fallbacks: [a: [gone, {model: b, n: 2}, b], gone: [a], a: [b], c: [b]]}\n"
        + "models: {c: {provider: mock, fallbacks: [a]}}"
    )
    assert [model.fallbacks for model in config.settings.models.values()] == [["b"], [], ["a"]]
    assert [remark.removeprefix("router_settings.fallbacks") for remark in remarks(config)] == [
        "[0].a[0]: this fallback is ignored, since that model is not served",
        "[0].a[1]: this fallback is ignored, since it changes the request",
        "[1].gone: these fallbacks are ignored, since no served model has that exact name",
        "[2].a: these fallbacks are ignored, since an earlier list is for the same models",
        "[3].c: these fallbacks are ignored, since the model has its own",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (model_list("a weight: heavy", "a"), "model_list[0].litellm_params.weight: expected a number"),
        ("router_settings: {num_retries: -1}", "router_settings.num_retries: expected a whole number"),
        (model_list("a") + "router_settings: {fallbacks: [a: b]}", "fallbacks[0].a: expected a list"),
    ],
)
def test_a_mistake_in_routing_keeps_litellms_path(load_error, text, message):
    assert message in load_error(text)
