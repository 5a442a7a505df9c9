"""Drives runs: the loop of model calls and tool calls, and its scheduler."""
