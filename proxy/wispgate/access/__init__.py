"""Who may call, and how much they may use. Each part imports only those listed before it.

- `storage`: each user's share of the store, and the index by which their records are erased.
- `billing`: prices, limits, and the ledger that admits and charges each model call.
- `auth`: keys, tokens, sign-in JWTs and operators' sessions.
- `usage`: reports of spend, rolled up from the audit log.
"""
