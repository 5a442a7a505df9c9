"""The processes and servers of one soak, all on loopback."""

import logging
import shutil
import socket
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx

from tests.support.gateway import MASTER_KEY, Gateway
from tests.support.redis_server import RedisServer
from tests.system.soak import errands, peers
from tests.system.soak.tally import Tally

PRICE = {"input": 2, "output": 10}
TIGHT_BUDGET = 0.01
LEASE = 4
SESSION_IDLE = 1


class Door:
    """A replica's address. Unlike a `Gateway`'s own client, this one outlasts the process."""

    def __init__(self, port):
        self.port = port
        # A connection to each request, so that the sockets left in a replica are its own.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, limits=limits)

    def get(self, path, key=MASTER_KEY, **query):
        return self.http.get(path, params=query, headers={"authorization": f"Bearer {key}"})

    def post(self, path, key=MASTER_KEY, /, **body):
        return self.http.post(path, json=body, headers={"authorization": f"Bearer {key}"})


class Rig(ExitStack):
    """Two replicas on Redis; or, given `data_dir` and a way to `fill` its disk, one on SQLite."""

    def __init__(self, directory, data_dir=None, fill=None):
        super().__init__()
        self.directory, self.data_dir, self.fill = directory, data_dir, fill
        self.errands, self.tally, self.keys = {}, Tally(), {}
        self.desk = peers.Desk(self.errands, self.tally)
        self.outages = []
        """When each fault of a replica or the store began and ended."""
        self.checkpoints, self.records_read, self.spare_keys = [], [], []
        self.greed = []

    def open(self):
        # The MCP servers would report each call that they are made to cut.
        for name in ("uvicorn.error", "mcp"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        self.model, self.http_tools = peers.Model(self.errands, self.tally), peers.HttpTools(self.desk)
        self.mcp = {}
        for name in ("modern", "legacy"):
            self.start_mcp(name, self._hold_a_port())
        self.callback(lambda: [each.close() for each in (self.model, self.http_tools, *self.mcp.values())])
        store = {"data_dir": str(self.data_dir)} if self.data_dir else {"store": self._start_redis()}
        self.replicas = [self._start_replica(n, store) for n in range(1 if self.data_dir else 2)]
        self.doors = [Door(replica.port) for replica in self.replicas]
        self.callback(lambda: [door.http.close() for door in self.doors])
        self._make_keys()

    def door(self, number):
        return self.doors[number % len(self.doors)]

    @contextmanager
    def outage(self, lingering=0):
        """It is `lingering` for as long as leases that ran out may take to be renewed."""
        began = time.time()
        yield
        self.outages.append((began, time.time() + lingering))

    def start_mcp(self, name, port):
        self.mcp[name] = peers.McpTools(self.desk, legacy=name == "legacy", port=port)

    def _hold_a_port(self):
        """So that no other program gets the port, and our traffic, while its server is down."""
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]

    def _start_redis(self):
        self.redis = RedisServer(self.directory / "redis", "--maxmemory", "1gb")  # As under Compose.
        self.redis.port = self._hold_a_port()
        self.enter_context(self.redis)
        return f"redis://127.0.0.1:{self.redis.port}/0"

    def _start_replica(self, number, store):
        policies = self.directory / f"replica{number}" / "policies"
        policies.mkdir(parents=True)
        for verdict in ("allow", "confirm", "approve"):
            (policies / f"{verdict}.yaml").write_text(f"tiers: {{write: {verdict}}}\n")
        shutil.copy(Path(__file__).with_name("vitals.py"), policies.parent)
        replica = Gateway(policies.parent, self._config() | store)
        replica.port = self._hold_a_port()
        self.callback(lambda: replica.process and (replica.process.kill(), replica.process.wait()))
        return replica.start()

    def _config(self):
        def http(tier, method):
            request = {"method": method, "url": f"{self.http_tools.url}/tickets"}
            return {"tier": tier, "parameters": peers.TICKET, "http": request}

        model = {"base_url": f"{self.model.url}/v1", "model": "*", "price": PRICE, "max_output_tokens": 200}
        server = {
            "tiers": {"read": "read", "write": "write"},
            "labels": {"*": []},
            "session_idle": SESSION_IDLE,
        }
        return {
            "policies": "policies",
            "models": {
                "patient/*": model,
                "impatient/*": model | {"timeout": 1.5},
                "free/*": model | {"price": dict.fromkeys(PRICE, 0)},
            },
            "tools": {
                "http_read": http("read", "GET"),
                "http_write": http("write", "POST"),
                "vitals": {
                    "tier": "read",
                    "parameters": peers.TICKET,
                    "python": "vitals:vitals",
                    "timeout": 60,
                },
            },
            "mcp_servers": {name: server | {"url": each.url} for name, each in self.mcp.items()},
            "runs": {"lease": LEASE},
            "approvals": {"hold": 2},
            "shutdown": {"grace": 3},
            "limits": {"tool_call": 3, "abandoned_call": 2, "queue_wait": 2},
        }

    def _make_keys(self):
        tight = [f"tight-{n}" for n in range(errands.TIGHT_KEYS)]
        for name in ("relay", "allow", "confirm", "approve", *tight):
            self.keys[name] = self.replicas[0].key(
                key_alias=name,
                user_id=name,
                tools=["*"] if errands.has_tools(name) else [],
                policy=name if name in ("confirm", "approve") else "allow",
                max_budget=TIGHT_BUDGET if name in tight else 1000,
                max_parallel_requests=100,
            )
