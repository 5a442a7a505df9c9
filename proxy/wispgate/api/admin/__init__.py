"""Routes for operators: keys, usage, the audit log and erasure. Start at `keys.py`."""
