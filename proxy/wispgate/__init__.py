"""Wispgate. The names exported here are its whole Python interface; every submodule is private."""

from wispgate.core.tool import CallContext, HookContext, Refused, ToolError
from wispgate.mounting import create_app, tool

__all__ = ["CallContext", "HookContext", "Refused", "ToolError", "create_app", "tool"]
