"""Turns a run's events into a reply."""
