import enum
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import pydantic
import pytest

import wispgate
from tests.support.fixtures import new_user
from tests.support.providers.provider import calls, turn
from wispgate.core.errors import SetupError
from wispgate.mounting.function_tools import build_function_tool

BOOKING = {"day": "2027-01-01", "guests": [{"name": "Ada"}]}


@pytest.fixture
def make(starlette, provider):
    """Has the model make a call, confirms it if asked to, and gives how it ended."""

    def make(name, arguments, user=None):
        provider.will(calls(name, arguments), turn("Done."))
        key = starlette.key(tools=["*"], user_id=user or new_user())
        reply = starlette.post(
            "/v1/chat/completions", key, model="chat", messages=[{"role": "user", "content": "Go"}]
        )
        for approval in starlette.pending(key):
            starlette.post(f"/v1/approvals/{approval['id']}", key, approve=True).raise_for_status()
        [call] = starlette.run_once(reply.headers["x-wispgate-run-id"], "completed")["tool_calls"]
        return call

    return make


def test_the_hints_and_docstring_describe_the_tool(starlette):
    [book] = starlette.get("/v1/tools", starlette.key(tools=["book"])).json()["data"]
    schema = book["parameters"]
    assert book["description"].startswith("Book a table.\n\nIt can't be moved.")
    assert (book["tier"], schema["required"]) == ("write", ["day", "guests"])
    assert list(schema["properties"]) == ["day", "guests", "card", "tables"]
    assert schema["properties"]["day"] == {"type": "string", "format": "date", "description": "When."}
    assert schema["properties"]["tables"] == {"type": "integer", "minimum": 1, "default": 1}


def test_arguments_arrive_as_their_types_once_confirmed(make):
    call = make("book", BOOKING | {"card": {"meal": "dinner", "digits": 4}}, "ada")
    assert call["approval_id"]
    assert call["result"] == "ada Friday [Guest(name='Ada')] Meal.DINNER 1 True"


@pytest.mark.parametrize(
    "wrong",
    [{"day": "2027-02-30"}, {"tables": "2"}, {"tables": 0}, {"context": {}}, {"card": {"meal": "tea"}}],
)
def test_nobody_is_asked_to_confirm_arguments_that_do_not_fit(make, wrong):
    call = make("book", BOOKING | wrong)
    assert (call["status"], call["approval_id"]) == ("invalid", None)
    assert next(iter(wrong)) in call["result"]


def test_an_async_method_is_a_tool_under_its_given_name(make):
    assert make("menu", {"meal": "lunch"})["result"] == '{"LUNCH":"soup"}'


def test_a_tool_has_its_own_timeout(make):
    assert "0.05" in make("dawdle", {})["result"]


def test_a_marked_function_is_called_as_before():
    assert wispgate.tool(tier="read")(divmod)(7, 2) == (3, 1)


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Order(pydantic.BaseModel):
    size: Size


@pytest.mark.anyio
async def test_an_enum_is_both_a_parameter_and_a_field_of_a_pydantic_model():
    @wispgate.tool(tier="read")
    def resize(order: Order, size: Size):
        return order.size, size

    tool = build_function_tool(resize, 30)
    arguments = {"order": {"size": "small"}, "size": "large"}
    assert await tool.validate(arguments) is None
    assert await tool.handler(arguments, None) == (Size.SMALL, Size.LARGE)
    assert "size" in await tool.validate(arguments | {"size": "huge"})
    assert "order" in await tool.validate(arguments | {"order": {"size": "huge"}})


def test_two_different_enums_of_one_name_are_refused():
    other_size = enum.Enum("Size", {"HUGE": "huge"})

    @wispgate.tool(tier="read")
    def resize(order: Order, size: other_size): ...

    with pytest.raises(ValueError, match="two schemas are named Size"):
        build_function_tool(resize, 30)


def hinted(hint):
    def function(thing): ...

    function.__annotations__ = {"thing": hint, "return": "ImportedOnlyForTypeCheckers"}
    return function


def generator():
    yield


@pytest.mark.parametrize(
    ("function", "options", "complaint"),
    [
        (hinted(list[Path]), {}, "function: the parameter `thing` has no schema: Path has no JSON form"),
        (hinted(Callable[[], int]), {}, "`thing` has no schema"),
        (hinted("Missing"), {}, "`thing` has no schema: name 'Missing' is not defined"),
        (hinted(list[wispgate.CallContext]), {}, "`thing` has no schema"),
        (hinted(Annotated[int, pydantic.Field(gt=0)] | None), {}, "a description or a msgspec.Meta"),
        (lambda thing: 0, {"name": "f"}, "give it a type hint"),
        (lambda *things: 0, {"name": "f"}, "named arguments"),
        (lambda: 0, {}, "give it such a `name`"),
        (partial(hinted(int), thing=1), {"name": "f"}, "that a partial binds"),
        (generator, {}, "can't yield"),
        (hinted(int), {"name": "taken"}, "the name taken is taken"),
        (hinted(int), {"tier": "safe"}, "`tier` is one of read, write, destructive"),
        (hinted(int), {"labels": "private"}, "`labels` is a list"),
        (hinted(int), {"timeout": "5s"}, "`timeout` is a number"),
    ],
)
def test_a_mistake_in_a_tool_is_named(config, function, options, complaint):
    with pytest.raises(SetupError, match=complaint):
        wispgate.create_app(config, tools=[wispgate.tool(**{"tier": "read"} | options)(function)])


def test_mistakes_in_the_call_are_named(config):
    marked = wispgate.tool(tier="read")(hinted("list[Annotated[int, 'A number.']]"))
    wispgate.create_app(str(config), tools=[marked])
    with pytest.raises(SetupError, match="is taken"):
        wispgate.create_app(config, tools=[marked, marked])
    with pytest.raises(SetupError, match=r"mark it with @wispgate\.tool"):
        wispgate.create_app(config, tools=[hinted(int)])
    with pytest.raises(SetupError, match=r"missing\.yaml"):
        wispgate.create_app(config.with_name("missing.yaml"))
    with pytest.raises(TypeError, match="the path of a config file"):
        wispgate.create_app({"models": {}})


@pytest.mark.parametrize(
    "agent",
    [
        {"hooks": {"before_tool": ["absent:check"]}},
        {"memory_class": "absent:Notes"},
        {"skills_dir": ".", "handlers": {"note": {"python": "absent:note"}}},
    ],
    ids=["hook", "memory", "handler"],
)
def test_an_import_that_fails_does_so_before_any_request(config, agent):
    config.write_text(
        json.dumps(json.loads(config.read_text()) | {"agents": {"a": {"model": "demo"} | agent}})
    )
    with pytest.raises(SetupError, match="No module named 'absent'"):
        wispgate.create_app(config)
