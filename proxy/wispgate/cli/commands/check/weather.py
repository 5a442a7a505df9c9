"""Defines the one tool that `check --live` offers, and the conversation about it."""

import json
from typing import Any

from wispgate.core.messages import ToolSpec
from wispgate.tools.definition import Tool
from wispgate.tools.json_schema.schema import Schema

Message = dict[str, Any]

NAME = "get_weather"
# Unlikely enough that a model which repeats one of these has read it.
TEMPERATURE = "37"
HUMIDITY = "83"

# As long as the question, so that their prompts differ in size only by the tool's definition.
GREETING: Message = {"role": "user", "content": "Say hello in one short sentence."}
SECOND_GREETING: Message = {"role": "user", "content": "Now say goodbye in one short sentence."}
QUESTION: Message = {"role": "user", "content": "What is the temperature in Paris?"}
FOLLOW_UP: Message = {"role": "user", "content": "What humidity did that same weather report give?"}

_SCHEMA = Schema(
    {
        "type": "object",
        "properties": {"city": {"type": "string", "description": "The city's name."}},
        "required": ["city"],
    }
)


async def _get_weather(arguments: dict[str, Any], context: object) -> str:
    return _forecast(TEMPERATURE, HUMIDITY)


TOOL = Tool(
    spec=ToolSpec(NAME, "Gets the current temperature and humidity in a city.", _SCHEMA.definition),
    tier="read",
    validate=_SCHEMA.validate,
    handler=_get_weather,
    timeout=10,
    fingerprint=NAME,
)


def example_turns() -> list[Message]:
    """Return two earlier turns in which the tool was used. A small model may need to see them first."""
    return [*_example_turn("Rome", "21", "40"), *_example_turn("Oslo", "12", "65")]


def _example_turn(city: str, temperature: str, humidity: str) -> list[Message]:
    call_id = f"call_{city.lower()}"
    function = {"name": NAME, "arguments": json.dumps({"city": city})}
    return [
        {"role": "user", "content": f"What is the temperature in {city}?"},
        {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": call_id, "content": _forecast(temperature, humidity)},
        {"role": "assistant", "content": f"It is {temperature} degrees in {city}."},
    ]


def _forecast(temperature: str, humidity: str) -> str:
    return f"Temperature: {temperature} degrees Celsius. Humidity: {humidity}%."
