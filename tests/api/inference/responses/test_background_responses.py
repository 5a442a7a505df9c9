"""Responses in the background: polled, followed, resumed and cancelled."""

import threading

import openai
import pytest

from tests.support.fixtures import new_user, on_both_stores
from tests.support.providers.provider import DONE, USAGE, call, calls, chunk, stream, text, turn
from tests.support.servers import eventually

BACKGROUND = {"model": "via-chat", "input": "Hi", "background": True}


@pytest.fixture
def responses(connect, provider, key):
    return connect("responses", provider, key).sdk.responses


@pytest.fixture
def release(provider):
    """The provider says "One", and the rest once this is set."""
    released = threading.Event()
    rest = text(" two"), text(" three"), chunk(finish="stop", usage=USAGE), DONE

    def play(exchange):
        if exchange.received.json.get("stream"):
            return stream(text("One"), lambda _: released.wait(60), *rest)(exchange)
        released.wait(60)
        return turn("One two three")(exchange)

    provider.will(play)
    yield released
    released.set()


def once(responses, response_id, status):
    return eventually(lambda: (response := responses.retrieve(response_id)).status == status and response)


def said(events):
    return "".join(event.delta for event in events if event.type == "response.output_text.delta")


@on_both_stores
def test_a_response_is_given_at_once_and_polled_to_its_end(responses, release):
    begun = responses.create(**BACKGROUND)
    assert (begun.status in ("queued", "in_progress"), begun.background) == (True, True)
    assert responses.retrieve(begun.id).status in ("queued", "in_progress")
    release.set()
    ended = once(responses, begun.id, "completed")
    assert (ended.output_text, ended.usage.total_tokens) == ("One two three", 15)


@on_both_stores
def test_a_stream_that_was_left_resumes_after_the_last_event_seen(responses, release):
    before = []
    with responses.create(**BACKGROUND, stream=True) as events:
        while not said(before):
            before.append(next(events))
    with responses.retrieve(
        before[0].response.id, stream=True, starting_after=before[-1].sequence_number
    ) as rest:
        release.set()
        events = [*before, *rest]
    assert (said(events), events[-1].type) == ("One two three", "response.completed")
    assert [event.sequence_number for event in events] == list(range(len(events)))


def test_a_finished_stream_is_replayed_from_any_event(responses, provider):
    provider.will(turn("Let me look.", call("list_tasks"), thought="Hm, yes."), turn("There are two."))
    live = [event.to_dict() for event in responses.create(**BACKGROUND, stream=True)]
    response_id = live[0]["response"]["id"]
    assert [event.to_dict() for event in responses.retrieve(response_id, stream=True)] == live
    for seen in (0, 1, len(live) // 2, len(live) - 2, len(live) - 1):
        replayed = responses.retrieve(response_id, stream=True, starting_after=seen)
        assert [event.to_dict() for event in replayed] == live[seen + 1 :]
    with responses.stream(response_id=response_id, starting_after=3) as resumed:
        assert resumed.get_final_response().output_text.endswith("There are two.")
    assert len(provider.requests) == 2


@on_both_stores
def test_cancelling_stops_the_model_call(responses, provider):
    left = []
    provider.will(stream(text("One"), lambda exchange: left.append(exchange.peer_leaves())))
    with responses.create(**BACKGROUND, stream=True) as events:
        begun = next(events).response
    eventually(lambda: provider.requests)
    assert [responses.cancel(begun.id).status for _ in range(2)] == ["cancelled"] * 2
    assert (eventually(lambda: left), responses.retrieve(begun.id).status) == ([True], "cancelled")


def test_a_failure_shows_when_polled(responses, provider):
    provider.will(provider.error(500))
    assert "It broke." in once(responses, responses.create(**BACKGROUND).id, "failed").error.message


@on_both_stores
def test_a_confirmation_ends_the_response_and_its_answer_can_be_in_the_background_too(
    responses, provider, api
):
    provider.will(calls("delete_task", {"id": 22}), turn("Gone."))
    first = once(responses, responses.create(**BACKGROUND).id, "completed")
    [request] = first.output
    answer = {"type": "mcp_approval_response", "approval_request_id": request.id, "approve": True}
    second = responses.create(**BACKGROUND | {"input": [answer], "previous_response_id": first.id})
    assert (once(responses, second.id, "completed").output_text, api.saw("DELETE")) == (
        "Gone.",
        ["/tasks/22"],
    )


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_response_stays_in_progress_while_an_operator_is_asked(gateway, connect, provider, api, cancelled):
    key = gateway.key(tools=["*"], user_id=new_user(), policy="operator")
    responses = connect("responses", provider, key).sdk.responses
    provider.will(calls("delete_task", {"id": 22}), turn("Gone."))
    begun = responses.create(**BACKGROUND)
    [approval] = eventually(lambda: gateway.pending(key))
    gateway.run_once(approval["run_id"], "waiting")
    assert responses.retrieve(begun.id).status == "in_progress"
    if cancelled:
        responses.cancel(begun.id)
    gateway.post(f"/v1/approvals/{approval['id']}", approve=True)
    ended = once(responses, begun.id, "cancelled" if cancelled else "completed")
    assert (ended.output_text, api.saw("DELETE")) == (("", []) if cancelled else ("Gone.", ["/tasks/22"]))


def test_the_background_needs_the_response_stored(responses):
    with pytest.raises(openai.BadRequestError, match="store"):
        responses.create(**BACKGROUND, store=False)
