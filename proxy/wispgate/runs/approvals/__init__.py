"""Calls that wait for a person's decision, and how that person is asked. Start at `approvals.py`."""
