"""Validates tools' arguments with JSON Schema. Start at `schema.py`.

jsonschema is slow to import, so start-up loads only `untrusted.py`, which imports it in a worker.
"""
