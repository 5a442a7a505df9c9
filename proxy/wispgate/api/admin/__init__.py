"""Operators' routes: keys, usage, the audit log and erasure."""
