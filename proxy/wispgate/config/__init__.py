"""Reads wispgate.yaml, or a LiteLLM file, into one checked `Config`."""

from wispgate.config.access_schema import IssuerConfig
from wispgate.config.addresses import parse_origin
from wispgate.config.limit_schema import Approvals, Limits, Runs
from wispgate.config.load import load_config, load_storage
from wispgate.config.model_schema import MockCall, MockScene, MockStep, ModelConfig, Price, Reasoning, Routing
from wispgate.config.root_keys import ensure_root_keys, existing_root_key, with_root_keys
from wispgate.config.schema import OPENROUTER, Config, Settings, Webhook
from wispgate.config.section import Duration, Size
from wispgate.config.tool_schema import HttpConfig, McpServerConfig, ToolConfig

__all__ = [
    "OPENROUTER",
    "Approvals",
    "Config",
    "Duration",
    "HttpConfig",
    "IssuerConfig",
    "Limits",
    "McpServerConfig",
    "MockCall",
    "MockScene",
    "MockStep",
    "ModelConfig",
    "Price",
    "Reasoning",
    "Routing",
    "Runs",
    "Settings",
    "Size",
    "ToolConfig",
    "Webhook",
    "ensure_root_keys",
    "existing_root_key",
    "load_config",
    "load_storage",
    "parse_origin",
    "with_root_keys",
]
