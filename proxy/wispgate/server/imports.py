"""Imports a library without its optional integrations, which cost start-up time and megabytes each."""

import importlib
import sys


def import_without(module: str, *optional: str) -> None:
    """Import `module` as if the `optional` packages were not installed. Call this only at start-up."""
    hidden = [name for name in optional if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module(module)
    finally:
        for name in hidden:
            del sys.modules[name]
