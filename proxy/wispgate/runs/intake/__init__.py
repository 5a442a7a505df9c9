"""Turns a request into a new run, or into the next step of an existing one. Start at `intake.py`."""
