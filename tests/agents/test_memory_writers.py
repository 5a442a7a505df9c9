"""Several processes may write to one `memory_dir`, and replicas must share it."""

import shutil
import subprocess
import sys

import pytest

from wispgate.agents.memory.backend import Exchange
from wispgate.agents.memory.file_backend import FileBackend, NotSharedError
from wispgate.config.schema.agents import AgentConfig
from wispgate.core.caller import Caller, Grant
from wispgate.store import open_store

pytestmark = pytest.mark.anyio

ADA = Caller("key", "key_1", Grant(), "ada")
WRITER = """
import asyncio, sys
from tests.agents.test_memory_writers import ADA, Exchange, keeper

async def write(memory, name):
    print(flush=True)
    input()
    for n in range(40):
        await memory.add(ADA, Exchange(id=f"{name}{n}", said="Hello"))
        if n % 2:
            assert await memory.delete(ADA, f"{name}{n}")

asyncio.run(write(keeper(sys.argv[1]), sys.argv[2]))
"""


def keeper(folder, store=None):
    return FileBackend("helper", AgentConfig(model="chat", memory_dir=str(folder)), store)


async def test_writers_in_several_processes_lose_nothing_and_revive_nothing(tmp_path, pytestconfig):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": pytestconfig.rootpath}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, tmp_path, name], **pipes) for name in "ab"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    for writer in writers:
        writer.communicate()
    assert [writer.returncode for writer in writers] == [0, 0]
    kept = [each.id for each in await keeper(tmp_path).page(ADA, None, 100)]
    assert sorted(kept) == sorted(f"{name}{n}" for name in "ab" for n in range(0, 40, 2))


async def test_a_replica_with_a_folder_of_its_own_is_refused(tmp_path, redis_url):
    store = await open_store(redis_url, tmp_path)
    try:
        await keeper(tmp_path / "shared", store).add(ADA, Exchange(id="1", said="Hello"))
        apart = keeper(tmp_path / "apart", store)
        for refused in (apart.add(ADA, Exchange(id="2", said="Lost")), apart.forget("ada", None)):
            with pytest.raises(NotSharedError, match="one shared memory_dir"):
                await refused
        assert not list((tmp_path / "apart").rglob("memory.jsonl"))
        shutil.move(tmp_path / "shared", tmp_path / "moved")
        assert [each.id for each in await keeper(tmp_path / "moved", store).page(ADA, None, 9)] == ["1"]
    finally:
        await store.close()
