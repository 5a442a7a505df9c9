"""Reads wispgate.yaml, or a LiteLLM or Forge file, into one validated `Config`. Start at `load.py`.

A file is parsed by `yaml`, translated by `importers` if it isn't ours, converted to the classes in `schema`,
and checked by `validate`.
"""

from wispgate.config.load import load_config, load_storage
from wispgate.config.root_keys import ensure_root_keys, existing_root_key, with_root_keys
from wispgate.config.schema.limits import LimitsConfig, RunsConfig
from wispgate.config.schema.models import MockStep, ModelConfig, Price, RoutingConfig
from wispgate.config.schema.settings import OPENROUTER, Config, IssuerConfig, Settings, WebhookConfig
from wispgate.config.schema.tools import HttpConfig, McpServerConfig, ToolConfig
from wispgate.config.yaml.addresses import parse_origin
from wispgate.config.yaml.convert import Duration, Size

__all__ = [
    "OPENROUTER", "Config", "Duration", "HttpConfig", "IssuerConfig", "LimitsConfig", "McpServerConfig",
    "MockStep", "ModelConfig", "Price", "RoutingConfig", "RunsConfig", "Settings", "Size", "ToolConfig",
    "WebhookConfig", "ensure_root_keys", "existing_root_key", "load_config", "load_storage", "parse_origin",
    "with_root_keys",
]  # fmt: skip
