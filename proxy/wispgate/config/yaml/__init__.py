"""Reads YAML into typed values, with errors that name the file, line and key. Start at `node.py`."""
