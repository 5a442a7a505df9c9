"""The Responses API, whose stored responses are views of runs. Start at `routes.py`."""
