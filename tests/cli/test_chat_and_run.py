import json
import os
import pty
import re
import signal
import subprocess
import threading
from contextlib import suppress

import pytest

from tests.support.clients import in_background
from tests.support.gateway import MASTER_KEY, Gateway
from tests.support.providers.provider import OPENING, breaks, call, calls, text, turn
from tests.support.providers.scripted import stream
from tests.support.servers import eventually

NOTES = """
from pathlib import Path

def save(args, context):
    print("Saving.")
    with Path("saved").open("a") as file:
        file.write(args["text"])
    return "Saved."

def whoami(args, context):
    return f"{context.user.id} of {context.key_id}"
"""
HOSTILE = "a\x1b]0;title\x07\x9b2J\rb\u202e"
SPELLED_OUT = r"a\u001b]0;title\u0007\u009b2J"


def config_for(provider):
    return {
        "master_key": MASTER_KEY,
        "policies": "policies",
        "models": {"real": {"base_url": f"{provider.url}/v1", "api_key": "sk-provider-0123456789abcdef"}},
        "tools": {
            "save": {"tier": "write", "python": "notes:save"},
            "whoami": {"tier": "read", "python": "notes:whoami"},
            "other": {"tier": "read", "python": "notes:whoami"},
        },
        "agents": {"helper": {"model": "real", "tools": ["save", "whoami", "ask_user", "spawn_subagent"]}},
    }


def write_project(folder, config):
    (folder / "notes.py").write_text(NOTES)
    (folder / "policies").mkdir(exist_ok=True)
    (folder / "policies/operator.yaml").write_text("tiers: {write: approve}")
    (folder / "wispgate.yaml").write_text(json.dumps(config))


@pytest.fixture
def project(tmp_path, provider, shell):
    shell.environment.pop("PYTHONDONTWRITEBYTECODE", None)
    write_project(tmp_path, config_for(provider))
    return tmp_path


@pytest.fixture(scope="module")
def _running(tmp_path_factory, _peers):
    folder = tmp_path_factory.mktemp("gateway")
    write_project(folder, config_for(_peers[0]))
    with Gateway(folder, config_for(_peers[0])) as gateway:
        yield gateway


@pytest.fixture
def remote(_running, provider, shell):
    """A running gateway that the shell's commands call, from a folder with no config."""
    shell.environment |= {"WISPGATE_URL": _running.url, "WISPGATE_MASTER_KEY": MASTER_KEY}
    (_running.directory / "saved").write_text("")
    return _running


def saved(folder):
    return (folder / "saved").read_text() if (folder / "saved").exists() else ""


def piped(shell, given, *arguments):
    process = shell.start(*arguments, stdin=subprocess.PIPE, errors="surrogateescape")
    return *process.communicate(given, timeout=100), process.returncode


def endless(left):
    """An answer that begins, and notes when the gateway hangs up."""
    return stream(OPENING, text("Once upon"), lambda exchange: exchange.peer_leaves(100) and left.set())


class Terminal:
    def __init__(self, shell, *arguments, **streams):
        self._ours, theirs = pty.openpty()
        self._unread, self.shown = b"", ""
        shell.started.callback(os.close, self._ours)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs) | streams
        self.process = shell.start(*arguments, env={"TERM": "dumb"}, **streams)
        os.close(theirs)

    def until(self, wanted):
        # Linux ends a terminal's output with an error.
        with suppress(OSError):
            while wanted.encode() not in self._unread:
                self._unread += os.read(self._ours, 4096)
        before, found, self._unread = self._unread.partition(wanted.encode())
        assert found, before.decode()
        self.shown += (before + found).decode()
        return (before + found).decode()

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def say(self, line):
        self.until("\n> ")
        self.type(f"{line}\n")

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)


def test_run_needs_only_the_config_and_prints_only_the_answer(shell, project, provider):
    provider.will(turn("One moment.", call("save", {"text": "milk"}), thought="Hmm."), turn("Done."))
    shell.environment["HTTP_PROXY"] = provider.url
    shell.environment["NO_PROXY"] = shell.environment["no_proxy"] = ""
    out, err, status = piped(shell, "\ufeffnaïve\n", "run", "Note this:", "--yes")
    assert (out, status) == ("Done.\n", 0), err
    assert err.splitlines() == ["One moment.", '-> save {"text": "milk"}', "Saving.", "<- save Saved."]
    assert provider.last["messages"][-3] == {"role": "user", "content": "Note this:\n\nnaïve\n"}
    offered = {each["function"]["name"] for each in provider.last["tools"]}
    assert offered == {"save", "whoami", "ask_user", "spawn_subagent"}
    assert saved(project) == "milk"


def test_the_local_user_is_remembered_next_time(shell, project, provider):
    config = config_for(provider)
    config["agents"]["helper"]["memory"] = True
    write_project(project, config)

    def who(prompt, *options):
        provider.will(calls("whoami"), turn("You."))
        result = json.loads(shell.run("run", prompt, "--json", *options).stdout)
        assert (result["response"], result["usage"]["total_tokens"], result["error"]) == ("You.", 30, None)
        assert result["duration_ms"] >= 0
        [made] = result["tool_calls"]
        return made["result"]

    first = who("My parrot is Ferdinand.")
    assert first.startswith("local of key_")
    assert who("Who is my parrot?") == first
    assert "Ferdinand" in json.dumps(provider.last)
    assert who("Who is my parrot?", "--user", "Zoë").startswith("Zoë of key_")
    assert "Ferdinand" not in json.dumps(provider.last)


