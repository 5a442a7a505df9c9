"""What the first replica holds while it has nothing to do: memory, sockets, tasks and threads."""

import json
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import psutil

from tests.support.servers import eventually
from tests.system.soak.errands import Errand
from tests.system.soak.rig import SESSION_IDLE


@dataclass
class Holdings:
    resident: int
    blocks: int
    """Python's live allocations, which show a leak long before the resident size does."""
    tasks: Counter
    threads: int
    sockets: Counter
    """By what is at the other end."""
    other_files: int


def measure(traffic):
    rig = traffic.rig
    # Users' MCP sessions close when idle, and the HTTP tools' pool drops idle connections when next used.
    time.sleep(SESSION_IDLE + 2)
    errand = traffic.run(Errand(f"vitals{len(rig.errands)}", "allow", steps=("http_read", "vitals")))
    [run_id] = errand.run_ids
    vitals = json.loads(rig.replicas[0].run(run_id)["tool_calls"][-1]["result"])
    process = psutil.Process(rig.replicas[0].process.pid)
    rig.model.close_idle_connections()
    with suppress(AssertionError):  # The check says what is left.
        eventually(lambda: not _sockets(rig, process)["provider"])
    sockets = _sockets(rig, process)
    return Holdings(
        resident=process.memory_info().rss,
        blocks=vitals["blocks"],
        tasks=Counter(vitals["tasks"]),
        threads=vitals["threads"],
        sockets=sockets,
        other_files=process.num_fds() - sockets.total(),
    )


def _sockets(rig, process):
    servers = {"provider": rig.model, "HTTP tools": rig.http_tools}
    names = {int(server.url.rpartition(":")[2]): name for name, server in servers.items()}
    names |= {server.port: "MCP" for server in rig.mcp.values()}
    names |= {} if rig.data_dir else {rig.redis.port: "Redis"}
    connected = (each for each in process.net_connections("tcp") if each.raddr)
    return Counter(names.get(each.raddr.port, "clients") for each in connected)
