"""Stores runs: their events, leases, timers and indexes."""
