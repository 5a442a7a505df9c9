"""Drives runs. Start at `loop.py`, which alternates model calls and tool calls; `scheduler.py` starts it."""
