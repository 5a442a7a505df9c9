"""Approvals: calls that wait for a person to decide."""
