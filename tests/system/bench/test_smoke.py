"""The benchmark runs. How fast anything is isn't tested."""

import json
import subprocess
import sys

import pytest

from bench import chat, measures
from bench.__main__ import PARTS

# Noise can make these negative.
DIFFERENCES = (
    "added_ms",
    "_round_us",
    "waiting_mb",
    "stream_kb",
    "crowd_x",
    "gate_ms",
    "read_ms",
    "write_ms",
    "lost_x",
    "refused_ms",  # A quick flood may end before any refusal.
)
SQLITE, REDIS = "Wispgate, SQLite", "Wispgate, Redis"


def titled(*beginnings):
    return {measure for measure in measures.ALONE if measure.startswith(beginnings)}


RUNS = [
    pytest.param(
        ["chat"], [], set(measures.BESIDE_OTHERS), {SQLITE, REDIS, "Bare relay", "nginx"}, id="chat"
    ),
    pytest.param(
        ["help", "crowd", "round", "translation", "mcp", "overload"],
        ["sqlite"],
        titled("help", "crowd", "stream", "read", "write", "from", "to_", "mcp", "overload"),
        {SQLITE},
        id="alone",
    ),
    pytest.param(
        ["history", "run-history", "tools"],
        ["sqlite"],
        titled("history", "run_history", "tools"),
        {SQLITE},
        id="larger requests",
    ),
    pytest.param(
        ["keys", "records", "waiting"],
        ["sqlite"],
        titled("keys", "records", "waiting"),
        {SQLITE},
        id="fuller store",
    ),
]


@pytest.mark.parametrize(("parts", "ids", "expected", "subjects"), RUNS)
def test_a_quick_run_gives_the_chosen_figures(parts, ids, expected, subjects, pytestconfig, tmp_path):
    command = [sys.executable, "-m", "bench", "--quick", "--json", str(tmp_path / "figures.json")]
    command += [*(f"--only={part}" for part in parts), *(f"--subject={each}" for each in ids)]
    run = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr

    report = json.loads((tmp_path / "figures.json").read_text())
    absent = {name for name, reason in report["missing"].items() if reason.startswith("install ")}
    assert report["figures"].keys() == expected
    for measure, figures in report["figures"].items():
        assert figures.keys() == subjects - absent, report["missing"]
        assert measure.endswith(DIFFERENCES) or all(each["median"] > 0 for each in figures.values())
        assert measures.TITLES[measure] in run.stdout
    assert {target["verdict"] for target in report["targets"]} == {"not judged"}


def test_those_runs_cover_every_part_and_every_target():
    parts = {part for run in RUNS for part in run.values[0]}
    figures = {measure for run in RUNS for measure in run.values[2]}
    assert parts - {"chat"} == set(PARTS) - set(chat.PARTS)
    assert figures == measures.TITLES.keys() >= {target.measure for target in measures.TARGETS}


def test_a_run_compares_with_another_commit(pytestconfig):
    command = [sys.executable, "-m", "bench", "--quick", "--only=small", "--subject=sqlite", "--against"]
    run = subprocess.run([*command, "HEAD"], cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    comparison = run.stdout.partition("| Against Wispgate at ")[2]
    assert measures.TITLES["small_us"] in comparison

    run = subprocess.run([*command, "no-such"], cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert (run.returncode, "git has no commit 'no-such'" in run.stderr) == (2, True)
