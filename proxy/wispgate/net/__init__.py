"""Outbound HTTP: the shared clients, the connection pool for providers, and the SSRF guard (`egress.py`)."""
