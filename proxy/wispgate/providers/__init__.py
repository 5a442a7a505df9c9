"""One model call, for the relay and for runs alike. Start at `model_client.py`, then read `attempt.py`.

Choosing: `routing` (deployments and failover), `targets` (API and output cap), `refusals` (repairs).
Sending: `http`, `signing`, `output`, `mock`, `model_lists`.
Paying: `estimate` and `attachments` before the call, `open_call` and `uncounted` after it.
"""
