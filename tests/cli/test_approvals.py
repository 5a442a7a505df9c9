import json

import pytest

TRICKY = "[bold]x[/]\x1b[2J\n\u202e\x9b"
SPELLED_OUT = r"[bold]x[/]\u001b[2J\n\u202e\u009b"


@pytest.mark.usefixtures("fresh_gateway")
def test_alone_it_lists_what_is_pending(shell, gateway, waiting):
    decided, pending = waiting("one"), waiting("two")
    gateway.post(f"/v1/approvals/{decided['id']}", approve=False)
    _, row = shell.run("approvals").stdout.splitlines()
    assert row.split(maxsplit=5) == [pending["id"], "pending", "ada", "user", "save", '{"text": "two"}']

    def listed(*options):
        return [each["id"] for each in json.loads(shell.run("approvals", *options, "--json").stdout)]

    assert listed("list", "--status", "all") == [pending["id"], decided["id"]]
    assert listed("--status", "all", "--run-id", decided["run_id"]) == [decided["id"]]


@pytest.mark.parametrize("over_network", [False, True])
def test_a_running_gateway_carries_out_an_approval(shell, gateway, waiting, over_network):
    approval = waiting("hello")
    where = ["--url", gateway.url] if over_network else []
    result = shell.run("approvals", "approve", approval["id"], *where)
    assert (result.stdout, result.stderr) == ('Approved: save {"text": "hello"}\n', "")
    assert gateway.run_once(approval["run_id"], "completed")["output_text"] == "hello"


@pytest.mark.usefixtures("fresh_gateway")
def test_an_approval_given_while_the_gateway_is_down_runs_when_it_is_back(shell, gateway, waiting):
    approval = waiting("hello")
    gateway.stop()
    shell.run("approvals", "approve", approval["id"])
    gateway.start()
    assert gateway.run_once(approval["run_id"], "completed")["output_text"] == "hello"


def test_a_rejection_stands_and_the_model_is_told_why(shell, gateway, waiting):
    approval = waiting("hello")
    shell.run("approvals", "reject", approval["id"], "--reason", "Not today.")
    assert shell.error("approvals", "approve", approval["id"]) == "This approval is already rejected."
    assert "Reason: Not today." in gateway.run_once(approval["run_id"], "completed")["output_text"]
    assert gateway.audit(type="function_started") == []


def test_arguments_are_shown_whole_and_as_text(shell, waiting):
    padding = "x" * 5000
    approval = waiting(f"{padding}{TRICKY} the end", user=TRICKY)
    for command in (["list"], ["show", approval["id"]], ["reject", approval["id"]]):
        printed = shell.run("approvals", *command, COLUMNS="40").stdout
        assert f'{{"text": "{padding}{SPELLED_OUT} the end"}}' in printed
        assert printed.replace("\n", "").isprintable()


def test_text_that_the_terminal_cannot_show_is_spelled_out(shell, waiting):
    waiting("\u732b")
    assert r'{"text": "\u732b"}' in shell.run("approvals", PYTHONIOENCODING="latin-1").stdout


def test_an_unknown_id_is_named(shell, gateway):
    assert "There is no approval 'apr_1?x'" in shell.error("approvals", "show", "apr_1?x")
    assert "starts with apr_" in shell.run("approvals", "show", "", status=2).stderr
