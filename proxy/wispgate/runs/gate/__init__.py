"""The gate: the only way that a tool call runs. Start at `gate.py`, then `approval_step.py`."""
