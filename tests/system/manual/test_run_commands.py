import json
import re

import pytest

from tests.support.clients import chat, in_background
from tests.support.fixtures import new_user
from tests.system.manual.pages import runs


@pytest.fixture
def key(starter):
    return starter.key(user_id=new_user(), tools=["*", "wait_for_signal"])


def pending(starter, key, text):
    run_id = chat(starter, key, text, model="demo").run_id
    starter.run_once(run_id, "waiting")
    [approval] = starter.pending(run_id=run_id)
    return approval


def outcome(starter, approval):
    return starter.run_once(approval["run_id"], "completed")["output_text"]


@runs("cli.md", example="git diff | wispgate run")
def test_chat_and_run(starter, terminal, example):
    assert (
        terminal.shell("git init && echo Old >draft && git add draft && echo My tasks >draft").returncode == 0
    )
    chatted, _, calls = terminal.run(example, typed="What is on my list?\n")
    assert "Buy milk" in chatted
    assert "Buy milk" in (starter.directory / "review.md").read_text(), "only the diff names the tasks"
    assert [call["name"] for call in json.loads(calls)] == ["delete_task"]


@runs("cli.md", example="wispgate approvals show")
def test_approvals(starter, terminal, key, example):
    good, bad = (pending(starter, key, f"Delete task {number}") for number in (1, 2))
    ids = {"RUN_ID": good["run_id"], "reject ID": f"reject {bad['id']}", " ID": f" {good['id']}"}
    listed, of_run, shown, _, _ = terminal.run(example.filled(ids))
    assert [bad["id"] in each for each in (listed, of_run, shown)] == [True, False, False]
    assert all(good["id"] in each for each in (listed, of_run, shown))
    assert "Deleted task 1" in outcome(starter, good)
    assert "Wrong customer." in outcome(starter, bad)


@runs("approvals.md", example="wispgate approvals approve")
def test_deciding_out_of_band(starter, terminal, key, example):
    good, bad = (pending(starter, key, f"Delete task {number}") for number in (1, 2))
    terminal.variables["KEY"] = key
    terminal.run(example.filled({"/apr_...": f"/{bad['id']}", "apr_...": good["id"]}))
    assert "Deleted task 1" in outcome(starter, good)
    assert "Wrong task." in outcome(starter, bad)


@runs("runs.md", example="wispgate runs signal")
def test_runs(starter, terminal, key, example):
    run_id = in_background(starter, key, model="payee")
    starter.run_once(run_id, "waiting")
    listed, shown, *_ = terminal.run(example.filled({" ID": f" {run_id}"}))
    assert run_id in listed
    assert "wait_for_signal" in shown
    assert [record["signal"] for record in starter.audit(run_id=run_id, type="signal_sent")] == ["paid"]
    starter.run_once(run_id, "cancelled")


@runs("runs.md", example="policies/stricter.yaml")
def test_export_and_replay(starter, terminal, key, example):
    run_id = chat(starter, key, "List", model="demo").run_id
    starter.run_once(run_id, "completed")
    _, replayed = terminal.run(example.filled({"run_...": run_id}))
    assert "list_tasks" in replayed


@runs("audit.md", example="wispgate erase")
def test_erasing_a_user(starter, terminal, example):
    key = starter.key(user_id="ada", tools=["*"])
    run_id = chat(starter, key, "List", model="demo").run_id
    key_id = starter.audit(run_id=run_id)[0]["key_id"]
    terminal.run(example.filled({"key_...": key_id}), typed="y\n")
    assert starter.get(f"/v1/runs/{run_id}").status_code == 404


@runs("policies.md", example="wispgate policy explain")
def test_testing_and_explaining_a_policy(terminal, example):
    every, one, explained = terminal.run(example)
    assert all(re.search(r"support.*\b4\b", report) for report in (every, one))
    assert "Large refunds need a manager." in explained


@runs("policies.md", example="--type policy_reported")
def test_what_a_rule_would_have_done_is_listed(starter, terminal, example):
    chat(starter, starter.key(tools=["*"], policy="trial"), "List", model="demo")
    [listed] = terminal.run(example)
    assert re.fullmatch(r".*policy_reported.*deny.*\n", listed)
