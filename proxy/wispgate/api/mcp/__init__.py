"""`/mcp`, which serves a caller's tools over MCP. `routes.py` loads `server.py` at the first request."""
