"""Plain values and small services that every other package shares. Start at `caller.py` and `errors.py`."""
