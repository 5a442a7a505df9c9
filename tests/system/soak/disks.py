"""Two ways to leave a gateway no room, and the faults that use them."""

import errno
import resource
import shutil
import time
from contextlib import contextmanager

from tests.support.servers import eventually
from tests.system.soak.faults import baited


def is_small(path):
    """Small enough to be meant for filling, and large enough that the gateway starts runs on it."""
    return 160 * 2**20 <= shutil.disk_usage(path).total <= 512 * 2**20


@contextmanager
def size_limit(rig):
    """The kernel refuses the process's every write to a file, its log included. It takes no privileges."""
    pid = rig.replicas[0].process.pid
    _, hard = limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, hard))
    try:
        yield
    finally:
        if rig.replicas[0].process.poll() is None:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)


@contextmanager
def ballast(rig):
    """A file takes all that is left of the small file system that the store is on."""
    assert is_small(rig.data_dir)
    path = rig.data_dir / "ballast"
    try:
        with path.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(2**20))
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
    try:
        yield
    finally:
        path.unlink()


def full_disk(traffic, dice):
    rig = traffic.rig
    with baited(traffic, dice, 0) as release, rig.outage():
        with rig.fill(rig):
            _until_refused(rig)
            release()
            time.sleep(dice.uniform(1, 6))
            for path in ("/health/liveness", "/admin/audit", "/v1/runs"):
                rig.door(0).get(path).raise_for_status()
        eventually(lambda: _make_a_key(rig).is_success, 60)


def killed_on_a_full_disk(traffic, dice):
    rig = traffic.rig
    with baited(traffic, dice, 0) as release, rig.outage():
        with rig.fill(rig):
            _until_refused(rig)
            release()
            rig.replicas[0].kill()
        rig.replicas[0].start()


def _until_refused(rig):
    """SQLite may still have room inside its own files."""
    refusal = eventually(lambda: (answer := _make_a_key(rig)).is_error and answer, 60)
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (503, "store_full"), refusal.text


def _make_a_key(rig):
    answer = rig.door(0).post("/key/generate", metadata={"padding": "x" * 8000})
    if answer.is_success:
        rig.spare_keys.append(answer.json()["key"])
    return answer
