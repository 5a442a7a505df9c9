"""Stores runs: their events, leases, timers and indexes. Start at `writer.py`.

A function named `*_change` or `*_changes` builds store changes, which its caller commits with others.
"""
