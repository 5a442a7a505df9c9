"""Credentials: keys, tokens, sign-in JWTs and operators' sessions. Start at `authenticator.py`."""
