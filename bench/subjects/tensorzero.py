"""TensorZero, in Rust, with no keys, database or log."""

from bench.answers import MODEL, PLAIN_MODEL
from bench.subjects.peer import PythonPeer

_CONFIG = """
[gateway]
disable_pseudonymous_usage_analytics = true
observability.enabled = false

[models.%(model)s]
routing = ["mock"]

[models.%(model)s.providers.mock]
type = "openai"
model_name = "%(upstream)s"
api_base = "%(url)s/"
api_key_location = "none"
"""


class TensorZero(PythonPeer):
    id, name = "tensorzero", "TensorZero"
    path = "/openai/v1/chat/completions"
    health_path, health_status = "/", 404  # The wheel's gateway has only OpenAI's routes.
    chooses_its_port = True

    def prepare(self, port: int) -> list[str]:
        config = self.directory / "tensorzero.toml"
        config.write_text(_CONFIG % {"model": PLAIN_MODEL, "upstream": MODEL, "url": self.provider_url})
        return [self.program("python"), str(self.home() / "serve.py"), str(config)]
