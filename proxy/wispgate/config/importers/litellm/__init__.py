"""Translates a LiteLLM config. Start at `translate` in `sections.py`."""

from wispgate.config.importers.litellm.mcp_servers import translate_servers
from wispgate.config.importers.litellm.sections import (
    declared_variables,
    is_litellm_file,
    merge_includes,
    translate,
)

__all__ = ["declared_variables", "is_litellm_file", "merge_includes", "translate", "translate_servers"]
