"""The routes for runs and approvals. Start at `routes.py`; `events.py` streams one run's events."""
