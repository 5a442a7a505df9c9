"""The real gateway, started with the installed command in a process of its own."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import msgspec
import redis

from tests.support.preloaded import PreloadedCommand
from tests.support.servers import eventually
from wispgate.core.profile import Profile

COMMAND = str(Path(sys.executable).with_name("wispgate"))
MASTER_KEY = "sk-master-4c1d9e7a52b8f0364c1d9e7a"
SECRET_KEY = "root-secret-90f3b7c2e15d8a6490f3b7c2e15d8a64"


class Gateway:
    preloaded = False
    """Whether a plain first start forks from preloaded libraries, as it does under `make test`."""

    def __init__(self, directory, config, *options):
        self.options = options
        self.directory, self.port, self.process = directory, 0, None
        self.config = {"master_key": MASTER_KEY, "secret_key": SECRET_KEY} | config
        self._log = directory / "gateway.log"
        self._log.write_text("")

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def write_config(self):
        # Tests share the machine, so a gateway that is merely starved must not shed their bursts.
        limits = {"queue_wait": 60} | self.config.get("limits", {})
        (self.directory / "wispgate.yaml").write_text(json.dumps(self.config | {"limits": limits}))

    def start(self):
        """Also starts it again, on the same port and data."""
        self.write_config()
        seen = len(self.log_lines())
        command = [COMMAND, "serve", "--port", str(self.port), *self.options]
        # A restart is always a new interpreter, so that nothing stored can rely on Python's hash seed.
        if self.preloaded and not (self.options or self.process):
            self.process = PreloadedCommand(command, cwd=self.directory, env=_environment(), log=self._log)
        else:
            with self._log.open("a") as log:
                self.process = subprocess.Popen(
                    command, cwd=self.directory, stdout=log, stderr=log, env=_environment()
                )

        def listening():
            assert self.process.poll() is None, self.log
            return [line["url"] for line in self.log_lines()[seen:] if line["event"] == "listening"]

        [self.url] = eventually(listening, 60)
        self.port = int(self.url.rpartition(":")[2])
        self.http = httpx.Client(base_url=self.url, timeout=30, limits=httpx.Limits(max_connections=None))
        return self

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(40) == 0, self.log
        self.http.close()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.http.close()

    @property
    def log(self):
        return self._log.read_text()

    @contextmanager
    def without_crashes(self):
        crashes = self.log.count('"level":"error"')
        yield
        assert self.log.count('"level":"error"') == crashes, self.log[-3000:]

    def log_lines(self):
        return [json.loads(line) for line in self.log.splitlines() if line[:1] + line[-1:] == "{}"]

    def stored_bytes(self):
        """All that the store would give back."""
        if url := self.config.get("store"):
            with redis.Redis.from_url(url) as client:
                client.config_set("rdbcompression", "no")
                return b"".join(name + (client.dump(name) or b"") for name in client.scan_iter())
        with closing(
            sqlite3.connect(next(Path(self.config.get("data_dir", self.directory)).rglob("wispgate.db")))
        ) as db:
            tables = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
            return repr([db.execute(f"SELECT * FROM {table}").fetchall() for table in tables]).encode()

    def cli(self, *arguments, **options):
        command = [COMMAND, *arguments]
        return subprocess.run(
            command, cwd=self.directory, capture_output=True, text=True, env=_environment(), **options
        )

    def get(self, path, key=MASTER_KEY, **query):
        return self.http.get(path, params=query or None, headers={"authorization": f"Bearer {key}"})

    def post(self, path, key=MASTER_KEY, /, **body):
        return self.http.post(path, json=body, headers={"authorization": f"Bearer {key}"})

    def key(self, **fields):
        return self.post("/key/generate", **fields).raise_for_status().json()["key"]

    def token(self, key, **fields):
        return self.post("/v1/tokens", key, **fields).raise_for_status().json()["token"]

    def info(self, key):
        return self.get(f"/key/info?key={key}").raise_for_status().json()["info"]

    def audit(self, **query):
        records, after = [], 0
        while (page := self.get("/admin/audit", after=after, limit=1000, **query).raise_for_status().json())[
            "data"
        ]:
            records, after = records + page["data"], page["next"]
        return records

    def run(self, run_id):
        return self.get(f"/v1/runs/{run_id}").raise_for_status().json()

    def run_once(self, run_id, status):
        """The run, as soon as it has this status."""
        return eventually(lambda: (run := self.run(run_id))["status"] == status and run)

    def pending(self, key=MASTER_KEY, **query):
        return self.get("/v1/approvals", key, status="pending", **query).raise_for_status().json()["data"]


def written_out(profile):
    """A built-in profile as a config would have it."""
    return {
        key: value for key, value in msgspec.to_builtins(profile).items() if value != getattr(Profile(), key)
    }


def _environment():
    # Without bytecode, every start would compile the gateway again.
    dropped = ("WISPGATE_", "PYTHONDONTWRITEBYTECODE")
    return {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
