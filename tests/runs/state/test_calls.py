"""A call's states, as the fold moves it through the table."""

from typing import get_args

import pytest

from wispgate.core.caller import MASTER
from wispgate.core.messages import Message, Prompt, ToolCall, Turn
from wispgate.core.tool import Subagent
from wispgate.core.usage import Usage
from wispgate.runs.state import events as ev
from wispgate.runs.state.calls import TRANSITIONS, State
from wispgate.runs.state.run import Run
from wispgate.runs.state.waits import ConsentWait, NestedWait, SignalWait

CALL, INNER = "call_1_1", "call_1_2"
PROMPT = Prompt(model="", stream=False, fields={})
TOOL_CALL = ToolCall("1", "book", "{}")

ASK = ev.ApprovalRequested(CALL, "apr_1")
CLEAR = ev.CallCleared(CALL)
HAND = ev.RunSuspended((), handed=(ToolCall(CALL, "book", "{}"),))
RESULT = ev.RequestReceived(0, MASTER, PROMPT, (), 0, results={CALL: Message("tool", "ok")})
START = ev.CallStarted(CALL, "read")
SUSPEND = ev.CallSuspended(SignalWait(CALL, 0, "go"))
SIGN_IN = ev.CallSuspended(ConsentWait(CALL, 0, "connected", "trips", "https://example.com"))
USE = ev.CallSuspended(NestedWait(CALL, 0), use=TOOL_CALL)
SPAWN = ev.CallSuspended(NestedWait(CALL, 0), subagent=Subagent("Look."))
SUBAGENT_CALLS = ev.SubagentTurnEnded(CALL, Turn((TOOL_CALL,), "tool_calls", Usage()))
SUBAGENT_ANSWERS = ev.SubagentTurnEnded(CALL, Turn((), "stop", Usage()), "Found.")
ANSWER = ev.CallAnswered(CALL, {"from": "user"})
END = ev.CallEnded(CALL, "executed", "ok")
CANCEL = ev.CallEnded(CALL, "errored", '{"error":"Cancelled."}')
INNER_END = ev.CallEnded(INNER, "executed", "ok")

JOURNALS = {
    "untouched": ([], "new", "new"),
    "asking": ([ASK], "awaiting_approval", "waiting"),
    "in the client's dialog, twice": ([ASK, HAND, HAND], "awaiting_approval", "waiting"),
    "confirmed and run": ([ASK, START, END], "ended", "executed"),
    "a read run again after a crash": ([START, START], "started", "started"),
    "cleared for the client": ([CLEAR], "cleared", "new"),
    "handed to the client": ([CLEAR, HAND], "with_client", "waiting"),
    "a client's result, corrected": ([HAND, RESULT, RESULT], "ended", "executed"),
    "handed over, but a server tool's": ([HAND, START], "started", "started"),
    "suspended": ([START, SUSPEND], "suspended", "waiting"),
    "signalled": ([START, SUSPEND, ANSWER], "resumable", "waiting"),
    "its wait ran out": ([START, SUSPEND, START], "started", "started"),
    "stricter policy, late signal": ([START, SUSPEND, ASK, ANSWER], "awaiting_approval", "waiting"),
    "signing in first": ([SIGN_IN], "new_awaiting_consent", "waiting"),
    "signed in first": ([SIGN_IN, ANSWER], "new", "new"),
    "signing in after it started": ([START, SIGN_IN], "awaiting_consent", "waiting"),
    "signed in after its approval": ([ASK, SIGN_IN, ANSWER], "resumable", "waiting"),
    "its code makes a call": ([START, USE], "nested", "waiting"),
    "its code's call ended": ([START, USE, INNER_END], "resumable", "waiting"),
    "its subagent's call ended": ([START, SPAWN, SUBAGENT_CALLS, INNER_END], "nested", "waiting"),
    "its subagent was cut short": ([START, SPAWN, SUBAGENT_ANSWERS, ANSWER], "resumable", "waiting"),
    "cancelled before its code's call": ([START, USE, CANCEL, INNER_END], "ended", "errored"),
    "cancelled as it ended": ([START, END, CANCEL], "ended", "errored"),
    "a read that outlived its cancellation": ([CANCEL, START, SUSPEND], "ended", "errored"),
}


def call_after(events):
    request = ev.RequestReceived(0, MASTER, PROMPT, (), 0, call=TOOL_CALL)
    return Run.fold("run_1", [request, *events]).calls[CALL]


@pytest.mark.parametrize("name", JOURNALS)
def test_a_journal_leaves_its_call_in_one_state(name):
    events, state, status = JOURNALS[name]
    call = call_after(events)
    assert (call.state, call.status) == (state, status)


def test_every_state_is_reached_and_can_be_cancelled():
    assert {state for _, state, _ in JOURNALS.values()} == set(TRANSITIONS) == set(get_args(State))
    assert {call_after([*events, CANCEL]).status for events, _, _ in JOURNALS.values()} == {"errored"}


def test_signing_in_is_no_answer_to_the_handlers_own_wait():
    call = call_after([START, SUSPEND, SIGN_IN, ANSWER])
    assert (call.answer, call.awaited) == (None, SUSPEND.wait)


def test_code_is_given_a_rejection_that_erasure_has_reworded():
    reworded = ev.CallEnded(INNER, "rejected", "This call was rejected, so it did not run.")
    assert call_after([START, USE, reworded]).answer == {"error": reworded.result}


@pytest.mark.parametrize("events", [[SUSPEND], [SIGN_IN, START], [START, USE, START]])
def test_a_journal_that_the_gate_cannot_have_written_is_refused(events):
    with pytest.raises(ValueError, match=f"{CALL} can't"):
        call_after(events)
