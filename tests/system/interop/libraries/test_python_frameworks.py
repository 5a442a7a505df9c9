"""pydantic-ai and langchain-openai, unmodified, each use a tool of their own between the server's."""

import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.support.providers.provider import call

pytestmark = [
    pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"]),
    pytest.mark.parametrize("speaks", ["chat", "responses"]),
    # Both choose what to send by the model's name too.
    pytest.mark.parametrize(
        ("model", "upstream"),
        [
            ("via-chat", "chat"),
            ("gpt-5.5", "chat"),
            ("via-messages", "messages"),
            ("via-responses", "responses"),
        ],
        indirect=["upstream"],
    ),
]


class Count(BaseModel):
    tasks: int


@pytest.fixture(autouse=True)
def _without_tracing(monkeypatch):
    for prefix in ("LANGSMITH", "LANGCHAIN"):
        monkeypatch.setenv(f"{prefix}_TRACING", "false")
        monkeypatch.setenv(f"{prefix}_TRACING_V2", "false")


def will_take_two_turns(upstream, second_answer):
    upstream.will(
        upstream.turn("", call("list_tasks"), thought="Hm."),
        upstream.turn("", call("beep", {"times": 2}), thought="Now a beep."),
        upstream.turn("Two."),
        upstream.turn("", call("add_task", {"title": "x"})),
        second_answer,
    )


def check_both_turns(upstream, api, beeps):
    assert (beeps, api.saw("GET"), api.saw("POST")) == ([2], ["/tasks"], ["/tasks"])
    assert [each[1] for each in upstream.seen.said if each[0] == "call"] == ["list_tasks", "beep", "add_task"]
    assert ("Buy milk" in upstream.seen.results[0], upstream.seen.results[1]) == (True, "beeped")


@pytest.mark.anyio
async def test_pydantic_ai(gateway, open_key, upstream, api, model, speaks, streamed):
    beeps = []

    def beep(times: int) -> str:
        """Beeps."""
        beeps.append(times)
        return "beeped"

    async def read_events(_, events):
        async for _ in events:
            pass

    will_take_two_turns(upstream, upstream.turn("", call("final_result", {"tasks": 3})))
    async with AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key=open_key, max_retries=0) as client:
        kind = OpenAIChatModel if speaks == "chat" else OpenAIResponsesModel
        agent = Agent(
            kind(model, provider=OpenAIProvider(openai_client=client)), instructions="Be brief.", tools=[beep]
        )
        options = {"event_stream_handler": read_events} if streamed else {}
        first = await agent.run("How many?", **options)
        second = await agent.run(
            "Add one.", message_history=first.all_messages(), output_type=Count, **options
        )
    assert (first.output, second.output) == ("Two.", Count(tasks=3))
    check_both_turns(upstream, api, beeps)


def test_langchain_openai(gateway, open_key, upstream, api, model, speaks, streamed):
    beeps = []

    @tool
    def beep(times: int) -> str:
        """Beeps."""
        beeps.append(times)
        return "beeped"

    chat = ChatOpenAI(
        model=model,
        base_url=f"{gateway.url}/v1",
        api_key=open_key,
        max_retries=0,
        use_responses_api=speaks == "responses",
        streaming=streamed,
    ).bind_tools([beep])
    history = []

    def ask(question):
        history.append(HumanMessage(question, name="ada"))
        while True:
            history.append(answer := chat.invoke(history))
            if not answer.tool_calls:
                return answer.text
            history.extend(beep.invoke(each) for each in answer.tool_calls)

    will_take_two_turns(upstream, upstream.turn("Three."))
    assert (ask("How many?"), ask("Add one.")) == ("Two.", "Three.")
    check_both_turns(upstream, api, beeps)
