"""`openai-agents`, unmodified, with the gateway's MCP server as a hosted one."""

import json

import pytest
from agents import (
    Agent,
    HostedMCPTool,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI

from tests.support.providers.provider import call

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"]),
]
each_decision = pytest.mark.parametrize("approve", [True, False], ids=["approved", "rejected"])

# Its traces would go to OpenAI.
set_tracing_disabled(True)


@pytest.fixture
async def agent_with(gateway, key, upstream):
    async with AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key=key, max_retries=0) as client:
        model = OpenAIResponsesModel(f"via-{upstream.api}", client)
        yield lambda *tools: Agent(name="Clerk", instructions="Keep notes.", model=model, tools=list(tools))


@pytest.fixture
def run(streamed):
    async def to_its_end(agent, given, **options):
        options["run_config"] = RunConfig(tracing_disabled=True)
        if not streamed:
            return await Runner.run(agent, given, **options)
        result = Runner.run_streamed(agent, given, **options)
        async for _ in result.stream_events():
            pass
        return result

    return to_its_end


def hosted(notes, **options):
    config = {"type": "mcp", "server_label": "notes", "server_url": notes.url, "require_approval": "always"}
    return HostedMCPTool(tool_config=config, **options)


def will_take_a_note(upstream, *more):
    upstream.will(upstream.turn("", call("notes__echo", {"note": "milk"}), *more, thought="A note, then."))
    upstream.will(upstream.turn("Finished."))


def check_outcome(result, upstream, notes, approve):
    assert (result.final_output, notes.calls) == ("Finished.", [("echo", {"note": "milk"})] * approve)
    *before, (_, outcome) = upstream.seen.said
    assert before == [
        ("system", "Keep notes."),
        ("user", "Note milk."),
        ("call", "notes__echo", {"note": "milk"}),
    ]
    assert ("milk" if approve else "rejected") in outcome


@each_decision
@pytest.mark.parametrize("chained", [False, True], ids=["all items", "previous_response_id"])
async def test_a_callback_decides(agent_with, run, upstream, notes, approve, chained):
    asked = []

    def decide(request):
        asked.append((request.data.name, json.loads(request.data.arguments), len(notes.calls)))
        return {"approve": approve}

    will_take_a_note(upstream)
    agent = agent_with(hosted(notes, on_approval_request=decide))
    result = await run(agent, "Note milk.", auto_previous_response_id=chained)
    assert asked == [("echo", {"note": "milk"}, 0)]
    check_outcome(result, upstream, notes, approve)


@each_decision
async def test_an_interruption_is_decided_and_the_run_goes_on(agent_with, run, upstream, notes, approve):
    will_take_a_note(upstream)
    agent = agent_with(hosted(notes))
    paused = await run(agent, "Note milk.")
    [interruption], state = paused.interruptions, paused.to_state()
    assert (interruption.name, notes.calls) == ("echo", [])
    (state.approve if approve else state.reject)(interruption)
    check_outcome(await run(agent, state), upstream, notes, approve)


async def test_its_own_tool_runs_beside_a_hosted_one_and_the_next_turn_remembers_both(
    agent_with, run, upstream, notes
):
    @function_tool
    def beep() -> str:
        """Beeps."""
        return "beeped"

    will_take_a_note(upstream, call("beep"))
    upstream.will(upstream.turn("Yes."))
    agent = agent_with(hosted(notes, on_approval_request=lambda _: {"approve": True}), beep)
    first = await run(agent, "Note milk.")
    second = await run(agent, [*first.to_input_list(), {"role": "user", "content": "Did you?"}])
    assert (first.final_output, second.final_output, len(notes.calls)) == ("Finished.", "Yes.", 1)
    noted, beeped = upstream.seen.results
    assert (json.loads(noted), beeped) == ({"note": "milk"}, "beeped")
