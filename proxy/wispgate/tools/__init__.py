"""Server tools: where they come from, and how each kind is called. Only the gate runs them.

Start at `catalogue.py`, which merges the sources that implement `source.ToolSource`: `configured.py` (Python
and HTTP tools), `built_in/`, `mcp/`, and each agent's own tools. `json_schema/` validates arguments.
"""
