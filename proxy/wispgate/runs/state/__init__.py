"""A run's events, and the state that is folded from them (event sourcing). Nothing here does I/O.

Start at `events.py`, then `run.py`. `calls.py` has a call's states, and `waits.py` what it can wait for.
"""
