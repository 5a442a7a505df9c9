"""What the benchmark needs of a proxy."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar, Self

from bench import machine
from bench.client import Endpoint
from bench.plan import Plan
from bench.server import free_port, http_probe, inherited_environment, serve


class Subject(ABC):
    """One life of a proxy, in a directory of its own."""

    id: ClassVar[str]
    """Its name on the command line."""
    name: ClassVar[str]
    path = Endpoint.path
    health_path: ClassVar[str]
    health_status = 200
    chooses_its_port = False

    def __init__(self, provider_port: int) -> None:
        self.provider_port = provider_port
        self.provider_url = f"http://127.0.0.1:{provider_port}/v1"
        self.cleanup = ExitStack()

    @classmethod
    def install(cls) -> None:
        """Raise `BenchError`, with the reason, unless it is then installed."""
        return

    @abstractmethod
    def prepare(self, port: int) -> list[str]:
        """Write its config into `directory`, and give the command that starts it."""

    def environment(self) -> dict[str, str]:
        return inherited_environment()

    def adapt(self, plan: Plan) -> Plan:
        return plan

    def sign_in(self) -> dict[str, str]:
        """The headers to send with each request."""
        return {}

    def check_books(self) -> None:
        """Raise `BenchError` unless it has recorded all that it should have."""
        return

    @contextmanager
    def running(self) -> Iterator[Self]:
        with self.cleanup as cleanup:
            self.directory = Path(cleanup.enter_context(TemporaryDirectory(prefix="wispgate-bench-")))
            self.log = self.directory / "output.log"
            serving = serve(
                self.prepare(port := free_port()),
                port=None if self.chooses_its_port else port,
                probe=http_probe(self.health_path, self.health_status),
                log=self.log,
                core=machine.SUBJECT_CORE,
                environment=self.environment(),
            )
            self.server = cleanup.enter_context(serving)
            self.endpoint = Endpoint(self.server.port, path=self.path)
            self.endpoint.headers = self.sign_in()
            yield self
