"""`run_python`."""

import sys
from contextlib import suppress

import psutil
import pytest

from tests.support.clients import chat, in_background
from tests.support.providers.provider import calls, turn
from tests.support.servers import eventually
from wispgate.config import Settings
from wispgate.core.tool import ToolError
from wispgate.tools.built_in.registry import built_in_tools

LOOP = "while True:\n    try:\n        while True: pass\n    except BaseException: pass"


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def busy_interpreter(gateway):
    with suppress(psutil.NoSuchProcess):
        for each in psutil.Process(gateway.process.pid).children(recursive=True):
            if each.name() == "monty" and each.cpu_times().user > 0.1:
                return each
    return None


def test_code_gives_its_output_and_its_last_value(use):
    code = "import datetime as d\nprint('é', 2)\n{1: (1e999, {2}), 'd': d.date(2030, 1, 2), 'n': 2**70}"
    result = {"1": ["inf", [2]], "d": "2030-01-02", "n": 2**70}
    assert use("run_python", code=code) == {"result": result, "output": "é 2\n"}


def test_a_failure_gives_its_line_and_what_was_printed(use):
    error = use("run_python", code="print('so far')\n1 / 0")["error"]
    assert all(each in error for each in ("line 2", "ZeroDivisionError", "so far"))


def test_runaway_code_is_stopped_while_other_requests_are_answered(
    use, replica, model_with, provider, tmp_path
):
    """The loop has an hour, so all that happens before it is cancelled happens beside it."""
    provider.will(calls("run_python", {"code": LOOP}))
    run_id = in_background(replica, use.key)
    looping = eventually(lambda: busy_interpreter(replica), 60)
    try:
        beside, file = model_with(use.key, replica), tmp_path / "note.txt"
        file.write_text("Unread.")
        hungry = "x = []\nwhile True: x.append('a' * 10_000 + str(len(x)))"
        assert "MemoryError" in beside("run_python", code=hungry)["error"]
        for code in (f"open({str(file)!r}).read()", f"open({str(file)!r}, 'w').write('x')"):
            assert "PermissionError" in beside("run_python", code=code)["error"]
        assert file.read_text() == "Unread."
        provider.will(turn("Hello."))
        assert chat(replica, replica.key(), "Hi").text == "Hello."
        assert is_alive(looping) and replica.run(run_id)["status"] == "running"

        replica.post(f"/v1/runs/{run_id}/cancel").raise_for_status()
        eventually(lambda: not is_alive(looping), 60)
    finally:
        with suppress(psutil.NoSuchProcess):
            looping.kill()


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        (LOOP, "time limit exceeded"),
        ("import socket", "No module named 'socket'"),
        ("import os\nos.environ", "not supported"),
        ("import time\ntime.sleep(3600)", "not supported"),
        ("a = [1]\nfor _ in range(50): a = [a, a]\na", "larger than 15000 characters"),
        ("a = 1\nfor _ in range(100): a = [a]\na", "nested more than"),
        ("def (", "SyntaxError"),
        ("nonsense(1)", "nonsense is not defined"),
        ("import random\nx = [random.random() for _ in range(50_000)]\nlist_tasks()", "max_state"),
    ],
    ids=["loop", "socket", "environ", "sleep", "wide", "deep", "syntax", "name", "state"],
)
def test_code_past_a_limit_fails(use, code, fault):
    assert fault in use("run_python", code=code)["error"]


def test_long_output_is_cut(use):
    output = use("run_python", code="for _ in range(1000): print('x' * 999)")["output"]
    assert output[15_000:] == "\n[The rest of the output is left out.]"


@pytest.mark.anyio
async def test_without_the_extra_the_error_says_how_to_add_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_monty", None)
    with pytest.raises(ToolError, match=r"wispgate\[sandbox\]"):
        await built_in_tools(Settings(), None, None)["run_python"]().handler({"code": "1"}, None)
