"""`/mcp`: a caller's tools, served over MCP."""