def test_the_only_model_needs_no_naming_and_gets_no_tools(shell, project, provider):
    write_project(project, config_for(provider) | {"agents": {}})
    provider.will(turn("Hello."))
    assert shell.run("run", "Hi").stdout == "Hello.\n"
    assert "tools" not in provider.last


def test_a_config_that_cannot_start_is_one_line(shell, project):
    (project / "notes.py").unlink()
    assert "tools.save.python: can't use notes:save" in shell.error("run", "Hi")


def test_between_several_the_user_chooses(shell, tmp_path):
    mock = {"provider": "mock"}
    write_project(tmp_path, {"master_key": MASTER_KEY, "models": {"one": mock, "two": mock}})
    assert shell.error("run", "Hi") == "Choose one with --model: one, two."


def test_mistakes_in_the_command_are_named(shell, remote):
    assert "Give a PROMPT" in shell.run("run", " ", status=2).stderr
    assert "the user is the key's" in shell.run("run", "Hi", "--user", "ada", status=2).stderr
    assert piped(shell, "\udcff", "run") == ("", "Error: What was piped in is not UTF-8 text.\n", 1)
    assert "nowhere" in shell.error("run", "Hi", "--model", "nowhere")


@pytest.mark.parametrize(
    ("made", "complaint"),
    [(calls("save", {"text": "x"}), "--yes gives it"), (calls("ask_user", {"question": "Which?"}), "Which?")],
    ids=["confirmation", "question"],
)
def test_without_a_terminal_nothing_is_assumed(shell, remote, provider, made, complaint):
    provider.will(made)
    out, err, status = piped(shell, "y\n", "run", "Save", "--json")
    result = json.loads(out)
    assert (status, result["response"]) == (1, None)
    assert complaint in err.splitlines()[-1]
    remote.run_once(result["run_id"], "cancelled")
    assert (saved(remote.directory), remote.pending()) == ("", [])


def test_yes_does_not_stand_in_for_an_operator(shell, remote, provider):
    provider.will(calls("save", {"text": "x"}), turn("Not allowed."))
    key = remote.key(user_id="ada", tools=["*"], policy="operator")
    process = shell.start("run", "Save", "--yes", "--key", key)
    notice = next(line for line in process.stderr if "waits for an operator" in line)
    remote.post(f"/v1/approvals/{notice.split()[-1]}", approve=False).raise_for_status()
    assert process.communicate(timeout=100)[0] == "Not allowed.\n"
    assert saved(remote.directory) == ""


def test_an_answer_that_breaks_or_is_cut_short_fails(shell, remote, provider):
    provider.will(breaks("Half an"), turn("Half an", finish="length"))
    assert "It broke." in shell.error("run", "Hi")
    result = shell.run("run", "Hi", status=1)
    assert result.stdout == "Half an\n"
    assert "cut short by the output limit" in result.stderr


def test_piped_answers_keep_their_text_but_no_control_codes(shell, remote, provider):
    provider.will(turn(f"👩\u200d💻\u2028one\n\ttwo {HOSTILE}"))
    assert shell.run("run", "Hi").stdout == f"👩\u200d💻\u2028one\n\ttwo {SPELLED_OUT}\\rb\\u202e\n"


