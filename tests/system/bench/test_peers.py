"""A peer that doesn't install or start is reported, and none sees the user's environment."""

import sys

import pytest

from bench import BenchError, chat
from bench.plan import QUICK
from bench.rounds import Bench
from bench.subjects import PEERS
from bench.subjects.peer import Peer


class Broken(Peer):
    id = name = "broken"
    health_path = "/"

    def prepare(self, port):
        return [sys.executable, "-c", "import os, sys; sys.exit(f'key: {os.getenv(\"OPENAI_API_KEY\")}')"]


def test_one_that_doesnt_start_is_missing_with_its_last_words(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the user's")
    bench = Bench(QUICK, [Broken], ["start", "small"])
    chat.measure(bench)
    assert bench.missing["broken"].endswith("didn't start:\nkey: None\n")
    assert (bench.subjects, bench.figures) == ([], {})


def test_an_install_is_repeated_only_after_a_failure_or_for_new_pins(monkeypatch, tmp_path):
    monkeypatch.setattr(Broken, "home", lambda: tmp_path)
    works, fails = ["sh", "-c", "mkdir -p env && echo >> runs"], ["sh", "-c", "echo no such version; exit 1"]
    with pytest.raises(BenchError, match="it didn't install: no such version"):
        Broken.install_once("env", "1", works, fails)
    with pytest.raises(BenchError, match=r"it didn't install: .*no-such-installer"):
        Broken.install_once("env", "1", ["no-such-installer"])
    for version in ("1", "1", "2"):
        Broken.install_once("env", version, works)
    assert (tmp_path / "runs").read_text().count("\n") == 3


@pytest.mark.parametrize("peer", PEERS)
def test_pins_say_what_to_install_and_not_from_where(peer):
    [pins] = [*peer.home().glob("requirements.txt"), *peer.home().glob("package-lock.json")]
    assert ('"resolved"' if pins.suffix == ".json" else "://") not in pins.read_text()
