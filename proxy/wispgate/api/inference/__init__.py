"""The routes that call a model. Start at `routes.py`, then `dispatch.py`, which relays or starts a run."""