def test_run_asks_on_the_terminal_while_its_input_and_output_are_pipes(shell, remote, provider):
    provider.will(calls("save", {"text": "milk"}), turn("Done."))
    terminal = Terminal(shell, "run", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    terminal.type("n\n")  # before the question, so it is no answer
    with terminal.process.stdin as pipe:
        pipe.write("Save")
    terminal.until('Run save {"text": "milk"} (write)? [y/N] ')
    terminal.type("y\n")
    assert terminal.process.stdout.read() == "Done.\n"
    assert saved(remote.directory) == "milk"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_run_too(shell, remote, provider, number):
    left = threading.Event()
    provider.will(lambda exchange: exchange.peer_leaves(100) and left.set())
    process = shell.start("run", "Tell a story")
    eventually(lambda: provider.requests, 60)
    process.send_signal(number)
    assert process.communicate(timeout=100) == ("", "")
    assert process.returncode == 128 + number
    assert left.wait(60)


def test_a_signal_at_a_prompt_leaves_nothing_to_approve(shell, remote, provider):
    provider.will(calls("save", {"text": "x"}))
    terminal = Terminal(shell, "chat")
    terminal.say("Save")
    terminal.until("[y/N] ")
    [approval] = remote.pending()
    terminal.process.send_signal(signal.SIGHUP)
    assert terminal.process.wait(100) == 128 + signal.SIGHUP
    remote.run_once(approval["run_id"], "cancelled")


def test_a_subagents_call_is_confirmed_like_any_other(shell, remote, provider):
    provider.will(
        calls("spawn_subagent", {"task": "Save it."}),
        calls("save", {"text": "x"}),
        turn("Did."),
        turn("Done."),
    )
    result = shell.run(
        "run", "Delegate", "--yes", "--key", remote.key(user_id="bob", tools=["*", "spawn_subagent"])
    )
    assert (result.stdout, saved(remote.directory)) == ("Done.\n", "x")
    assert "<- save Saved." in result.stderr


def test_a_run_that_fails_at_once_still_gives_json(shell, remote, provider):
    provider.will(provider.error(400, "Too long."))
    result = json.loads(shell.run("run", "Hi", "--json", status=1).stdout)
    assert (result["status"], result["response"], result["error"]) == ("failed", None, "Too long.")


def test_a_piped_chat_takes_a_turn_a_line(shell, remote, provider):
    provider.will(turn("One."), turn("Two."), calls("save", {"text": "x"}))
    out, err, status = piped(shell, "first\n\nsecond\nsave\ny\n", "chat")
    assert (out, status) == ("One.\nTwo.\n", 1)
    assert "--yes gives it" in err
    said = [each["content"] for each in provider.last["messages"] if each["role"] != "system"]
    assert said == ["first", "One.", "second", "Two.", "save"]


def test_chat_shows_asks_and_remembers(shell, project, provider):
    terminal, shown_early = Terminal(shell, "chat"), threading.Event()

    def once_shown(exchange):
        shown_early.wait(100)
        calls("ask_user", {"question": f"Which {HOSTILE}?"})(exchange)

    provider.will(turn(HOSTILE, call("whoami"), thought=f"Thinking {HOSTILE}"), once_shown)
    terminal.say("Save something")
    terminal.until("Thinking")  # Each piece of it may be styled by itself.
    terminal.until(f" {SPELLED_OUT}")
    terminal.until("<- whoami local of")
    shown_early.set()

    provider.will(
        turn("", call("save", {"text": HOSTILE}), call("save", {"text": "eggs"})), turn("Saved one.")
    )
    terminal.until("Answer: ")
    terminal.type("the œufs\n")
    terminal.until("[y/N] ")
    terminal.type("\n")
    assert "<- save rejected" in terminal.until('Run save {"text": "eggs"} (write)? [y/N] ')
    terminal.type("y\n")
    terminal.until("Saved one.")
    assert saved(project) == "eggs"

    provider.will(turn("Eggs."))
    terminal.say("What did you save?")
    terminal.until("Eggs.")
    assert len(provider.results()) == 4
    assert json.loads(provider.results()[1])["answer"] == "the œufs"
    terminal.until("\n> ")
    terminal.type("\x04")
    assert terminal.process.wait(100) == 0
    assert not re.search("[\x07\x9b\u202e]|\x1b(?!\\[\\d+m)", terminal.shown)


def test_ctrl_c_cancels_the_turn_and_the_chat_goes_on(shell, project, provider):
    terminal, left = Terminal(shell, "chat"), threading.Event()
    provider.will(endless(left))
    terminal.say("Tell a story")
    terminal.until("Once upon")
    terminal.interrupt()
    terminal.until("Cancelled.")
    assert left.wait(60)

    provider.will(turn("", call("save", {"text": "one"}), call("save", {"text": "two"})))
    terminal.say("Save two")
    terminal.until("[y/N] ")
    terminal.type("y\n")
    terminal.until("[y/N] ")
    terminal.interrupt()
    terminal.until("Cancelled.")

    terminal.until("\n> ")
    terminal.interrupt()
    provider.will(breaks("Half"), turn("Only one."))
    terminal.say("And?")
    terminal.until("It broke.")
    terminal.say("And?")
    terminal.until("Only one.")
    said = [each["content"] for each in provider.last["messages"] if each["role"] in ("user", "assistant")]
    assert (said[0], said[1][:9], said[2]) == ("Tell a story", "Once upon", "Save two")
    assert said[-3:] == ["And?", "Half", "And?"]
    assert provider.results()[0] == "Saved."
    assert saved(project) == "one"
    assert "Traceback" not in terminal.shown


def test_a_run_is_followed_through_a_restart(shell, project, provider):
    provider.will(calls("save", {"text": "milk"}), turn("Done."))
    with Gateway(project, config_for(provider)) as gateway:
        terminal = Terminal(shell, "run", "Save", "--url", gateway.url)
        terminal.until("[y/N] ")
        gateway.kill()
        gateway.start()
        terminal.type("y\n")
        terminal.until("Done.")
    assert terminal.shown.count("-> save") == 1
    assert saved(project) == "milk"


def test_a_command_takes_up_no_run_but_its_own(project, shell, provider):
    with Gateway(project, config_for(provider)) as gateway:
        provider.will(calls("save", {"text": "theirs"}), turn("Hello."))
        run_id = in_background(gateway, gateway.key(tools=["*"], user_id="ada"), model="helper")
        [wait] = gateway.run_once(run_id, "waiting")["waits"]
    shell.run("approvals", "approve", wait["approval_id"])
    assert shell.run("run", "Hi").stdout.strip() == "Hello."
    assert not (project / "saved").exists()
