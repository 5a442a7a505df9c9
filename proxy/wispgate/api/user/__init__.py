"""Routes for a user's own tokens, memory and OAuth connections. Start at `tokens.py`."""
