"""Storage quotas (`shares.py`, counted by `receipts.py`), and the index by which users are erased."""
