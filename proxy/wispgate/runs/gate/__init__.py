"""The gate: the only way that a tool call runs."""
