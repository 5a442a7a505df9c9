"""The backend for Redis 7 or Valkey, which any number of gateways may share. Start at `store.py`."""
