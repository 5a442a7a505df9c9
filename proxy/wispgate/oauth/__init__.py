"""The gateway as an OAuth client: users' grants for other services, and operators' OpenID Connect sign-in.

Start at `connections.py`, which gets a grant, and `grants.py`, which keeps and refreshes it.
"""
