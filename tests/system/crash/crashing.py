"""Imported by the gateway under test, as a tool's module. It kills its process at one named commit.

Everything that a run does becomes fact in a commit, so just before and just after each are all the
places that a crash can be told apart by.
"""

import json
import os
import signal
from pathlib import Path

from wispgate.store import Append, Delete, Put, Store

HERE = Path(__file__).parent
_commit = Store.commit


def names(changes):
    for change in changes:
        if isinstance(change, Append) and change.log.startswith("journal/"):
            for event in json.loads(change.value)["events"][-1:]:
                call_id = event.get("call_id") or event.get("wait", {}).get("call_id", "")
                yield f"{event['type']} {call_id.rpartition('_')[2]}".strip()
        elif isinstance(change, Append) and b'"confirmation_accepted"' in change.value:
            yield "Approved"
        elif isinstance(change, Put | Delete) and change.key.startswith("hold/"):
            yield "Reserved" if isinstance(change, Put) else "Settled"
        elif isinstance(change, Put) and change.key.startswith("signal/"):
            yield "Signalled"


def passing(point):
    with (HERE / "passed").open("a") as passed:
        passed.write(point + "\n")
    if (wanted := HERE / "crash-at").exists() and wanted.read_text() == point:
        wanted.unlink()
        os.kill(os.getpid(), signal.SIGKILL)


async def commit(self, *changes, **options):
    for name in names(changes):
        passing(f"before {name}")
    results = await _commit(self, *changes, **options)
    for name in names(changes):
        passing(f"after {name}")
    return results


def nothing(args, context):
    return None


Store.commit = commit
