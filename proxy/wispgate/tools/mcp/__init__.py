"""The tool source for MCP servers. The SDK takes a second to import, so this loads only if there are any.

Start at `servers.py`. A server's tools are read by `listing.py`, checked against `pins.py` and called by
`calls.py`. Requests go through `client.py` to a `session.py`, over `http.py` or `stdio.py`.
"""
