"""The services of docker-compose.yml, each started natively as that file describes it."""

import json
import shutil
import ssl
from contextlib import ExitStack
from pathlib import Path

import httpx
from ruamel.yaml import YAML

from bench.server import free_port
from tests.support.servers import eventually
from tests.system.deploy.native import CHECKOUT, Program, output, program, run


class Project:
    """A copy of the files that an operator has."""

    def __init__(self, folder):
        self.folder = folder
        shutil.copytree(CHECKOUT / "deploy", folder / "deploy")
        shutil.copy(CHECKOUT / "docker-compose.yml", folder)
        has_plugin = shutil.which("docker") and run(["docker", "compose", "version"]).returncode == 0
        self.compose = ["docker", "compose"] if has_plugin else [program("docker-compose")]

    def make_secrets(self):
        return output([self.folder / "deploy/make-secrets"])

    def services(self, *options):
        return json.loads(output([*self.compose, *options, "config", "--format", "json"], self.folder))[
            "services"
        ]

    def configure(self, **settings):
        file, yaml = self.folder / "deploy/config/wispgate.yaml", YAML()
        yaml.dump({**yaml.load(file), **settings}, file)


class Stack(ExitStack):
    def __init__(self, project, image):
        super().__init__()
        project.make_secrets()
        self._folder, self._image = project.folder, image
        self._services = project.services("--profile", "tls")
        self.master_key = self._services["gateway"]["environment"]["WISPGATE_MASTER_KEY"]

    def start_redis(self):
        service, port = self._services["redis"], free_port()
        name, *arguments = (_mounted(service, word) for word in service["command"])
        command = [program(name), *arguments, "--bind", "127.0.0.1", "--port", str(port)]
        self.redis = Program(command, self._folder / "redis", {}, "Ready to accept connections")
        self.redis.port = port
        return self.enter_context(self.redis)

    def redis_is_healthy(self):
        service = self._services["redis"]
        check = service["healthcheck"]["test"][1].replace("redis-cli", f"redis-cli -p {self.redis.port}")
        return run(["sh", "-c", check], **service["environment"]).returncode == 0

    def start_gateway(self, name="gateway", **more):
        service, port = self._services[name], free_port()
        variables = self._image.variables | service["environment"] | more
        config = variables["WISPGATE_CONFIG"].replace(self._image.inside("/etc"), "/etc")
        variables["WISPGATE_CONFIG"] = _mounted(service, config)
        address = f"@127.0.0.1:{self.redis.port}"
        variables["WISPGATE_STORE"] = variables["WISPGATE_STORE"].replace("@redis:6379", address)
        gateway = Program(self._image.command("CMD", port), self._folder / name, variables, '"listening"')
        gateway.port, gateway.http = port, self._client(f"http://127.0.0.1:{port}")
        return self.enter_context(gateway)

    def is_healthy(self, gateway):
        return run(self._image.command("HEALTHCHECK", gateway.port), **self._image.variables).returncode == 0

    def start_caddy(self, *replica_ports):
        service, folder, port = self._services["caddy"], self._folder / "caddy", free_port()
        variables = service["environment"] | {"XDG_DATA_HOME": str(folder), "XDG_CONFIG_HOME": str(folder)}
        assert variables["WISPGATE_DOMAIN"] == "localhost"  # any other would have Caddy call a public CA
        variables["WISPGATE_REPLICAS"] = " ".join(f"127.0.0.1:{each}" for each in replica_ports)
        caddyfile = _mounted(service, "/etc/caddy/Caddyfile")
        config = json.loads(output([program("caddy"), "adapt", "--config", caddyfile], **variables))
        config["apps"]["http"] |= {"http_port": free_port(), "https_port": port}
        [server] = config["apps"]["http"]["servers"].values()
        server["listen"] = [f"127.0.0.1:{port}"]
        (file := self._folder / "caddy.json").write_text(json.dumps(config))
        caddy = Program(["caddy", "run", "--config", file], folder, variables, "certificate obtained")
        self.enter_context(caddy)
        authority = ssl.create_default_context(cafile=folder / "caddy/pki/authorities/local/root.crt")
        caddy.http = self._client(f"https://localhost:{port}", verify=authority)
        eventually(lambda: _answers(caddy.http))
        return caddy

    def new_key(self, gateway):
        return gateway.http.post("/key/generate", json={}).raise_for_status().json()["key"]

    def _client(self, url, **options):
        headers = {"authorization": f"Bearer {self.master_key}"}
        return self.enter_context(httpx.Client(base_url=url, headers=headers, timeout=30, **options))


def _mounted(service, path):
    """Where a path in the container is on the host."""
    for volume in service["volumes"]:
        if volume["type"] == "bind" and Path(path).is_relative_to(volume["target"]):
            return path.replace(volume["target"], volume["source"], 1)
    return path


def _answers(client):
    try:
        return client.get("/health/liveness").is_success
    except httpx.ConnectError:
        return False
